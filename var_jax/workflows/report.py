"""`report.html`, from whatever a workdir holds so far. It reads no model and no data set."""

import collections
import os
from collections.abc import Iterator, Mapping
from typing import Any

from var_jax import storage
from var_jax.errors import require
from var_jax.reporting import charts, pages, score_tables, sweep_tables
from var_jax.reporting.examples import Scored
from var_jax.storage import Path
from var_jax.training.logbook import read_metrics
from var_jax.workflows import workdir as files

Curves = dict[str, dict[str, charts.Metrics]]  # By stage, and by the name of a line.
MAX_ROWS = 50  # Of a sweep, whose examples are shown.


def _scored(workdir: Path, titles: Mapping[str, str]) -> Iterator[Scored]:
    """Of the rows that have `titles`, in their order."""
    for row, title in titles.items():
        folder, own = workdir / "predictions" / row, files.predictions_file(workdir, row)
        tasks = [""] * own.exists() + sorted(file.stem for file in (folder.glob("*.jsonl") if folder.exists() else ()))
        for task in tasks:
            lines, kept = list(files.read_predictions(workdir, row, task)), files.thumbnails_file(workdir, task)
            name = f"{title}: {lines[0]['benchmark']}" if task else title
            yield Scored.of(name, lines, len(tasks), files.read_json(kept) if kept.exists() else {})


def _of_run(workdir: Path) -> tuple[Curves, list[Scored]]:
    metrics, folder = read_metrics(workdir), workdir / "predictions"
    found = {entry.name.removesuffix(".jsonl") for entry in (folder.iterdir() if folder.exists() else ())}
    ours = [row for row in (*score_tables.TITLES, "model") if row in found]
    titles = {row: score_tables.title_of(row) for row in (*sorted(found - set(ours)), *ours)}
    return {stage: {"": metrics} for stage in charts.STAGES}, list(_scored(workdir, titles))


def _of_sweep(workdir: Path) -> tuple[Curves, list[Scored]]:
    """A curve is the mean over a row's seeds, and a stage that rows share is drawn once. Examples are one seed's."""
    names = files.read_json(workdir / files.RUNS)["runs"] if (workdir / files.RUNS).exists() else []
    rows = collections.defaultdict(list)
    for record in (files.read_json(file) for name in names if (file := files.run_file(workdir, name)).exists()):
        rows[f"{record['row']} {record['title']}".strip()].append(record)

    def folders(row: str, stage: str) -> tuple[Path, ...]:
        named = (record["stages"][stage] for record in rows[row] if stage in record["stages"])
        return tuple(Path(files.resolved(name, workdir)) for name in named)

    curves: Curves = {}
    for stage in charts.STAGES:
        first_rows: dict[tuple[Path, ...], str] = {}
        for row in rows:
            first_rows.setdefault(folders(row, stage), row)
        first_rows.pop((), None)
        named = {row if len(first_rows) > 1 else "": some for some, row in first_rows.items()}
        curves[stage] = {row: [line for folder in some for line in read_metrics(folder)] for row, some in named.items()}
    shown = ((f"{row}, seed {rows[row][0]['seed']}", folders(row, "evaluation")[0]) for row in list(rows)[:MAX_ROWS])
    return curves, [each for title, folder in shown for each in _scored(folder, {"model": title})]


def _summary(config: Mapping[str, Any], curves: Curves, has_results: bool) -> str:
    said = [f"var-jax {config['command']}", config["model"]]
    for stage, lines in curves.items() if config["command"] == "train" else ():
        done = max((line["step"] for line in lines[""] if line["stage"] == stage), default=0)
        said += [f"{charts.STAGES[stage]}: {done:,} of {config[stage]['steps']:,} steps"] * bool(config[stage]["steps"])
    return " · ".join(said + ["no scores yet"] * (not has_results))


def write_report(place: str | os.PathLike[str]) -> Path:
    workdir = storage.absolute(place)
    require(
        (workdir / files.CONFIG).exists(), f"{workdir} holds no run; give the --workdir of train, evaluate or sweep"
    )
    config = files.read_json(workdir / files.CONFIG)
    results = files.read_json(workdir / files.RESULTS) if (workdir / files.RESULTS).exists() else {}
    paper = config["evaluation"].get("table", "")
    if config["command"] == "sweep":
        curves, sets = _of_sweep(workdir)
        tables = [sweep_tables.table_of(results, paper)] if results.get("rows") else []
        plots = [f"{config['sweep']['name']}{suffix}.png" for suffix in ("", "_tokens")] if tables else []
    else:
        curves, sets = _of_run(workdir)
        tables, plots = score_tables.tables_of(results, paper), ["figure3.png"]
    drawn = [file.read_bytes() for file in (workdir / "tables" / name for name in plots) if file.exists()]
    page = pages.report(
        workdir.name, _summary(config, curves, bool(tables)), tables, drawn, list(charts.charts(curves)), sets
    )
    with storage.atomically(workdir / files.REPORT) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return workdir / files.REPORT
