"""Packs token trees into rows, and rows into micro-batches."""

import heapq
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from var_jax.qwen.config import VisionConfig
from var_jax.qwen.inputs import SHORTEST_ROW, bucket, collate, grown, widened
from var_jax.qwen.model import Inputs
from var_jax.trajectory.tree import CONTEXT, Span, Targets, chain, lay_out


class Extent(NamedTuple):
    """The sizes that vary from batch to batch. All hosts must agree on them."""

    micro_batches: int
    tokens: int
    images: int
    windows: int


class Batch(NamedTuple):
    """Every array starts with the axes (micro-batch, row)."""

    inputs: Inputs
    parent: Any
    targets: Targets

    @property
    def extent(self) -> Extent:
        images, windows = (0, 0) if self.inputs.windows is None else self.inputs.windows.pixels.shape[2:4]
        return Extent(len(self.parent), self.parent.shape[-1], images, windows)

    @property
    def weight(self) -> float:
        return float(self.targets.weight.sum(dtype=np.float64))

    @property
    def tokens(self) -> int:
        """Without padding, which has neither a parent nor a child."""
        return int(((self.parent >= 0) | (self.inputs.end > np.arange(self.parent.shape[-1]) + 1)).sum())


def _spread(parts: Sequence[Sequence[Span]], room: int, multiple: int = 1) -> list[list[Span]]:
    """Evenly filled bins, as few as will do and a multiple of `multiple`. No part is split, or longer than `room`."""
    longest_first = sorted(((sum(map(len, part)), part) for part in parts), key=lambda pair: -pair[0])
    count = max(math.ceil(sum(size for size, _ in longest_first) / room / multiple), 1) * multiple
    while True:
        bins: list[list[Span]] = [[] for _ in range(count)]
        loads = [(0, index) for index in range(count)]
        for size, part in longest_first:
            load, index = loads[0]
            heapq.heapreplace(loads, (load + size, index))
            bins[index] += part
        if max(loads)[0] <= room:
            return bins
        count += multiple


def reply_room(prompt: int, longest_reply: int, row_tokens: int) -> int:
    """The tokens of replies that go under one copy of a prompt."""
    # If a reply overflows the row anyway, sharing a long prompt saves more than short rows would.
    return row_tokens - prompt if prompt + longest_reply <= row_tokens else max(row_tokens, longest_reply)


def row_room(longest_tree: int, row_tokens: int) -> int:
    """A tree longer than `row_tokens` lengthens the rows; nothing is ever cut."""
    return row_tokens if longest_tree <= row_tokens else bucket(longest_tree, SHORTEST_ROW)


def under(prompt: Sequence[Span], replies: Sequence[Sequence[Span]], row_tokens: int) -> list[Span]:
    """Each reply's branches under one copy of the prompt, or under as few copies as keep each tree within a row."""
    room = reply_room(sum(map(len, prompt)), max(sum(map(len, reply)) for reply in replies), row_tokens)
    return [chain(prompt, branches) for branches in _spread(replies, room) if branches]


def pack(trees: Sequence[Span], vision: VisionConfig, *, row_tokens: int, rows: int) -> Batch:
    """Micro-batches of `rows` rows."""
    room = row_room(max(map(len, trees), default=0), row_tokens)
    bins = _spread([[tree] for tree in trees], room, rows)
    fullest = max(sum(map(len, spans)) for spans in bins)
    length = room if 2 * fullest > room else min(room, bucket(fullest, SHORTEST_ROW))
    laid_out = [lay_out(spans, length) for spans in bins]

    targets = Targets(*map(np.stack, zip(*(tree.targets for tree in laid_out), strict=True)))
    batch = Batch(collate(laid_out, vision), np.stack([tree.parent for tree in laid_out]), targets)
    return jax.tree.map(lambda x: x.reshape(len(bins) // rows, rows, *x.shape[1:]), batch)


def padded(batch: Batch, extent: Extent, vision: VisionConfig) -> Batch:
    """The same batch at a larger extent."""
    if batch.extent == extent:
        return batch
    shape = (extent.micro_batches, batch.parent.shape[1], extent.tokens)
    inputs = widened(batch.inputs, shape, extent.images, extent.windows, vision)
    targets = Targets(*(grown(column, shape, default) for column, default in zip(batch.targets, CONTEXT, strict=True)))
    return Batch(inputs, grown(batch.parent, shape, -1), targets)
