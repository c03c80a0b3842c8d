"""A run's settings, and their two-way mapping to an ml-collections config. Defaults live beside the part they set."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any, TypeVar

from var_jax.errors import located, require
from var_jax.qwen.policy import Limits
from var_jax.search.settings import SearchSettings
from var_jax.sharding import MeshShape
from var_jax.training.cold_start import ColdStartSettings
from var_jax.training.grpo import GrpoSettings
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import TrainSettings

Settings = TypeVar("Settings")

SCENES = "scenes"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSettings(TrainSettings):
    """Makes the base model when `model` is "scenes"."""

    level: str = "easy"
    steps: int = 0
    batch_size: int = 16
    optimizer: OptimizerSettings = OptimizerSettings(1e-2, name="muon", schedule="cosine", warmup=0.03)
    train_vision: bool = True


@dataclasses.dataclass(frozen=True)
class EvaluationSettings:
    data: str = ""  # Empty skips the stage.


@dataclasses.dataclass(frozen=True)
class RunSettings:
    model: str = "Qwen/Qwen2.5-VL-7B-Instruct"
    seed: int = 0
    dtype: str = "auto"  # Float32 on a CPU, bfloat16 elsewhere.
    mesh: MeshShape = MeshShape()
    limits: Limits = Limits()
    search: SearchSettings = SearchSettings()
    pretrain: PretrainSettings = PretrainSettings()
    cold_start: ColdStartSettings = ColdStartSettings()
    grpo: GrpoSettings = GrpoSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    def __post_init__(self) -> None:
        require(self.seed >= 0, "seed must not be negative")


def _check_keys(values: Mapping[str, Any], known: list[str], prefix: str) -> None:
    for key in values:
        guess = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean '{guess[0]}'?" if guess else f"the keys are {', '.join(known)}"
        require(key in known, f"{prefix}.{key} is not a setting; {hint}")


def read_settings(defaults: Settings, values: Mapping[str, Any], prefix: str = "config") -> Settings:
    """`defaults` with `values` in their place. An unknown key, or a value of another type, is an error."""
    is_mapping = isinstance(defaults, Mapping)
    known: dict[str, Any] = dict(defaults) if isinstance(defaults, Mapping) else vars(defaults)
    _check_keys(values, list(known), prefix)
    changes = {}
    for key, value in values.items():
        default, name = known[key], f"{prefix}.{key}"
        if dataclasses.is_dataclass(default) or isinstance(default, Mapping):
            require(isinstance(value, Mapping), f"{name} is a group of settings, not {value!r}")
            changes[key] = read_settings(default, value, name)
        else:
            fits = type(value) is type(default) or (type(value), type(default)) in ((int, float), (list, tuple))
            require(fits, f"{name} must be of type {type(default).__name__}, not {value!r}")
            changes[key] = type(default)(value)
    with located(prefix):
        return type(defaults)(known | changes) if is_mapping else type(defaults)(**known | changes)  # type: ignore[call-arg]
