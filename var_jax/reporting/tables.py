"""A table as Markdown, LaTeX or CSV. Names that come from users stay text in each."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from var_jax import storage
from var_jax.storage import Path

Section = tuple[str, list[list[str]]]  # A heading and its rows. One with no rows is left out.
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}
_LATEX |= {"±": r"$\pm$"}


class Table(NamedTuple):
    header: Sequence[str]
    sections: Sequence[Section]
    notes: Sequence[str]


def markdown(table: Table) -> str:
    def text(plain: str) -> str:
        return re.sub(r"([\\`*|<>]|\](?=\())", r"\\\1", " ".join(plain.split()))

    width = len(table.header)
    cells = [list(map(text, table.header)), ["---"] * width]
    for heading, rows in table.sections:
        cells += [[f"**{heading}**", *[""] * (width - 1)]] * bool(rows) + [list(map(text, row)) for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([*lines, "", *(f"- {text(note)}" for note in table.notes), ""])


def latex(table: Table) -> str:
    """It needs the package booktabs."""

    def text(plain: str) -> str:
        return re.sub(r"[\\~^<>±&%$#_{}]", lambda mark: _LATEX.get(mark[0], f"\\{mark[0]}"), " ".join(plain.split()))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    width = len(table.header)
    lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", r"\toprule", line(table.header)]
    for heading, rows in table.sections:
        lines += [r"\midrule", rf"\multicolumn{{{width}}}{{l}}{{\emph{{{text(heading)}}}}} \\"] * bool(rows)
        lines += map(line, rows)
    below = (rf"\par {text(note)}" for note in table.notes)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"{\footnotesize", *below, "}", ""])


def as_csv(fields: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    """Short lines are padded."""
    writer = csv.writer(out := io.StringIO())
    for cells in (fields, *lines):
        # A spreadsheet would run a name that starts like a formula.
        safe = [f"'{each}" if isinstance(each, str) and each.startswith(tuple("=+-@")) else each for each in cells]
        writer.writerow(safe + [None] * (len(fields) - len(safe)))
    return out.getvalue()


def write(table: Table, others: Mapping[str, str], folder: Path, name: str) -> None:
    """`others` are more files' contents, by suffix."""
    for suffix, content in {"md": markdown(table), "tex": latex(table), **others}.items():
        with storage.atomically(folder / f"{name}.{suffix}") as draft:
            draft.write_text(content, encoding="utf-8")
