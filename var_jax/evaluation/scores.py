"""Accuracy and IoU, with 95% intervals."""

import collections
import math
import statistics
from collections.abc import Sequence
from typing import Any

from var_jax.data.record import Record
from var_jax.rewards.scoring import grounding
from var_jax.trajectory.reply import Reply

Z = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(successes: float, trials: int) -> list[float]:
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    radius = Z * math.sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    return [max(centre - radius, 0.0), min(centre + radius, 1.0)]


def mean_interval(values: Sequence[float]) -> list[float]:
    """By the normal approximation, for values from 0 to 1."""
    radius = Z * statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 1.0
    return [max(statistics.fmean(values) - radius, 0.0), min(statistics.fmean(values) + radius, 1.0)]


def grade(record: Record, reply: Reply, correct: bool | None) -> dict[str, Any]:
    """One line of a predictions file. IoU is R_geo, where there is a gold box: silence earns none."""
    return {
        "name": record.query.name,
        "question": record.query.question,
        "gold": record.answer,
        "suite": record.extras.get("suite"),
        "correct": correct,  # None: the judge failed.
        "iou": grounding(record, reply) if record.boxes else None,
        "tokens": reply.tokens_spent,
        "backtracked": bool(reply.backtracks or reply.rejections),
        **reply.to_json(),
    }


def _summary(lines: Sequence[dict[str, Any]]) -> dict[str, Any]:
    judged = [line["correct"] for line in lines if line["correct"] is not None]
    overlaps = [line["iou"] for line in lines if line["iou"] is not None]
    return {
        "items": len(lines),
        "unjudged": len(lines) - len(judged),
        "accuracy": statistics.fmean(judged) if judged else None,
        "accuracy_interval": wilson_interval(sum(judged), len(judged)) if judged else None,
        "iou": statistics.fmean(overlaps) if overlaps else None,
        "iou_interval": mean_interval(overlaps) if overlaps else None,
        "tokens": statistics.fmean(line["tokens"] for line in lines),
        "backtracked": statistics.fmean(line["backtracked"] for line in lines),
        "stops": dict(collections.Counter(line["stop"] for line in lines)),
    }


def summarise(lines: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Over all items, and over each value of the records' `suite` column."""
    suites = collections.defaultdict(list)
    for line in lines:
        if line["suite"] is not None:
            suites[str(line["suite"])].append(line)
    return _summary(lines) | {"suites": {name: _summary(some) for name, some in suites.items()}}
