"""A run's settings, and their two-way mapping to an ml-collections config. Defaults live beside the part they set."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from var_jax import functions
from var_jax.errors import located, require, require_key
from var_jax.qwen.policy import Limits
from var_jax.rewards.judge import JudgeSettings
from var_jax.search.settings import SearchSettings
from var_jax.sharding import MeshShape
from var_jax.training.checkpoints import CheckpointSettings
from var_jax.training.cold_start import ColdStartSettings
from var_jax.training.grpo_settings import GrpoSettings
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import TrainSettings
from var_jax.workflows.evaluation.settings import EvaluationSettings
from var_jax.workflows.recipe.settings import RecipeSettings
from var_jax.workflows.sweep.settings import SweepSettings

Settings = TypeVar("Settings")

SCENES = "scenes"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSettings(TrainSettings):
    """Makes the base model when `model` is "scenes"."""

    level: str = "easy"
    size: str = "small"  # Or "large", for a GPU.
    steps: int = 0
    batch_size: int = 16
    optimizer: OptimizerSettings = OptimizerSettings(1e-2, name="muon", schedule="cosine", warmup=0.03)
    train_vision: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.lora.rank, "a model from scratch has nothing for LoRA to adapt")


@dataclasses.dataclass(frozen=True)
class ValidationSettings:
    """Evaluation during the cold start and GRPO."""

    data: str = ""  # Held-out records. Empty skips it.
    every_steps: int = 50  # And at a stage's last step.

    def __post_init__(self) -> None:
        require(self.every_steps >= 1, "every_steps must be at least 1")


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
    validation: ValidationSettings = ValidationSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    judge: JudgeSettings = JudgeSettings()
    recipe: RecipeSettings = RecipeSettings()  # For `prepare`.
    sweep: SweepSettings = SweepSettings()  # For `sweep`.

    def __post_init__(self) -> None:
        require(self.seed >= 0, "seed must not be negative")

    @property
    def stages(self) -> dict[str, TrainSettings]:
        """Those that train, in order."""
        stages = {"pretrain": self.pretrain, "cold_start": self.cold_start, "grpo": self.grpo}
        return {name: stage for name, stage in stages.items() if stage.steps}

    @property
    def sources(self) -> dict[str, str]:
        """The data of each part that will run."""
        trained = {name: getattr(self, name).data for name in ("cold_start", "grpo") if name in self.stages}
        return trained | {name: data for name in ("validation", "evaluation") if (data := getattr(self, name).data)}

    @property
    def swept_evaluation(self) -> EvaluationSettings:
        return dataclasses.replace(self.evaluation, benchmarks=self.evaluation.benchmarks or self.sweep.benchmarks)

    def functions_of(self, part: str) -> list[str]:
        """The user's own functions that a part of the run calls."""
        named = [*self.search.active_validators] if part not in ("pretrain", "cold_start") else []
        named += [*self.grpo.reward_functions, self.grpo.advantage, self.grpo.loss] if part == "grpo" else []
        return list(filter(functions.is_reference, named))


def read_settings(defaults: Settings, values: Mapping[str, Any], prefix: str = "config") -> Settings:
    """`defaults` with `values` in their place. An unknown key, or a value of another type, is an error."""
    is_mapping = isinstance(defaults, Mapping)
    known: dict[str, Any] = dict(defaults) if isinstance(defaults, Mapping) else vars(defaults)
    changes = {}
    for key, value in values.items():
        if not is_mapping:  # A mapping holds weights, or copies of its `entry`, and its owner checks the names.
            require_key(key, list(known), prefix)
        default, name = known.get(key, getattr(defaults, "entry", 0.0)), f"{prefix}.{key}"
        if dataclasses.is_dataclass(default) or isinstance(default, Mapping):
            require(isinstance(value, Mapping), f"{name} is a group of settings, not {value!r}")
            changes[key] = read_settings(default, value, name)
        else:
            fits = type(value) is type(default) or (type(value), type(default)) in ((int, float), (list, tuple))
            require(fits, f"{name} must be of type {type(default).__name__}, not {value!r}")
            changes[key] = type(default)(value)
    with located(prefix):
        return type(defaults)(known | changes) if is_mapping else type(defaults)(**known | changes)  # type: ignore[call-arg]
