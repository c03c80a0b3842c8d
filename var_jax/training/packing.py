"""Packs token trees into rows, and rows into micro-batches."""

import heapq
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from var_jax.errors import require
from var_jax.qwen.config import VisionConfig
from var_jax.qwen.inputs import SHORTEST_ROW, bucket, collate
from var_jax.qwen.model import Inputs
from var_jax.trajectory.tree import Span, Targets, chain, lay_out


class Batch(NamedTuple):
    """Every array starts with the axes (micro-batch, row). Micro-batches past the last target are padding."""

    inputs: Inputs
    parent: Any
    targets: Targets

    @property
    def tokens(self) -> int:
        """Without padding, which has neither a parent nor a child."""
        return int(((self.parent >= 0) | (self.inputs.end > np.arange(self.parent.shape[-1]) + 1)).sum())


def _spread(spans: Sequence[Span], room: int, multiple: int = 1) -> list[list[Span]]:
    """Evenly filled bins, as few as will do and a multiple of `multiple`. No span is longer than `room`."""
    longest_first = sorted(((len(span), span) for span in spans), key=lambda pair: -pair[0])
    count = math.ceil(sum(size for size, _ in longest_first) / room / multiple) * multiple
    while True:
        bins: list[list[Span]] = [[] for _ in range(count)]
        loads = [(0, index) for index in range(count)]
        for size, span in longest_first:
            load, index = loads[0]
            heapq.heapreplace(loads, (load + size, index))
            bins[index].append(span)
        if max(loads)[0] <= room:
            return bins
        count += multiple


def under(prompt: Sequence[Span], branches: Sequence[Span], row_tokens: int) -> list[Span]:
    """The branches under one copy of the prompt, or under as few copies as keep each tree within a row."""
    room = row_tokens - sum(map(len, prompt))
    # If a branch overflows anyway, sharing a long prompt saves more than short rows would.
    room = room if room >= max(map(len, branches)) else max(row_tokens, *map(len, branches))
    return [chain(prompt, some) for some in _spread(branches, room) if some]


def pack(trees: Sequence[Span], vision: VisionConfig, *, row_tokens: int, rows: int) -> Batch:
    """Micro-batches of `rows` rows. A tree longer than `row_tokens` lengthens the rows; nothing is ever cut."""
    longest = max(map(len, trees))
    room = row_tokens if longest <= row_tokens else bucket(longest, SHORTEST_ROW)
    bins = _spread(trees, room, rows)
    fullest = max(sum(map(len, spans)) for spans in bins)
    length = room if 2 * fullest > room else min(room, bucket(fullest, SHORTEST_ROW))
    # The update skips empty micro-batches, so rounding their number up costs no time and saves compilations.
    micro_batches = 1
    while micro_batches * rows < len(bins):
        micro_batches *= 4
    laid_out = [lay_out(spans, length) for spans in bins]
    laid_out += [lay_out([], length)] * (micro_batches * rows - len(bins))

    targets = Targets(*map(np.stack, zip(*(tree.targets for tree in laid_out), strict=True)))
    require(targets.weight.any(), "a batch has no token to learn from")
    batch = Batch(collate(laid_out, vision), np.stack([tree.parent for tree in laid_out]), targets)
    return jax.tree.map(lambda x: x.reshape(micro_batches, rows, *x.shape[1:]), batch)
