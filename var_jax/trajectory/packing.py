"""Packs trees into rows of equal length."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from var_jax.trajectory.tree import Span, chain

SHORTEST_ROW = 64
WORTH_A_COPY = 0.25  # Replies go into a gap only if they come to this share of the prompt that they must take along.
# Shorter rows mean another compilation, so they must save this share of the tokens, and so many.
WORTH_A_SHAPE, LEAST_SAVING = 0.1, 1024

Row = list[Span]


class Group(NamedTuple):
    """Replies, each a list of branches, under one prompt. They may go to several rows, each with a copy of it."""

    prompt: Sequence[Span]
    replies: Sequence[Sequence[Span]]

    @classmethod
    def of(cls, tree: Span) -> "Group":
        return cls((), [[tree]])


def bucket(size: int, smallest: int = 1, *, steps: int = 2) -> int:
    """The next of so many sizes for each doubling. With two: 1, 2, 3, 4, 6, 8, 12, 16..."""
    size = max(size, smallest)
    step = 2 ** max(size.bit_length() - steps.bit_length(), 0)
    return math.ceil(size / step) * step


def _size(spans: Sequence[Span]) -> int:
    return sum(map(len, spans))


def _longest_that_fit(sizes: dict[int, int], room: int) -> dict[int, int]:
    taken = {}
    for index, size in sizes.items():
        if size <= room:
            taken[index], room = size, room - size
    return taken


def fill(groups: Sequence[Group], length: int) -> list[Row]:
    """Best fit, longest first. A group that fits nowhere whole fills the widest gap. No reply is split."""
    rows: list[Row] = []
    gaps: list[int] = []
    measured = [(_size(group.prompt), list(map(_size, group.replies)), group) for group in groups]
    for prompt, sizes, group in sorted(measured, key=lambda each: -each[0] - sum(each[1])):
        left = dict(sorted(enumerate(sizes), key=lambda pair: -pair[1]))
        while left:
            whole = prompt + sum(left.values())
            gap = min((gap for gap in gaps if gap >= whole), default=max(gaps, default=0))
            if gap < whole and sum(_longest_that_fit(left, gap - prompt).values()) <= WORTH_A_COPY * prompt:
                rows.append([])
                gaps.append(gap := length)
            row, taken = gaps.index(gap), _longest_that_fit(left, gap - prompt)
            assert taken, "a reply and its prompt are longer than a row"
            branches = [branch for index in sorted(taken) for branch in group.replies[index]]
            rows[row] += [chain(group.prompt, branches)] if group.prompt else branches
            gaps[row] -= prompt + sum(left.pop(index) for index in taken)
    return rows


def row_room(prompt: int, reply: int, row_tokens: int) -> int:
    """The length of the rows that a prompt and its longest reply need. Nothing is ever cut."""
    if prompt + reply <= row_tokens:
        return row_tokens
    # The rows must grow anyway, and sharing a long prompt saves more than short rows would.
    return bucket(prompt + max(reply, row_tokens), SHORTEST_ROW, steps=4)


class Packed(NamedTuple):
    rows: list[Row]
    length: int
    rows_at_once: int  # It divides their number.
    distinct: int  # Tokens, with each prompt counted once.

    @property
    def size(self) -> int:
        return len(self.rows) * self.length


def pack(groups: Sequence[Group], *, row_tokens: int, rows_at_once: int = 1) -> Packed:
    """Rows of `row_tokens` or, if that saves enough, of 3/4, 1/2, 3/8... of it."""
    needs = [(_size(group.prompt), max(map(_size, group.replies))) for group in groups]
    room = max((row_room(*need, row_tokens) for need in needs), default=row_tokens)
    distinct = sum(_size(group.prompt) + sum(map(_size, group.replies)) for group in groups)
    least = max([SHORTEST_ROW, *map(sum, needs)])
    shorter = (room * quarters >> halvings for halvings in range(2, room.bit_length()) for quarters in (3, 2))

    def packed(length: int) -> Packed:
        rows = fill(groups, length) or [[]]
        return Packed(rows + [[] for _ in range(-len(rows) % rows_at_once)], length, rows_at_once, distinct)

    best = packed(room)
    for other in (packed(length + -length % 8) for length in shorter if length >= least):
        if best.size - other.size > max(WORTH_A_SHAPE * best.size, LEAST_SAVING):
            best = other
    return best
