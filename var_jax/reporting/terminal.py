"""Results and search trees as plain text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from var_jax.reporting.benchmark_tables import cell, measured, notes
from var_jax.reporting.tables import Table

_NAMES = {"cold_start": "cold start", "cold_start_search": "cold start with search", "var": "VAR"}


def printable(text: str) -> str:
    """A model's text with its control characters spelt out, so that a terminal does not obey them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def table(cells: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def sectioned(content: Table) -> str:
    """Each heading has a line to itself."""
    cells = [content.header, *(row for _, rows in content.sections for row in rows)]
    header, *lines = table([list(map(printable, row)) for row in cells]).splitlines()
    shown, upcoming = [header], iter(lines)
    for heading, rows in content.sections:
        shown += [f"-- {heading}"] * bool(rows) + [next(upcoming) for _ in rows]
    return "\n".join([*shown, *map(printable, content.notes)])


def results_table(results: Mapping[str, Any]) -> str:
    """The scores in `results.json`: on the config's own data, and then on benchmarks."""
    rows = {name: row for name, row in results.items() if isinstance(row, dict) and "suites" in row}
    return "\n\n".join(
        filter(None, [_own_data(rows) if rows else "", _benchmarks(results) if measured(results) else ""])
    )


def _benchmarks(results: Mapping[str, Any]) -> str:
    cells = [["benchmark", "model", "items", "metric", "percent [95%]", "from the base", "tokens"]]
    for name in next(iter(measured(results).values())):
        for row, scores in measured(results).items():
            each, tokens = scores[name], scores[name]["tokens"]
            figures = [cell(each, each["headline"]), cell(each, "difference", "+"), f"{tokens:.0f}" if tokens else "-"]
            cells.append([each["benchmark"], _NAMES.get(row, row), str(each["items"]), each["headline"], *figures])
    return "\n".join([table(cells), "", *map(printable, notes(results))])


def _own_data(rows: Mapping[str, Any]) -> str:
    suites = list(next(iter(rows.values()))["suites"])

    def estimate(row: Mapping[str, Any], name: str) -> str:
        return "-" if row[name] is None else "{:.3f} [{:.3f}, {:.3f}]".format(row[name], *row[f"{name}_interval"])

    cells = [["", "items", "accuracy [95%]", "IoU [95%]", "tokens", *map(printable, suites)]]
    for name, row in rows.items():
        overall = [str(row["items"]), estimate(row, "accuracy"), estimate(row, "iou"), f"{row['tokens'] or 0:.0f}"]
        by_suite = (estimate(row["suites"][suite], "accuracy").split()[0] for suite in suites)
        cells.append([_NAMES.get(name, name), *overall, *by_suite])
    return "\n".join(
        [table(cells), *(note for name, row in rows.items() for note in _notes(_NAMES.get(name, name), row))]
    )


def _notes(name: str, row: Mapping[str, Any]) -> Iterator[str]:
    if row.get("unjudged"):
        yield f"{name}: the judge or the endpoint failed on {row['unjudged']} items, which the accuracy leaves out."
    if "planted" in row:
        rates = (f"a {kind.replace('_', ' ')} {each['rate']:.3f}" for kind, each in row["planted"].items())
        yield f"{name}: backtracks after {', '.join(rates)}."


def outline(tree: Sequence[Mapping[str, Any]]) -> str:
    """A vertex a line, indented by depth, with `x` beside what the search abandoned."""
    lines = []
    for vertex in tree[1:]:
        verdict = "   <- rejected by {validator}: {reason}".format(**vertex["rejection"]) if vertex["rejection"] else ""
        indent = (" " if vertex["kept"] else "x") + "  " * vertex["depth"]
        lines.append(printable(f"{indent}{vertex['role']}: {vertex['text']}{verdict}"))
    return "\n".join(lines)


def recovery(predictions: Iterable[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """The clearest search that backtracked to a right answer: well grounded, given up a wrong answer, and short."""

    def obscurity(line: Mapping[str, Any]) -> tuple[bool, bool, int]:
        answers = {vertex["text"] for vertex in line["tree"] if vertex["role"] == "answer"}
        return (line["iou"] or 0) < 0.8, len(answers) == 1, line["tokens"]

    found = (line for line in predictions if line["correct"] and line["backtracked"] and line["stop"] == "done")
    return min(found, key=obscurity, default=None)
