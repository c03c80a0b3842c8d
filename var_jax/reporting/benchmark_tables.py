"""Benchmark results as Markdown, LaTeX and CSV, with the paper's figures in rows of their own."""

from collections.abc import Iterator, Mapping
from typing import Any

from var_jax import storage
from var_jax.reporting import tables
from var_jax.reporting.paper import NO_PAPER, TABLES, PaperTable
from var_jax.storage import Path

Results = Mapping[str, Any]
_COUNTED = {"unread": "unread", "cut_off": "cut off", "unanswered": "unanswered", "unjudged": "unjudged"}
_COUNTS = ("items", *_COUNTED, "tokens", "judge")
_FIELDS: tuple[str, ...] = ("source", "model", "benchmark", "metric", "score", "low", "high")
_FIELDS += ("difference", "difference_low", "difference_high")


def measured(results: Results) -> dict[str, dict[str, Any]]:
    return {
        row: found["benchmarks"] for row, found in results.items() if isinstance(found, dict) and "benchmarks" in found
    }


def _columns(results: Results) -> dict[str, Any]:
    return next(iter(measured(results).values()))


def cell(found: Mapping[str, Any], name: str, sign: str = "") -> str:
    if found.get(name) is None:
        return "-"
    value, low, high = (f"{100 * each:{sign}.1f}" for each in (found[name], *found[f"{name}_interval"]))
    return f"{value} [{low}, {high}]"


def _header(results: Results) -> list[str]:
    titles = (f"{each['benchmark']} ({each['headline'].replace('_', ' ')})" for each in _columns(results).values())
    return ["Model", "Average", *titles]


def _sections(results: Results, paper: PaperTable) -> Iterator[tables.Section]:
    rows, columns = measured(results), list(_columns(results))
    yield (
        "Measured here, in percent [95% interval]",
        [
            [row, cell(results[row], "average"), *(cell(each, each["headline"]) for each in scores.values())]
            for row, scores in rows.items()
        ],
    )
    yield (
        "Paired difference from the base",
        [
            [
                row,
                cell(results[row], "average_difference", "+"),
                *(cell(each, "difference", "+") for each in scores.values()),
            ]
            for row, scores in rows.items()
            if any("difference" in each for each in scores.values())
        ],
    )
    yield (
        "Tokens spent on an item",
        [
            [row, "", *("-" if each["tokens"] is None else f"{each['tokens']:.0f}" for each in scores.values())]
            for row, scores in rows.items()
        ],
    )
    is_whole = set(columns) == set(paper.benchmarks)  # Or its average would stand under one of other benchmarks.
    yield (
        "Reported by the paper, not measured here",
        [
            [f"paper: {model}", str(paper.averages.get(model, "-")) if is_whole else "-"]
            + [str(paper.figures(model).get(name, "-")) for name in columns]
            for model in paper.rows
        ],
    )


def notes(results: Results, paper: PaperTable = NO_PAPER) -> Iterator[str]:
    for name, column in _columns(results).items():
        judge = f" Judge: {column['judge']}." if "judge" in column else ""
        gaps = "".join(f" Not the published set: {gap}." for gap in column["gaps"])
        yield f"{column['benchmark']}: {column['split']}; {column['items']:,} items.{judge}{gaps}"
        for row, scores in measured(results).items():
            counted = ", ".join(f"{scores[name][key]} {words}" for key, words in _COUNTED.items() if scores[name][key])
            if problem := f"no score, as {scores[name]['no_score']}" if "no_score" in scores[name] else counted:
                yield f"{column['benchmark']}, {row}: {problem}."
    yield from paper.notes


def table_of(results: Results, table: str = "") -> tables.Table:
    paper = TABLES.get(table, NO_PAPER)
    return tables.Table(_header(results), list(_sections(results, paper)), list(notes(results, paper)))


def _lines(results: Results, paper: PaperTable) -> Iterator[list[Any]]:
    """One for each model and benchmark, in fractions."""

    def stated(found: Mapping[str, Any], *names: str) -> list[Any]:
        return [value for name in names for value in (found.get(name), *found.get(f"{name}_interval", [None, None]))]

    for row, scores in measured(results).items():
        for name, each in scores.items():
            figures = stated(each, each["headline"], "difference")
            yield ["measured", row, name, each["headline"], *figures, *map(each.get, _COUNTS)]
        if "average" in results[row]:
            yield ["measured", row, "average", None, *stated(results[row], "average", "average_difference")]
    for model in paper.rows:
        yield from (["paper", model, name, None, round(each / 100, 3)] for name, each in paper.figures(model).items())


def write(results: Results, table: str, folder: Path) -> None:
    """Nothing, if no benchmark was run."""
    if not measured(results):
        return
    lines = tables.as_csv([*_FIELDS, *_COUNTS], _lines(results, TABLES.get(table, NO_PAPER)))
    tables.write(table_of(results, table), {"csv": lines}, folder, table or "scores")
    if table == "table1":
        from var_jax.reporting.capabilities import figure  # Matplotlib is slow to import.

        with storage.atomically(folder / "figure3.png") as draft:
            figure(measured(results)).savefig(draft, format="png", dpi=150)
