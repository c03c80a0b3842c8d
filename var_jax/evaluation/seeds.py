"""One row of a sweep: its scores' means over the seeds, with 95% intervals from Student's t."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from scipy import special

Results = Mapping[str, Any]  # Of one evaluation.
MEAN = "mean"


def figures_of(results: Results) -> dict[str, dict[str, float | None]]:
    """The mean weighs the config's own data and each benchmark alike, and needs a score for them all."""
    benchmarks = results.get("benchmarks", {})
    parts = [results] * ("suites" in results) + list(benchmarks.values())
    headlines, spent = [part[part.get("headline", "accuracy")] for part in parts], [part["tokens"] for part in parts]
    columns = {f"suite:{name}": suite["accuracy"] for name, suite in results.get("suites", {}).items()}
    columns |= {"data": results["accuracy"]} if "suites" in results and benchmarks else {}
    columns |= {name: scores[scores["headline"]] for name, scores in benchmarks.items()}
    return {
        "scores": columns | {MEAN: None if None in headlines else statistics.fmean(headlines)},
        "others": {
            "iou": results.get("iou"),
            "tokens": statistics.fmean(spent),
            "backtracked": results.get("backtracked"),
        },
    }


def stated(values: Sequence[float | None]) -> dict[str, Any] | None:
    """None if any seed lacks the figure. One seed gives no interval."""
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None
    mean, count = statistics.fmean(known), len(known)
    radius = float(special.stdtrit(count - 1, 0.975)) * statistics.stdev(known) / count**0.5 if count > 1 else None
    return {"values": known, "mean": mean, "radius": radius}


def over_seeds(runs: Mapping[int, Results], reference: Mapping[int, Results] | None) -> dict[str, Any]:
    """Both are by seed. Differences are paired, over the seeds that both have: these share a base and a cold start."""
    own = {seed: figures_of(results) for seed, results in runs.items()}
    theirs = {seed: figures_of(results)["scores"] for seed, results in (reference or {}).items() if seed in own}
    first = next(iter(own.values()))

    def gap(name: str, seed: int) -> float | None:
        ours, other = own[seed]["scores"][name], theirs[seed].get(name)
        return None if ours is None or other is None else ours - other

    return {
        "seeds": list(runs),
        "unjudged": sum(
            part.get("unjudged", 0) for each in runs.values() for part in (each, *each.get("benchmarks", {}).values())
        ),
        "scores": {name: stated([each["scores"][name] for each in own.values()]) for name in first["scores"]},
        "differences": {name: stated([gap(name, seed) for seed in theirs]) for name in first["scores"]},
        **{name: stated([each["others"][name] for each in own.values()]) for name in first["others"]},
    }
