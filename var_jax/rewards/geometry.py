"""R_geo, the dual IoU of equation 3."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from var_jax.trajectory.reply import Box

DUPLICATE_IOU = 0.9
MAX_PREDICTED = 1000  # Later boxes are scored as misses, which bounds the time.
_NOWHERE = Box(0, 0, 0, 0)


def iou(a: Box, b: Box) -> float:
    """0 for a box that is inverted, has no area or is on another image."""
    width, height = min(a.x2, b.x2) - max(a.x1, b.x1), min(a.y2, b.y2) - max(a.y1, b.y1)
    if (a.image or 0) != (b.image or 0) or width <= 0 or height <= 0:
        return 0.0
    overlap = width * height
    return overlap and overlap / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - overlap)


def coverage(boxes: Sequence[Box], by: Sequence[Box]) -> float:
    """The mean over `boxes` of each one's best IoU in `by`: recall for gold boxes, precision for predicted ones."""
    return sum(max((iou(box, other) for other in by), default=0.0) for box in boxes) / len(boxes)


def _as_box(value: Any) -> Box:
    try:
        box = value if isinstance(value, Box) else Box(*map(float, value))  # type: ignore[arg-type]
        return box if all(math.fabs(corner) < 1e100 for corner in box) else _NOWHERE
    except (TypeError, ValueError, OverflowError):
        return _NOWHERE


def geometric(predicted: Iterable[Any], gold: Iterable[Any]) -> float:
    """The mean of box recall and precision, in [0, 1]. Boxes are `(x1, y1, x2, y2)`.

    A predicted box that overlaps an earlier one above IoU 0.9 is dropped, or repeats would pay. A malformed one is
    a miss. No prediction scores 0, unless there is no gold box either, which scores 1.
    """
    boxes, targets = map(_as_box, predicted), [_as_box(box) for box in gold]
    distinct: list[Box] = []
    for box in itertools.islice(boxes, MAX_PREDICTED):
        if all(iou(box, earlier) <= DUPLICATE_IOU for earlier in distinct):
            distinct.append(box)
    distinct += [_NOWHERE for _ in boxes]
    if not distinct or not targets:
        return float(not distinct and not targets)
    return (coverage(targets, distinct) + coverage(distinct, targets)) / 2
