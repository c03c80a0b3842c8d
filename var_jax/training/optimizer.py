"""The optimiser and its schedule."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import optax

from var_jax.errors import require
from var_jax.qwen.model import EMBEDDING, HEAD, Weights, beside

_TAG_ROWS = (beside(EMBEDDING, "tag_rows"), beside(HEAD, "tag_rows"))
_VOCABULARIES = (EMBEDDING, HEAD, *_TAG_ROWS)


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    learning_rate: float
    tag_learning_rate: float = 0.0  # For the tags' rows of the embedding and the head; 0 is `learning_rate`.
    name: str = "adamw"  # Or "muon", which trains small models from scratch faster.
    schedule: str = "constant"  # Or "cosine".
    warmup: float = 0.0  # A fraction of the steps.
    weight_decay: float = 0.0
    max_gradient_norm: float = 1.0

    def __post_init__(self) -> None:
        require(self.name in ("adamw", "muon"), f"the optimizer is adamw or muon, not '{self.name}'")
        require(self.schedule in ("constant", "cosine"), f"the schedule is constant or cosine, not '{self.schedule}'")
        require(self.learning_rate > 0 <= self.tag_learning_rate, "learning rates must be positive")
        require(0 <= self.warmup < 1, "warmup is a fraction of the steps, from 0 to below 1")


def learning_rate(settings: OptimizerSettings, step: int, steps: int) -> float:
    """At `step`, from 0. No step is wasted at a rate of 0."""
    warmup = round(settings.warmup * steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    decay = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return settings.learning_rate * (decay if settings.schedule == "cosine" else 1)


def make_optimizer(settings: OptimizerSettings, tag_ids: Sequence[int]) -> optax.GradientTransformation:
    """Gives the update for a learning rate of 1."""

    def matrices(weights: Weights) -> dict[str, bool]:
        return {name: weight.ndim > 1 for name, weight in weights.items()}

    def inner_matrices(weights: Weights) -> dict[str, optax.contrib.MuonDimensionNumbers | None]:
        # The embedding, the head and all vectors are left to Adam.
        ranks = {name: getattr(weight, "ndim", 0) * (name not in _VOCABULARIES) for name, weight in weights.items()}
        numbers = optax.contrib.MuonDimensionNumbers
        return {name: numbers(tuple(range(1, rank)), 0) if rank > 1 else None for name, rank in ranks.items()}

    def hasten_tags(updates: Weights, _: Weights | None) -> Weights:
        ratio, rows = settings.tag_learning_rate / settings.learning_rate, np.array(tag_ids, int)
        inside = {name: updates[name].at[rows].multiply(ratio) for name in (EMBEDDING, HEAD) if name in updates}
        return updates | inside | {name: ratio * updates[name] for name in _TAG_ROWS if name in updates}

    if settings.name == "muon":
        rule = optax.contrib.muon(1.0, weight_decay=settings.weight_decay, muon_weight_dimension_numbers=inner_matrices)
    else:
        rule = optax.adamw(1.0, weight_decay=settings.weight_decay, mask=matrices)
    tags = optax.stateless(hasten_tags) if settings.tag_learning_rate else optax.identity()
    return optax.chain(optax.clip_by_global_norm(settings.max_gradient_norm), rule, tags)
