"""Each row's average over the benchmarks, and its paired differences from the base model."""

from collections.abc import Mapping
from typing import Any

from var_jax.evaluation.tally import Estimate, average, interval

BASE = "base"


def _stated(estimate: Estimate, name: str) -> dict[str, Any]:
    return {name: float(estimate[0]), f"{name}_interval": interval(estimate)}


def compared(results: Mapping[str, Any], replicates: Mapping[str, Mapping[str, Estimate]]) -> dict[str, Any]:
    """`replicates` are those of each row's headline on each benchmark that has a score. An average needs them all."""
    base, extended = replicates.get(BASE, {}), dict(results)
    for row, own in replicates.items():
        if not (benchmarks := results[row].get("benchmarks")):
            continue
        gains = {name: own[name] - base[name] for name in own if name in base and row != BASE}
        with_gains = {
            name: scores | (_stated(gains[name], "difference") if name in gains else {})
            for name, scores in benchmarks.items()
        }
        extended[row] = results[row] | {"benchmarks": with_gains}
        for name, parts in {"average": own, "average_difference": gains}.items():
            if len(parts) == len(benchmarks) > 1:
                extended[row] |= _stated(average(parts.values()), name)
    return extended
