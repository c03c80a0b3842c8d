"""Means of a benchmark's lines, each with its bootstrap replicates.

A metric is written once, as arithmetic on `Estimate`s, and that gives its value and its interval. Related items
(the passes of one question, the questions on one image) are resampled as one cluster. Two models on the same items get
the same resamples, so the difference of their estimates is a paired one.
"""

import collections
import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

RESAMPLES = 2000
Line = dict[str, Any]  # An item, the reply to it and its mark: one line of a predictions file.
Estimate = Float[np.ndarray, " replicates"]  # The first is from the items as they are. NaN where there is no item.


class Tally:
    def __init__(self, lines: Sequence[Line], name: str, resamples: int = RESAMPLES):
        self.lines = lines
        self._clusters = {key: index for index, key in enumerate(dict.fromkeys(map(self._cluster, lines)))}
        count, rng = len(self._clusters), np.random.default_rng(zlib.crc32(name.encode()))
        self._weights = np.ones((1 + resamples, count), np.uint8)
        for weights in self._weights[1:]:
            weights[:] = np.bincount(rng.integers(count, size=count), minlength=count)

    @staticmethod
    def _cluster(line: Line) -> Hashable:
        return line["facts"].get("cluster", line["name"])

    @property
    def clusters(self) -> int:
        return len(self._clusters)

    def over_groups(self, fact: str, value: Callable[[list[Line]], float | None], **facts: Any) -> Estimate:
        """The mean over groups of lines that share `fact`, among the lines with these `facts`.

        A group is left out if its value is None, or if the model or the judge failed on any of it.
        """
        groups = collections.defaultdict(list)
        for line in self.lines:
            if facts.items() <= line["facts"].items():
                groups[line["facts"].get(fact, line["name"])].append(line)
        sums = np.zeros((self.clusters, 2))
        for group in groups.values():
            if not any(line["failed"] for line in group) and (found := value(group)) is not None:
                sums[self._clusters[self._cluster(group[0])]] += found, 1
        totals = np.concatenate([some @ sums for some in np.array_split(self._weights, 16)])
        return ratio(totals[:, 0], totals[:, 1])

    def mean(self, value: Callable[[Line], float | None] = lambda line: line["correct"], **facts: Any) -> Estimate:
        return self.over_groups("", lambda group: value(group[0]), **facts)

    def all_right(self, fact: str) -> Estimate:
        return self.over_groups(fact, lambda group: all(line["correct"] for line in group))

    def values(self, fact: str) -> list[Any]:
        return list(dict.fromkeys(line["facts"].get(fact) for line in self.lines))


def ratio(above: Estimate, below: Estimate) -> Estimate:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0)


def average(parts: Iterable[Estimate]) -> Estimate:
    """Of the parts that have items."""
    stacked = np.stack(list(parts))
    return ratio(np.nansum(stacked, 0), np.isfinite(stacked).sum(0))


def interval(estimate: Estimate) -> list[float]:
    """95%, from the replicates' percentiles."""
    return np.nanpercentile(estimate, [2.5, 97.5]).tolist()
