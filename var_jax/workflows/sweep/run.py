"""`sweep`: plans the runs, performs the jobs that are due, and writes each run's record and the table."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from var_jax import hosts, storage
from var_jax.errors import UserError, located, require
from var_jax.storage import Path
from var_jax.workflows import claim
from var_jax.workflows import workdir as files
from var_jax.workflows.report import write_report
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.sweep import launch
from var_jax.workflows.sweep.jobs import Job, Planner
from var_jax.workflows.sweep.results import Plan, record_runs, tabulate
from var_jax.workflows.sweep.runs import Run, picked, runs_of


def sweep(
    settings: RunSettings,
    place: str | os.PathLike[str],
    rows: Sequence[str] = (),
    *,
    parallel: int = 1,
    slurm: bool = False,
) -> dict[str, Any]:
    """Returns what `results.json` holds: the `rows` that have a finished run, and the runs that `failed`."""
    workdir, runs = storage.absolute(place), runs_of(settings)
    stages = storage.absolute(settings.sweep.stages) if settings.sweep.stages else workdir / "stages"
    chosen, perform = picked(runs, rows), _launcher(settings, stages, parallel, slurm)
    for run in chosen:
        needs = "a sweep needs scores to compare; give --config.evaluation.data or --config.evaluation.benchmarks"
        require(run.settings.evaluation.is_wanted, needs)
    with claim.exclusive(workdir, "sweep", settings):
        plans = list(_plans(runs, {run.name for run in chosen}, Planner(stages), workdir))
        hosts.on_first(claim.record, workdir, "sweep", settings, {})
        jobs = list(dict.fromkeys(job for plan in plans for job in plan.jobs))
        due = hosts.on_first(_begin, jobs)
        launch.announce(f"{len(plans)} runs come to {len(jobs)} jobs, of which {len(jobs) - len(due)} are done.")
        hosts.on_first(record_runs, plans, workdir)
        if due:
            perform(due)
        hosts.on_first(record_runs, plans, workdir)
        results = hosts.on_first(tabulate, plans, settings, workdir)
        hosts.on_first(write_report, workdir)
        return results


def _begin(jobs: Sequence[Job]) -> list[Job]:
    """Those that are due, with their last failures forgotten."""
    due = [job for job in jobs if job.is_due]
    for job in due:
        (job.folder / launch.FAILURE).unlink(missing_ok=True)
    return due


def _launcher(settings: RunSettings, stages: Path, parallel: int, slurm: bool) -> Callable[[Sequence[Job]], None]:
    require(parallel >= 1, "--parallel starts at 1")
    require(parallel == 1 or not slurm, "give --parallel or --slurm, not both")
    if slurm:
        from var_jax.workflows.sweep.slurm import on_slurm, require_usable  # Most sweeps do without submitit.

        require_usable(stages)
        return functools.partial(on_slurm, settings=settings.sweep.slurm)
    return functools.partial(launch.side_by_side, free=launch.shares(parallel)) if parallel > 1 else launch.in_place


def _plans(runs: Sequence[Run], chosen: set[str], planner: Planner, workdir: Path) -> Iterator[Plan]:
    """Of the chosen runs, and of those that an earlier launch finished on the same inputs."""
    earlier = hosts.on_first(lambda: {run.name for run in runs if files.run_file(workdir, run.name).exists()})
    for run in runs:
        if run.name in chosen:
            with located(f"row {run.row.name}"):
                yield Plan(run, list(planner.jobs(run)))
        elif run.name in earlier:
            with contextlib.suppress(UserError):  # Its data may be gone, and this launch does not need it.
                jobs = list(planner.jobs(run))
                if not any(job.is_due for job in jobs):
                    yield Plan(run, jobs)
