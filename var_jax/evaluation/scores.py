"""Accuracy and IoU, with 95% intervals."""

import collections
import math
import statistics
from collections.abc import Sequence
from typing import Any

Z = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(successes: float, trials: int) -> list[float]:
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    radius = Z * math.sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    return [max(centre - radius, 0.0), min(centre + radius, 1.0)]


def mean_interval(values: Sequence[float]) -> list[float]:
    """By the normal approximation, for values from 0 to 1."""
    radius = Z * statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 1.0
    return [max(statistics.fmean(values) - radius, 0.0), min(statistics.fmean(values) + radius, 1.0)]


def _summary(lines: Sequence[dict[str, Any]]) -> dict[str, Any]:
    judged = [line["correct"] for line in lines if line["correct"] is not None]
    spent = [line["tokens"] for line in lines if line.get("tokens") is not None]
    overlaps = [line["iou"] for line in lines if line["iou"] is not None]
    return {
        "items": len(lines),
        "unjudged": len(lines) - len(judged),
        "accuracy": statistics.fmean(judged) if judged else None,
        "accuracy_interval": wilson_interval(sum(judged), len(judged)) if judged else None,
        "iou": statistics.fmean(overlaps) if overlaps else None,
        "iou_interval": mean_interval(overlaps) if overlaps else None,
        "tokens": statistics.fmean(spent) if spent else None,
        "backtracked": statistics.fmean(line.get("backtracked", False) for line in lines),
        "stops": dict(collections.Counter(line["stop"] for line in lines if "stop" in line)),
    }


def summarise(lines: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Over all items, and over each value of the records' `suite` column."""
    suites = collections.defaultdict(list)
    for line in lines:
        if "category" in line["facts"]:
            suites[line["facts"]["category"]].append(line)
    return _summary(lines) | {"suites": {name: _summary(some) for name, some in suites.items()}}
