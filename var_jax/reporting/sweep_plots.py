"""A sweep's scores, row by row and against the tokens that they cost."""

import itertools
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from var_jax.evaluation.seeds import MEAN

Rows = Mapping[str, Mapping[str, Any]]  # By label.
INK, FAINT = "#1f5fa8", "#9aa4b1"


def _literal(text: str) -> str:
    """Matplotlib reads what stands between dollar signs as TeX."""
    return text.replace("$", r"\$")


def by_row(rows: Rows, columns: Mapping[str, str]) -> Figure:
    """A panel for each column, with a tick for each seed."""
    page = Figure(figsize=(2.5 + 2.4 * len(columns), 1.2 + 0.32 * min(len(rows), 100)), layout="constrained")
    panels = page.subplots(1, max(len(columns), 1), sharey=True, squeeze=False)[0]
    for axes, (column, title) in zip(panels, columns.items(), strict=False):
        for place, row in enumerate(rows.values()):
            if figure := row["scores"].get(column):
                axes.errorbar(100 * figure["mean"], place, xerr=100 * (figure["radius"] or 0), fmt="o", color=INK)
                axes.plot(
                    [100 * value for value in figure["values"]],
                    [place] * len(figure["values"]),
                    "|",
                    color=FAINT,
                    ms=11,
                )
        axes.set(title=_literal(title), xlim=(max(axes.get_xlim()[0], 0), min(axes.get_xlim()[1], 100)))
        axes.grid(alpha=0.25)
    panels[0].set_yticks(range(len(rows)), list(map(_literal, rows)))
    panels[0].invert_yaxis()
    page.supxlabel("percent: the mean, its 95% interval, and each seed", fontsize="medium")
    return page


def by_tokens(rows: Rows) -> Figure:
    """A line for each variant, through the points of its grid."""
    page = Figure(figsize=(8.5, 4.4), layout="constrained")
    axes, scored = page.subplots(), (row for row in rows.values() if row["scores"][MEAN])
    for variant, group in itertools.groupby(scored, key=lambda row: row["variant"]):
        own = list(group)
        points = [(row["tokens"]["mean"], 100 * row["scores"][MEAN]["mean"]) for row in own]
        (line,) = axes.plot(*zip(*points, strict=True), "o-", label=_literal(own[0]["title"] or variant or "config"))
        if len(points) == 1:  # A ring, which no other variant's dot can hide.
            line.set(marker="o", markersize=12, markerfacecolor="none", markeredgewidth=2, linestyle="none")
        for point, row in zip(points, own, strict=True):
            text = _literal(", ".join(map(str, row["point"].values())))
            axes.annotate(text, point, (4, -11), textcoords="offset points", color=line.get_color(), fontsize="small")
    axes.set(xlabel="decoded tokens an item", ylabel="mean accuracy (%)")
    axes.grid(alpha=0.25)
    if axes.lines:
        page.legend(loc="outside right upper", frameon=False)
    return page
