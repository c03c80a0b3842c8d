"""Benchmark results as Markdown, LaTeX and CSV, with the paper's figures in rows of their own."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from var_jax import storage
from var_jax.reporting.paper import TABLES, PaperTable
from var_jax.storage import Path

Results = Mapping[str, Any]
Section = tuple[str, list[list[str]]]  # A heading and its rows.
_NO_PAPER = PaperTable((), {}, {}, ())
_COUNTED = {"unread": "unread", "cut_off": "cut off", "unanswered": "unanswered", "unjudged": "unjudged"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}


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


def _sections(results: Results, paper: PaperTable) -> Iterator[Section]:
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
            + [str(dict(zip(paper.benchmarks, figures, strict=True)).get(name, "-")) for name in columns]
            for model, figures in paper.rows.items()
        ],
    )


def notes(results: Results, paper: PaperTable = _NO_PAPER) -> Iterator[str]:
    for name, column in _columns(results).items():
        judge = f" Judge: {column['judge']}." if "judge" in column else ""
        gaps = "".join(f" Not the published set: {gap}." for gap in column["gaps"])
        yield f"{column['benchmark']}: {column['split']}; {column['items']:,} items.{judge}{gaps}"
        for row, scores in measured(results).items():
            counted = ", ".join(f"{scores[name][key]} {words}" for key, words in _COUNTED.items() if scores[name][key])
            if problem := f"no score, as {scores[name]['no_score']}" if "no_score" in scores[name] else counted:
                yield f"{column['benchmark']}, {row}: {problem}."
    yield from paper.notes


def markdown(results: Results, table: str = "") -> str:
    def text(plain: str) -> str:
        return re.sub(r"([\\`*|<>]|\](?=\())", r"\\\1", " ".join(plain.split()))

    paper, header = TABLES.get(table, _NO_PAPER), list(map(text, _header(results)))
    cells = [header, ["---"] * len(header)]
    for heading, rows in _sections(results, paper):
        cells += [[f"**{heading}**", *[""] * (len(header) - 1)]] * bool(rows) + [list(map(text, row)) for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([*lines, "", *(f"- {text(note)}" for note in notes(results, paper)), ""])


def latex(results: Results, table: str = "") -> str:
    """It needs the package booktabs."""

    def text(plain: str) -> str:
        return re.sub(r"[\\~^<>&%$#_{}]", lambda mark: _LATEX.get(mark[0], f"\\{mark[0]}"), " ".join(plain.split()))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    paper, header = TABLES.get(table, _NO_PAPER), _header(results)
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", line(header)]
    for heading, rows in _sections(results, paper):
        lines += [r"\midrule", rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{text(heading)}}}}} \\"] * bool(rows)
        lines += map(line, rows)
    below = (rf"\par {text(note)}" for note in notes(results, paper))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"{\footnotesize", *below, "}", ""])


def as_csv(results: Results, table: str = "") -> str:
    """A line for each model and benchmark, in fractions."""
    counts = ["items", *_COUNTED, "tokens", "judge"]
    fields = [
        "source",
        "model",
        "benchmark",
        "metric",
        "score",
        "low",
        "high",
        "difference",
        "difference_low",
        "difference_high",
    ]
    writer, paper = csv.writer(out := io.StringIO()), TABLES.get(table, _NO_PAPER)

    def write(*cells: Any) -> None:
        """A spreadsheet would run a name that starts like a formula."""
        safe = [f"'{each}" if isinstance(each, str) and each.startswith(tuple("=+-@")) else each for each in cells]
        writer.writerow(safe + [None] * (len(fields + counts) - len(safe)))

    def stated(found: Mapping[str, Any], name: str) -> list[Any]:
        return [found.get(name), *found.get(f"{name}_interval", [None, None])]

    write(*fields, *counts)
    for row, scores in measured(results).items():
        for name, each in scores.items():
            write(
                "measured",
                row,
                name,
                each["headline"],
                *stated(each, each["headline"]),
                *stated(each, "difference"),
                *map(each.get, counts),
            )
        if "average" in results[row]:
            write(
                "measured",
                row,
                "average",
                None,
                *stated(results[row], "average"),
                *stated(results[row], "average_difference"),
            )
    for model, figures in paper.rows.items():
        for name, figure in zip(paper.benchmarks, figures, strict=True):
            write("paper", model, name, None, round(figure / 100, 3))
    return out.getvalue()


def write(results: Results, table: str, folder: Path) -> None:
    """Nothing, if no benchmark was run."""
    if not measured(results):
        return
    for suffix, render in {"md": markdown, "tex": latex, "csv": as_csv}.items():
        with storage.atomically(folder / f"{table or 'scores'}.{suffix}") as draft:
            draft.write_text(render(results, table), encoding="utf-8")
    if table == "table1":
        from var_jax.reporting.capabilities import figure  # Matplotlib is slow to import.

        with storage.atomically(folder / "figure3.png") as draft:
            figure(measured(results)).savefig(draft, format="png", dpi=150)
