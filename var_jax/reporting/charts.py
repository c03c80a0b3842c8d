"""Training curves, laid out for the report's SVG."""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Metrics = Sequence[Mapping[str, Any]]  # Lines of `metrics.jsonl`. Those of one step are averaged.
MAX_POINTS, MAX_LINES = 120, 10
COLOURS = ("#2f7ed8", "#f08a24", "#2aa35f", "#d6453d", "#9068be", "#9a6b53", "#dd6fb5", "#7f8894", "#b0b021", "#19b5c5")
STAGES = {"pretrain": "Pre-training", "cold_start": "Cold start", "grpo": "GRPO"}
_CURVES = ("reward", "reward/", "loss", "kl", "backtracks", "rejections", "reply_tokens", "validation/accuracy")


class Frame(NamedTuple):
    left: int
    right: int
    top: int
    bottom: int


FRAME = Frame(42, 286, 10, 128)


class Line(NamedTuple):
    name: str
    colour: str
    points: list[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _series(metrics: Metrics, stage: str, name: str) -> np.ndarray:
    """Steps and values. A long curve is the means of its stretches."""
    by_step = collections.defaultdict(list)
    for line in metrics:
        if line["stage"] == stage and line.get(name) is not None:
            by_step[line["step"]].append(line[name])
    points = np.array([(step, sum(values) / len(values)) for step, values in sorted(by_step.items())]).reshape(-1, 2)
    return np.array([part.mean(0) for part in np.array_split(points, MAX_POINTS) if len(part)])


def _ticks(low: float, high: float, least: float = 0.0) -> list[float]:
    """About four round numbers that span the range."""
    span = max(high - low, abs(high) / 100) or 1.0
    unit = 10 ** math.floor(math.log10(span / 4))
    step = max(next(size * unit for size in (1, 2, 5, 10) if size * unit >= span / 4), least)
    first = math.floor(low / step)
    return [count * step for count in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _chart(title: str, series: Mapping[str, np.ndarray], colours: Mapping[str, str]) -> Chart:
    steps, values = np.concatenate(list(series.values())).T
    across, up = _ticks(0, steps.max(), least=1), _ticks(values.min(), values.max())

    def place(step: float, value: float) -> tuple[float, float]:
        x = np.interp(step, (across[0], across[-1]), (FRAME.left, FRAME.right))
        return round(float(x), 1), round(float(np.interp(value, (up[0], up[-1]), (FRAME.bottom, FRAME.top))), 1)

    lines = [Line(name, colours[name], [place(*point) for point in points]) for name, points in series.items()]
    return Chart(
        title, lines, [(place(x, 0)[0], f"{x:,.0f}") for x in across], [(place(0, y)[1], f"{y:.4g}") for y in up]
    )


def charts(stages: Mapping[str, Mapping[str, Metrics]]) -> Iterator[Chart]:
    """For each stage, the metrics of each line by its name. A chart has the first `MAX_LINES` that have its metric."""
    names = dict.fromkeys(name for lines in stages.values() for name in lines)
    colours = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(names)}
    for stage, lines in stages.items():
        logged = dict.fromkeys(
            key for metrics in lines.values() for line in metrics if line["stage"] == stage for key in line
        )
        for metric in (
            key for curve in _CURVES for key in logged if key == curve or (curve[-1] == "/" and key.startswith(curve))
        ):
            series = {name: points for name, metrics in lines.items() if len(points := _series(metrics, stage, metric))}
            if shown := dict(list(series.items())[:MAX_LINES]):
                rest = f" ({len(shown)} of {len(series)} rows)" * (len(shown) < len(series))
                yield _chart(f"{STAGES[stage]}: {metric.replace('_', ' ')}{rest}", shown, colours)
