"""From rows of token trees to the model's arrays, in a few bucketed shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import DTypeLike

from var_jax.kernels import blocks
from var_jax.qwen.config import VisionConfig
from var_jax.qwen.model import Inputs
from var_jax.qwen.windows import cut, window_count, window_slots
from var_jax.trajectory.packing import SHORTEST_ROW, Row, bucket
from var_jax.trajectory.tree import TokenTree, has_pixels, lay_out


class Extent(NamedTuple):
    """What decides the arrays' shapes. A larger extent holds the same rows, so hosts can agree on their maximum."""

    tokens: int
    depth: int  # The longest path.
    images: int  # In a row, as pixels,
    windows: int  # each of so many windows.
    width: int  # Of the features, if images come as those.

    @classmethod
    def of(cls, rows: Sequence[Row], tokens: int, config: VisionConfig) -> "Extent":
        by_row = [[image for tree in row for image in tree.images] for row in rows]
        images = [image for row in by_row for image in row]
        return cls(
            tokens,
            max((tree.depth for row in rows for tree in row), default=0),
            max(sum(map(has_pixels, row)) for row in by_row),
            max((window_count(image, config) for image in images if has_pixels(image)), default=0),
            max((image.shape[-1] for image in images if not has_pixels(image)), default=0),
        )


def collate(
    rows: Sequence[Row], extent: Extent, config: VisionConfig, dtype: DTypeLike
) -> tuple[Inputs, list[TokenTree]]:
    """The model's inputs, and the laid-out rows that they came from."""
    trees = [lay_out(row, extent.tokens) for row in rows]
    tokens, positions, end = (np.stack([getattr(t, name) for t in trees]) for name in ("tokens", "positions", "end"))
    reach, ancestors = bucket(extent.depth, SHORTEST_ROW), None
    if blocks.is_worthwhile(extent.tokens, reach):
        ancestors = np.stack([blocks.ancestors(row, reach) for row in end])

    cell, side = np.full_like(tokens, -1), config.window_cells
    images: Any = np.zeros((*tokens.shape, extent.width), dtype) if extent.width else None
    for row, tree in enumerate(trees):
        for number, (start, image) in enumerate(tree.images):
            slots = window_slots(*image.shape[:2], side)
            cell[row, start : start + len(slots)] = number * extent.windows * side**2 + slots
            if extent.width:
                images[row, start : start + len(slots)] = image.reshape(len(slots), -1)
    if extent.images:
        by_row = [cut([image for _, image in t.images], bucket(extent.images), extent.windows, config) for t in trees]
        images = jax.tree.map(lambda *each: np.stack(each), *by_row)
    return Inputs._make([tokens, positions, end, ancestors, cell, images]), trees
