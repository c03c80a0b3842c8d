"""From a config to its runs. Nothing here reads a model or data."""

import collections
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from var_jax.errors import located, require
from var_jax.workflows.settings import RunSettings, read_settings
from var_jax.workflows.sweep.settings import SweepSettings, Variant

MAX_RUNS = 10_000
AT_EVALUATION = "evaluation.search."  # A change under this leaves training alone, so its rows share their models.
WITHOUT = "-"  # After a list's name: its items are taken out of the list.


class Row(NamedTuple):
    name: str
    variant: str
    title: str
    point: Mapping[str, Any]  # Of the grids.
    changes: Mapping[str, Any]  # All of them.


class Run(NamedTuple):
    row: Row
    settings: RunSettings
    evaluated_under: RunSettings

    @property
    def name(self) -> str:
        return f"{self.row.name}-seed{self.settings.seed}"


def _setting(settings: Any, names: Sequence[str]) -> Any:
    return functools.reduce(lambda group, name: getattr(group, name, None), names, settings)


def changed(settings: RunSettings, changes: Mapping[str, Any]) -> RunSettings:
    tree: dict[str, Any] = {}
    for key, value in changes.items():
        *groups, last = key.removesuffix(WITHOUT).split(".")
        if key.endswith(WITHOUT):
            held, usual = (_setting(each, [*groups, last]) for each in (settings, RunSettings()))
            require(isinstance(held, tuple) and not isinstance(value, str), f"{key} takes a list out of a list")
            for item in value:
                require(item in held + usual, f"{key.removesuffix(WITHOUT)} has no '{item}' to take out")
            value = tuple(item for item in held if item not in value)
        functools.reduce(lambda group, name: group.setdefault(name, {}), groups, tree)[last] = value
    return read_settings(settings, tree)


def _rows(name: str, variant: Variant, sweep: SweepSettings) -> Iterator[Row]:
    axes, fixed = [*variant.grid, *sweep.grid], dict(variant.changes)
    for key, count in collections.Counter([*fixed, *(key for key, _ in axes)]).items():
        require(count == 1, f"{key} is set twice, by grids or by the variant '{name}'; set it in one place")
    runs = math.prod(len(values) for _, values in axes) * max(len(sweep.variants), 1) * max(len(sweep.seeds), 1)
    require(runs <= MAX_RUNS, f"the grids make {runs:,} runs, and the limit is {MAX_RUNS:,}")
    for values in itertools.product(*(values for _, values in axes)):
        point = dict(zip((key for key, _ in axes), values, strict=True))
        words = [key.removeprefix(AT_EVALUATION) + "=" + _as_name(value) for key, value in point.items()]
        yield Row("+".join(filter(None, [name, *words])) or "config", name, variant.title, point, fixed | point)


def _as_name(value: Any) -> str:
    """Fit for a folder's name and for `--rows`."""
    return re.sub(r"[^\w.-]+", "_", str(value)).strip("_")[-60:]


def _run(row: Row, settings: RunSettings) -> Run:
    late = {key: value for key, value in row.changes.items() if key.startswith(AT_EVALUATION)}
    with located(f"row {row.name}"):
        trained = changed(settings, {key: value for key, value in row.changes.items() if key not in late})
        evaluated = changed(trained, {key.removeprefix("evaluation."): value for key, value in late.items()})
    return Run(row, trained, evaluated)


def runs_of(settings: RunSettings) -> list[Run]:
    sweep = settings.sweep
    variants = sorted(sweep.variants.items(), key=lambda named: named[1].place) or [("", Variant())]
    rows = [row for name, variant in variants for row in _rows(name, variant, sweep)]
    for name, count in collections.Counter(row.name for row in rows).items():
        require(count == 1, f"two rows are called {name}; give a grid each value once, or use named variants")
    require(
        sweep.reference in ("", *(row.name for row in rows)) or sweep.reference in sweep.variants,
        f"sweep.reference: there is no row '{sweep.reference}'",
    )
    require(not settings.evaluation.baselines, "a sweep has no baselines; add a variant with that `model` and no steps")
    settings = dataclasses.replace(settings, evaluation=settings.swept_evaluation)
    seeded = [
        dataclasses.replace(settings, seed=seed, sweep=SweepSettings()) for seed in sweep.seeds or [settings.seed]
    ]
    return [_run(row, each) for row in rows for each in seeded]


def picked(runs: Sequence[Run], rows: Sequence[str]) -> list[Run]:
    """Those of the named rows or variants. No name picks them all."""
    known = [*dict.fromkeys(name for run in runs for name in (run.row.variant, run.row.name) if name)]
    for row in rows:
        require(row in known, f"there is no row '{row}'; the rows are {', '.join(known[:40])}")
    return [run for run in runs if not rows or {run.row.variant, run.row.name} & set(rows)]
