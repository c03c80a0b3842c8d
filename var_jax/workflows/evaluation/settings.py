"""What is evaluated, and beside what."""

import dataclasses
import pathlib
import re

from var_jax.errors import require, require_key
from var_jax.evaluation.benchmarks import BENCHMARKS, known_as
from var_jax.reporting.paper import TABLES
from var_jax.rewards.endpoint import EndpointSettings

MAX_VOTES = 1024


class ByBenchmark(dict[str, str]):
    entry = ""


@dataclasses.dataclass(frozen=True)
class ModelSettings(EndpointSettings):
    """With no `url`, `model` is one that runs here."""

    timeout_seconds: float = 300.0


class Baselines(dict[str, ModelSettings]):
    entry = ModelSettings()


def _for_each_benchmark() -> ByBenchmark:
    return ByBenchmark(dict.fromkeys(BENCHMARKS, ""))


def task_name(benchmark: str) -> str:
    """A benchmark's key or, for a user's own data, its file's name."""
    own = re.sub(r"[^\w-]+", "_", pathlib.PurePath(benchmark).stem)
    return known_as(benchmark) or (f"own_{own}" if known_as(own) or own in ("", "data") else own)


@dataclasses.dataclass(frozen=True)
class EvaluationSettings:
    """With neither `data` nor `benchmarks`, the stage is skipped."""

    data: str = ""
    planted: int = 0  # In so many of its records' traces wrong steps are planted, to count the backtracks after them.
    votes: int = 1  # So many replies are sampled for each item, and the most common answer counts.
    benchmarks: tuple[str, ...] = ()  # Their names, or data of your own.
    sources: ByBenchmark = dataclasses.field(default_factory=_for_each_benchmark)  # In place of each one's hub id.
    images: ByBenchmark = dataclasses.field(default_factory=_for_each_benchmark)  # If they are not beside its tables.
    baselines: Baselines = dataclasses.field(default_factory=Baselines)  # Differences are from the row "base".
    endpoint: ModelSettings = ModelSettings(key_variable="VAR_JAX_MODEL_KEY")  # Where `evaluate`'s model is served.
    table: str = ""  # The paper's table whose figures are shown below ours.

    def __post_init__(self) -> None:
        for group, names in {"sources": self.sources, "images": self.images}.items():
            for name in names:
                require_key(name, list(BENCHMARKS), group)
        tasks = list(map(task_name, self.benchmarks))
        require(len(set(tasks)) == len(tasks), f"two benchmarks have the same name, among {tasks}")
        for name, baseline in self.baselines.items():
            require(re.fullmatch(r"[\w-]+", name) and name != "model", f"a baseline cannot be called '{name}'")
            require(baseline.model, f"baselines.{name} needs a model")
        require(self.table in ("", *TABLES), f"table must be one of {list(TABLES)}")
        require(1 <= self.votes <= MAX_VOTES, f"votes must be from 1 to {MAX_VOTES}")
        is_served = self.endpoint.url or any(baseline.url for baseline in self.baselines.values())
        require(self.votes == 1 or not is_served, "votes are for models that run here, not behind an endpoint")
        require(self.planted >= 0 and (self.data or not self.planted), "planted counts records of `data`")

    @property
    def is_wanted(self) -> bool:
        return bool(self.data or self.benchmarks)
