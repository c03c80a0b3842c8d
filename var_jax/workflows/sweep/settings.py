"""What a sweep runs: each variant, at each point of the grids, with each seed."""

import dataclasses
import re
from typing import Any

from var_jax.errors import require

# Pairs, since a config's keys cannot hold dots: a setting's dotted name, and its value or, in a grid, its values.
Pairs = tuple[tuple[str, Any], ...]
_NAME = re.compile(r"\w[\w-]*")


def _require_pairs(pairs: Pairs, name: str, *, is_grid: bool) -> None:
    for pair in pairs:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)
        require(is_pair, f"{name} holds pairs of a setting's name and its value, not {pair!r}")
        key, value = pair
        require(key.partition(".")[0] not in ("seed", "sweep"), f"{name} cannot change {key}; seeds go in sweep.seeds")
        require(not is_grid or (isinstance(value, tuple | list) and value), f"{name}: give {key} a list of values")


@dataclasses.dataclass(frozen=True)
class Variant:
    title: str = ""
    changes: Pairs = ()
    grid: Pairs = ()  # Its own, besides the sweep's.
    place: int = 0  # Among the variants, since a config sorts its keys.

    def __post_init__(self) -> None:
        _require_pairs(self.changes, "changes", is_grid=False)
        _require_pairs(self.grid, "grid", is_grid=True)


class Variants(dict[str, Variant]):
    entry = Variant()


@dataclasses.dataclass(frozen=True)
class SlurmSettings:
    """What each job asks for, on one node. Empty or 0 leaves it to the cluster."""

    partition: str = ""
    account: str = ""
    gpus: int = 0
    cpus: int = 0
    memory_gb: int = 0
    minutes: int = 1440  # A job that runs out of them is queued again, and resumes.

    def __post_init__(self) -> None:
        require(min(self.gpus, self.cpus, self.memory_gb, self.minutes - 1) >= 0, "minutes start at 1, the rest at 0")


@dataclasses.dataclass(frozen=True)
class SweepSettings:
    name: str = "sweep"  # Of its tables.
    variants: Variants = dataclasses.field(default_factory=Variants)
    grid: Pairs = ()
    seeds: tuple[int, ...] = ()  # By default, the config's one.
    benchmarks: tuple[str, ...] = ()  # Stand in for `evaluation.benchmarks`, if that is empty.
    reference: str = ""  # The row that differences are from.
    stages: str = ""  # Where the stages are kept, by default in the workdir. Sweeps that name one folder share them.
    slurm: SlurmSettings = SlurmSettings()

    def __post_init__(self) -> None:
        for name in (self.name, *self.variants):
            require(_NAME.fullmatch(name), f"a name is letters, digits and dashes; not '{name}'")
        _require_pairs(self.grid, "grid", is_grid=True)
        require(all(type(seed) is int and seed >= 0 for seed in self.seeds), "seeds are whole numbers from 0")
        require(len(set(self.seeds)) == len(self.seeds), f"a seed is repeated, in {self.seeds}")
