"""`sweep`: plans the runs, performs the jobs that are due, and writes each run's record and the table."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from var_jax import hosts, storage
from var_jax.errors import UserError, located, require
from var_jax.evaluation import seeds
from var_jax.reporting import sweep_tables
from var_jax.storage import Path
from var_jax.workflows import claim, provenance
from var_jax.workflows import workdir as files
from var_jax.workflows.report import write_report
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.sweep import launch
from var_jax.workflows.sweep.jobs import Job, Planner
from var_jax.workflows.sweep.runs import Row, Run, picked, runs_of

Plans = Mapping[str, Sequence[Job]]  # By the run's name.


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
        plans = _plans(runs, {run.name for run in chosen}, Planner(stages), workdir)
        hosts.on_first(claim.record, workdir, "sweep", settings, {})
        jobs = list(dict.fromkeys(job for run in chosen for job in plans[run.name]))
        due = hosts.on_first(lambda: [job for job in jobs if job.is_due])
        launch.announce(f"{len(chosen)} runs come to {len(jobs)} jobs, of which {len(jobs) - len(due)} are done.")
        hosts.on_first(lambda: [(job.folder / launch.FAILURE).unlink(missing_ok=True) for job in due])
        hosts.on_first(_record_runs, runs, plans, workdir)
        if due:
            perform(due)
        hosts.on_first(_record_runs, runs, plans, workdir)
        results = hosts.on_first(_tabulate, runs, plans, chosen, settings, workdir)
        hosts.on_first(write_report, workdir)
        return results


def _launcher(settings: RunSettings, stages: Path, parallel: int, slurm: bool) -> Callable[[Sequence[Job]], None]:
    require(parallel >= 1, "--parallel starts at 1")
    require(parallel == 1 or not slurm, "give --parallel or --slurm, not both")
    if slurm:
        from var_jax.workflows.sweep.slurm import on_slurm, require_usable  # Most sweeps do without submitit.

        require_usable(stages)
        return functools.partial(on_slurm, settings=settings.sweep.slurm)
    return functools.partial(launch.side_by_side, free=launch.shares(parallel)) if parallel > 1 else launch.in_place


def _plans(runs: Sequence[Run], chosen: set[str], planner: Planner, workdir: Path) -> Plans:
    """Of the chosen runs, and of those that an earlier launch chose, which stay in the table while they are current."""
    plans, earlier = (
        {},
        hosts.on_first(lambda: {run.name for run in runs if files.run_file(workdir, run.name).exists()}),
    )
    for run in runs:
        if run.name in chosen | earlier:
            with located(f"row {run.row.name}") if run.name in chosen else contextlib.suppress(UserError):
                plans[run.name] = list(planner.jobs(run))
    return plans


def _record_runs(runs: Sequence[Run], plans: Plans, workdir: Path) -> None:
    files.write_json(workdir / files.RUNS, {"runs": list(plans)})
    for run in runs:
        if jobs := plans.get(run.name):
            folders = {job.stage: files.relative(job.folder, workdir) for job in jobs}
            record = {"row": run.row.name, "title": run.row.title, "seed": run.settings.seed}
            record |= {"changes": run.row.changes, "stages": folders}
            record |= {"model": files.relative(jobs[-1].model, workdir)}
            record |= {"provenance": {job.stage: provenance.read(job.folder) for job in jobs}}
            record |= {"results": jobs[-1].results if jobs[-1].has_result else None}
            files.write_json(files.run_file(workdir, run.name), record | {"config": dataclasses.asdict(run.settings)})


def _tabulate(
    runs: Sequence[Run], plans: Plans, chosen: Sequence[Run], settings: RunSettings, workdir: Path
) -> dict[str, Any]:
    finished = [run for run in runs if run.name in plans and plans[run.name][-1].has_result]
    scores, rows = {}, dict[str, Row]()
    for name, group in itertools.groupby(finished, key=lambda run: run.row.name):
        own = list(group)
        rows[name], scores[name] = own[0].row, {run.settings.seed: plans[run.name][-1].results for run in own}

    def reference_of(row: Row) -> str:
        """A variant stands for its row at the same point of the grid."""
        wanted = settings.sweep.reference
        alike = (each.name for each in rows.values() if wanted and (each.variant, each.point) == (wanted, row.point))
        return next(alike, wanted)

    table = {
        name: row._asdict()
        | seeds.over_seeds(scores[name], None if reference_of(row) == name else scores.get(reference_of(row)))
        for name, row in rows.items()
    }
    causes = ((run.name, job, launch.failure_of(job)) for run in chosen for job in plans[run.name])
    failed = {
        name: f"{job.stage} failed: {cause} ({job.folder / launch.FAILURE})" for name, job, cause in causes if cause
    }
    results = {"rows": table, "reference": settings.sweep.reference, "failed": failed}
    sweep_tables.write(results, settings.sweep.name, settings.evaluation.table, workdir / "tables")
    files.write_json(workdir / files.RESULTS, results)
    return results
