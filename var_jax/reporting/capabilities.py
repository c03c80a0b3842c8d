"""Figure 3: how models' capabilities go together. The paper does not say which benchmarks make up each, so we do."""

import itertools
import statistics
from collections.abc import Mapping
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

from var_jax.reporting.paper import TABLES

CAPABILITIES = {
    "Safety and hallucination": ("hallusionbench", "mllmguard", "mssbench", "safebench", "vlsbench"),
    "Visual understanding": ("mmbench", "mmmu", "seedbench", "vstar"),
    "Reasoning": ("rsbench",),
}


def capabilities(percents: Mapping[str, float]) -> dict[str, float]:
    """Those for which every benchmark has a score."""
    whole = {name: parts for name, parts in CAPABILITIES.items() if set(parts) <= set(percents)}
    return {name: statistics.fmean(percents[part] for part in parts) for name, parts in whole.items()}


def figure(rows: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A panel for each pair. Measured models are stars, and the paper's figures are rings."""
    table = TABLES["table1"]
    theirs = {name: capabilities(table.figures(name)) for name in table.rows}
    ours = {
        row: capabilities(
            {name: 100 * each[each["headline"]] for name, each in scores.items() if "no_score" not in each}
        )
        for row, scores in rows.items()
    }
    page = Figure(figsize=(14, 5.6), layout="constrained")
    for axes, (x, y) in zip(page.subplots(1, 3), itertools.combinations(CAPABILITIES, 2), strict=True):
        for index, (name, point) in enumerate(theirs.items()):
            colour = colormaps["tab20"](index * 2 % 20 + index // 10)
            axes.plot(point[x], point[y], "o", ms=9, mfc="none", mew=2, color=colour, label=f"paper: {name}")
        for index, (name, point) in enumerate(ours.items()):
            place = [[point[x]], [point[y]]] if {x, y} <= set(point) else [[], []]
            axes.plot(*place, "*", ms=17, mec="black", color=colormaps["Set1"](index % 9), label=f"measured: {name}")
        together = statistics.correlation(*([point[axis] for point in theirs.values()] for axis in (x, y)))
        axes.set(xlabel=f"{x} (%)", ylabel=f"{y} (%)", title=f"r = {together:.2f} over the paper's rows")
        axes.grid(alpha=0.3)
    page.legend(*page.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return page
