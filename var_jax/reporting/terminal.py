"""Results and search trees as plain text."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from var_jax.reporting.benchmark_tables import cell, measured, notes
from var_jax.reporting.score_tables import of_own_data, title_of
from var_jax.reporting.tables import Table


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
        shown += [f"-- {heading}"] * bool(heading and rows) + [next(upcoming) for _ in rows]
    return "\n".join([*shown, *map(printable, content.notes)])


def results_table(results: Mapping[str, Any]) -> str:
    """The scores in `results.json`: on the config's own data, and then on benchmarks."""
    parts = [sectioned(own)] if (own := of_own_data(results)) else []
    return "\n\n".join([*parts, _benchmarks(results)] if measured(results) else parts)


def _benchmarks(results: Mapping[str, Any]) -> str:
    cells = [["benchmark", "model", "items", "metric", "percent [95%]", "from the base", "tokens"]]
    for name in next(iter(measured(results).values())):
        for row, scores in measured(results).items():
            each, tokens = scores[name], scores[name]["tokens"]
            figures = [cell(each, each["headline"]), cell(each, "difference", "+"), f"{tokens:.0f}" if tokens else "-"]
            cells.append([each["benchmark"], title_of(row), str(each["items"]), each["headline"], *figures])
    return "\n".join([table(cells), "", *map(printable, notes(results))])


def outline(tree: Sequence[Mapping[str, Any]]) -> str:
    """A vertex a line, with `x` beside what the search abandoned. Only a fork is indented, so chains stay narrow."""
    children = collections.defaultdict(list)
    for vertex in tree[1:]:
        children[vertex["parent"]].append(vertex)

    def lines(parent: int, indent: str) -> Iterator[str]:
        for vertex in children[parent]:
            is_alone, is_last = len(children[parent]) == 1, vertex is children[parent][-1]
            stem, below = ("", "") if is_alone else ("└─ ", "   ") if is_last else ("├─ ", "│  ")
            rejection = vertex["rejection"] and "   <- rejected by {validator}: {reason}".format(**vertex["rejection"])
            yield printable(
                f"{' ' if vertex['kept'] else 'x'} {indent}{stem}{vertex['role']}: {vertex['text']}{rejection or ''}"
            )
            yield from lines(vertex["id"], indent + below)

    return "\n".join(lines(0, ""))


def recovery(predictions: Iterable[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """The clearest search that backtracked to a right answer: well grounded, given up a wrong answer, and short."""

    def obscurity(line: Mapping[str, Any]) -> tuple[bool, bool, int]:
        answers = {vertex["text"] for vertex in line["tree"] if vertex["role"] == "answer"}
        return (line["iou"] or 0) < 0.8, len(answers) == 1, line["tokens"]

    found = (line for line in predictions if line["correct"] and line["backtracked"] and line["stop"] == "done")
    return min(found, key=obscurity, default=None)
