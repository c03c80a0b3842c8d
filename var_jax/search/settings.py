"""What a search may do."""

import dataclasses
from typing import Any

from var_jax import functions
from var_jax.data.prompts import THINK
from var_jax.errors import require
from var_jax.search.validators import VALIDATORS
from var_jax.trajectory.grammar import MAX_NUMBER, MIN_TOKENS

MAX_TOKENS = 65_536
_SPEED_ONLY = ("rows", "rows_per_prompt", "slice_tokens")
_UNKEYED_AT_DEFAULT = ("fork_retries", "max_overlap")  # Stored stages and replies are found by keys that lack them.


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    plain: bool = False  # No grammar, for a model that has not been cold-started.
    text_only: bool = False  # In plain mode, ask for <think> and <answer> alone. R_fmt then wants just these.
    backtrack: bool = True  # Off: the format stays, `<backtrack>` is masked and no validator runs.
    max_children: int = 3  # The paper's B.
    max_depth: int = 10  # The paper's T_max. The perception is at depth 1.
    max_tokens: int = 1024  # For the whole tree, abandoned branches included.
    temperature: float = 0.0  # At 0, first tries are greedy and retries sample at 1.
    fork_retries: bool = False  # At 0, a retry after a rejection is greedy too, but for one doubtful word.
    validators: tuple[str, ...] = ("geometric", "semantic", "coherence")  # Or FILE.py:FUNCTION.
    min_iou: float = 0.5  # The geometric validator's threshold.
    max_overlap: float = 1.0  # The IoU above which it takes two boxes of a perception for one thing seen twice.
    min_coherence: float = 0.2  # The coherence validator's. A probe that cannot tell says 0.5, and must pass.

    # These change the speed and never the trees.
    rows: int = 128  # Searches that are decoded at once, on each host.
    rows_per_prompt: int = 8  # At most so many of them share one stored prompt.
    slice_tokens: int = 32  # Decoded between two visits of the host.

    def __post_init__(self) -> None:
        least = 1 if self.plain else MIN_TOKENS
        require(least <= self.max_tokens <= MAX_TOKENS, f"max_tokens must be from {least} to {MAX_TOKENS}")
        require(1 <= self.max_depth <= MAX_NUMBER, f"max_depth must be from 1 to {MAX_NUMBER}")
        require(self.plain or not self.text_only, "text_only goes with plain")
        require(self.temperature >= 0, "temperature must not be negative")
        require(0 <= self.max_overlap <= 1, "max_overlap must be from 0 to 1")
        for name in ("max_children", "rows", "rows_per_prompt", "slice_tokens"):
            require(getattr(self, name) >= 1, f"{name} must be at least 1")
        for validator in self.validators:
            functions.require_known(validator, VALIDATORS, "validators")

    @property
    def essence(self) -> dict[str, Any]:
        """What a reply depends on, as the keys of stored results hold it."""
        unset = [name for name in _UNKEYED_AT_DEFAULT if getattr(self, name) == getattr(SearchSettings, name)]
        return {name: value for name, value in vars(self).items() if name not in (*_SPEED_ONLY, *unset)}

    @property
    def instruction(self) -> str:
        return THINK if self.text_only else ""

    @property
    def active_validators(self) -> tuple[str, ...]:
        return self.validators if self.backtrack and not self.plain else ()
