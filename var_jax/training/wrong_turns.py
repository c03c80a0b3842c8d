"""Where a cold start's wrong branches come from: a moved box, another record's step, or the policy's own failure."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from var_jax.data.images import Frame
from var_jax.rewards.geometry import iou
from var_jax.trajectory.reply import Box, Evidence, Role, Vertex

MAX_WRONG_IOU = 0.2  # A corrupted box overlaps no true one by more.
_PLACEMENT_TRIES = 8


def _misplace(
    vertex: Vertex, truth: Sequence[Box], frames: Sequence[Frame], rng: np.random.Generator
) -> Evidence | None:
    """The vertex's evidence with one box moved to where no true box is."""
    box = vertex.boxes[rng.integers(len(vertex.boxes))]
    size = np.array([box.x2 - box.x1, box.y2 - box.y1])
    for _ in range(_PLACEMENT_TRIES):
        x, y = (rng.random(2) * (frames[box.image or 0].original - size)).tolist()
        moved = Box(x, y, x + size[0], y + size[1], box.image)
        if all(iou(moved, other) <= MAX_WRONG_IOU for other in truth):
            return tuple(moved if part is box else part for part in vertex.evidence)
    return None


def _borrow(own: Sequence[Vertex], other: Sequence[Vertex], rng: np.random.Generator) -> Evidence | None:
    """The words of a step from another record's trace, which does not follow here."""
    said = {vertex.content for vertex in own}
    steps = [v.evidence for v in other if v.role == Role.NODE and not v.boxes and v.content not in said]
    return steps[rng.integers(len(steps))] if steps else None


@dataclasses.dataclass(frozen=True)
class Corrupter:
    """Makes wrong twins for the vertices of one record's trace."""

    own: Sequence[Vertex]
    gold: Sequence[Box]
    frames: Sequence[Frame]
    another_trace: Callable[[], Sequence[Vertex]]
    rng: np.random.Generator

    def twin(self, vertex: Vertex) -> Vertex | None:
        """None if it has nothing to corrupt."""
        wrong = None
        if vertex.boxes:
            truth = [*self.gold, *(box for each in self.own for box in each.boxes)]
            wrong = _misplace(vertex, truth, self.frames, self.rng)
        elif vertex.role == Role.NODE:
            wrong = _borrow(self.own, self.another_trace(), self.rng)
        return dataclasses.replace(vertex, evidence=wrong) if wrong else None


def departure(failed: Sequence[Vertex], right: Sequence[Vertex]) -> list[Vertex]:
    """A failed path from where it leaves the right one, without its answer. Both start at the perception."""
    for shared, (ours, theirs) in enumerate(zip(failed[:-1], right, strict=False)):
        if (ours.role, ours.content) != (theirs.role, theirs.content):
            return list(failed[shared:-1])
    return []
