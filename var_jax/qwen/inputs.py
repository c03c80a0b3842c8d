"""From rows of token trees to the model's arrays, in a few bucketed shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import DTypeLike

from var_jax.kernels import blocks
from var_jax.qwen.config import VisionConfig
from var_jax.qwen.model import Inputs
from var_jax.qwen.windows import cell_slots, cut, window_count
from var_jax.trajectory.packing import SHORTEST_ROW, Row, bucket
from var_jax.trajectory.tree import TokenTree, has_pixels, lay_out


class Extent(NamedTuple):
    """What decides the arrays' shapes. A larger extent holds the same rows, so hosts can agree on their maximum."""

    tokens: int
    depth: int  # The longest path.
    width: int = 0  # Of the features, if images come as those.
    images: int = 0  # In a row, as pixels,
    windows: int = 0  # which have so many windows together,
    largest: int = 0  # and one alone.

    @classmethod
    def of(cls, rows: Sequence[Row], tokens: int, config: VisionConfig) -> "Extent":
        by_row = [[image for tree in row for image in tree.images] for row in rows]
        windows = [[window_count(image, config) for image in row if has_pixels(image)] for row in by_row]
        return cls(
            tokens,
            max((tree.depth for row in rows for tree in row), default=0),
            max((image.shape[-1] for row in by_row for image in row if not has_pixels(image)), default=0),
            max(map(len, windows)),
            max(map(sum, windows)),
            max(max(row, default=0) for row in windows),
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

    cell, by_row = np.full_like(tokens, -1), [[image for _, image in tree.images] for tree in trees]
    images: Any = np.zeros((*tokens.shape, extent.width), dtype) if extent.width else None
    for row, tree in enumerate(trees):
        for (start, image), slots in zip(tree.images, cell_slots(by_row[row], config), strict=True):
            cell[row, start : start + len(slots)] = slots
            if extent.width:
                images[row, start : start + len(slots)] = image.reshape(len(slots), -1)
    if extent.images:
        count, largest = bucket(extent.images, steps=1), bucket(extent.largest)
        images = cut(by_row, config, windows=bucket(extent.windows), images=count, largest=largest)
    return Inputs._make([tokens, positions, end, ancestors, cell, images]), trees
