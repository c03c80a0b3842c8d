"""What a sweep writes of its runs: a record of each, and the table of those that have finished."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from var_jax.evaluation.seeds import over_seeds
from var_jax.reporting import sweep_tables
from var_jax.storage import Path
from var_jax.workflows import provenance
from var_jax.workflows import workdir as files
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.sweep.jobs import Job
from var_jax.workflows.sweep.launch import FAILURE, failure_of
from var_jax.workflows.sweep.runs import Row, Run


class Plan(NamedTuple):
    run: Run
    jobs: Sequence[Job]  # The last is the evaluation.


def record_runs(plans: Sequence[Plan], workdir: Path) -> None:
    files.write_json(workdir / files.RUNS, {"runs": [run.name for run, _ in plans]})
    for run, jobs in plans:
        record = {
            "row": run.row.name,
            "title": run.row.title,
            "seed": run.settings.seed,
            "changes": run.row.changes,
            "model": files.relative(jobs[-1].model, workdir),
            "stages": {job.stage: files.relative(job.folder, workdir) for job in jobs},
            "results": jobs[-1].results if jobs[-1].has_result else None,
            "config": dataclasses.asdict(run.settings),
            "provenance": {job.stage: provenance.read(job.folder) for job in jobs},
        }
        files.write_json(files.run_file(workdir, run.name), record)


def _reference_of(row: Row, rows: Iterable[Row], wanted: str) -> str | None:
    """A variant stands for its row at the same point of the grid."""
    alike = (each.name for each in rows if wanted and (each.variant, each.point) == (wanted, row.point))
    return None if (name := next(alike, wanted)) == row.name else name


def tabulate(plans: Sequence[Plan], settings: RunSettings, workdir: Path) -> dict[str, Any]:
    rows, scores, failed = dict[str, Row](), collections.defaultdict[str | None, dict[int, Any]](dict), {}
    for run, jobs in plans:
        if broken := next(filter(failure_of, jobs), None):
            failed[run.name] = f"{broken.stage} failed: {failure_of(broken)} ({broken.folder / FAILURE})"
        elif jobs[-1].has_result:
            rows[run.row.name], scores[run.row.name][run.settings.seed] = run.row, jobs[-1].results
    reference = settings.sweep.reference
    table = {
        name: row._asdict() | over_seeds(scores[name], scores.get(_reference_of(row, rows.values(), reference)))
        for name, row in rows.items()
    }
    results = {"rows": table, "reference": reference, "failed": failed}
    sweep_tables.write(results, settings.sweep.name, settings.evaluation.table, workdir / "tables")
    files.write_json(workdir / files.RESULTS, results)
    return results
