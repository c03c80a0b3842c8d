"""A sweep's results as tables and plots."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from var_jax import storage
from var_jax.evaluation.benchmarks import BENCHMARKS
from var_jax.evaluation.seeds import MEAN
from var_jax.reporting import tables
from var_jax.reporting.paper import NO_PAPER, TABLES
from var_jax.storage import Path

Results = Mapping[str, Any]
_FIELDS = (
    "source",
    "row",
    "title",
    "column",
    "seeds",
    "mean",
    "low",
    "high",
    "difference",
    "difference_low",
    "difference_high",
)


def columns_of(results: Results) -> dict[str, str]:
    """Each with its title. The mean is last."""
    names = sorted(dict.fromkeys(name for row in results["rows"].values() for name in row["scores"]), key=MEAN.__eq__)
    return {name: BENCHMARKS[name].title if name in BENCHMARKS else name.removeprefix("suite:") for name in names}


def label(row: Mapping[str, Any]) -> str:
    return f"{row['name']} {row['title']}".strip()


def _cell(figure: Mapping[str, Any] | None, form: str = ".1f", scale: int = 100) -> str:
    if figure is None:
        return "-"
    return f"{scale * figure['mean']:{form}}" + (
        "" if figure["radius"] is None else f" ± {scale * figure['radius']:.1f}"
    )


def table_of(results: Results, paper_table: str = "") -> tables.Table:
    rows, columns, paper = list(results["rows"].values()), columns_of(results), TABLES.get(paper_table, NO_PAPER)

    def measured(row: Mapping[str, Any]) -> list[str]:
        scores = [_cell(row["scores"].get(name)) for name in columns]
        return [label(row), *scores, _cell(row["iou"]), f"{row['tokens']['mean']:.0f}", str(len(row["seeds"]))]

    def difference(row: Mapping[str, Any]) -> list[str]:
        return [label(row), *(_cell(row["differences"].get(name), "+.1f") for name in columns), "", "", ""]

    def reported(model: str) -> list[str]:
        return [f"paper: {model}", *(str(paper.figures(model).get(name, "-")) for name in columns), "", "", ""]

    sections = [
        ("Measured here, in percent", list(map(measured, rows))),
        (
            f"Difference from row {results['reference']}",
            [difference(row) for row in rows if any(row["differences"].values())],
        ),
        ("Reported by the paper, not measured here", list(map(reported, paper.rows))),
    ]
    has_intervals = any(len(row["seeds"]) > 1 for row in rows)
    notes = [
        "± is half of a 95% interval over the seeds, from Student's t. Differences are paired by seed."
    ] * has_intervals
    notes += [
        f"{label(row)}: {row['unjudged']} items have no verdict, and are left out." for row in rows if row["unjudged"]
    ]
    notes += [f"{run} failed, and is left out." for run in results["failed"]]
    return tables.Table(["Row", *columns.values(), "IoU", "tokens", "seeds"], sections, [*notes, *paper.notes])


def _lines(results: Results, paper_table: str) -> Iterator[list[Any]]:
    """One for each row and column, in fractions."""

    def bounds(figure: Mapping[str, Any] | None) -> list[float | None]:
        mean, radius = (figure["mean"], figure["radius"]) if figure else (None, None)
        return [mean, None, None] if radius is None else [mean, mean - radius, mean + radius]

    for name, row in results["rows"].items():
        for column, figure in (row["scores"] | {"iou": row["iou"], "tokens": row["tokens"]}).items():
            yield [
                "measured",
                name,
                row["title"],
                column,
                len(row["seeds"]),
                *bounds(figure),
                *bounds(row["differences"].get(column)),
            ]
    paper = TABLES.get(paper_table, NO_PAPER)
    for model in paper.rows:
        yield from (
            ["paper", model, None, name, None, round(figure / 100, 3)] for name, figure in paper.figures(model).items()
        )


def write(results: Results, name: str, paper_table: str, folder: Path) -> None:
    """NAME.json has each seed's mean for each row."""
    from var_jax.reporting import sweep_plots  # Matplotlib is slow to import.

    means = {row: found["scores"][MEAN]["values"] for row, found in results["rows"].items() if found["scores"][MEAN]}
    others = {"csv": tables.as_csv(_FIELDS, _lines(results, paper_table)), "json": json.dumps(means, indent=2) + "\n"}
    tables.write(table_of(results, paper_table), others, folder, name)
    rows = {label(row): row for row in results["rows"].values()}
    for stem, page in {
        name: sweep_plots.by_row(rows, columns_of(results)),
        f"{name}_tokens": sweep_plots.by_tokens(rows),
    }.items():
        with storage.atomically(folder / f"{stem}.png") as draft:
            page.savefig(draft, format="png", dpi=130)
