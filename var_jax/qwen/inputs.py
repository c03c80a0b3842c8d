"""From laid-out token trees to the model's arrays, in a few bucketed shapes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import einops
import numpy as np
from jaxtyping import Int

from var_jax.qwen.config import VisionConfig
from var_jax.qwen.model import Inputs
from var_jax.qwen.vision import Windows
from var_jax.trajectory.tree import TokenTree

SHORTEST_ROW = 64


def bucket(size: int, smallest: int = 1) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16...: two shapes for each doubling, and under a third of padding."""
    size = max(size, smallest)
    step = 2 ** max(size.bit_length() - 2, 0)
    return math.ceil(size / step) * step


@functools.lru_cache(maxsize=1024)
def _window_slots(rows: int, columns: int, side: int) -> Int[np.ndarray, " cells"]:
    """Where each cell, in reading order, goes: window after window, each filled from its start."""
    row, column = np.indices((rows, columns)).reshape(2, -1)
    window = row // side * math.ceil(columns / side) + column // side
    window_width = np.minimum(side, columns - column // side * side)
    return window * side**2 + row % side * window_width + column % side


@functools.lru_cache(maxsize=1024)
def _patch_places(rows: int, columns: int, merge: int) -> Int[np.ndarray, "cells patches 2"]:
    places = np.indices((rows * merge, columns * merge))
    return einops.rearrange(places, "yx (r m) (c n) -> (r c) (m n) yx", m=merge, n=merge)


def _no_windows(shape: tuple[int, ...], config: VisionConfig) -> tuple[np.ndarray, np.ndarray]:
    """Pixels and places that are all padding, for this shape of patches."""
    return np.zeros((*shape, 3 * config.patch_size**2), np.uint8), np.full((*shape, 2), -1, np.int32)


def collate(trees: Sequence[TokenTree], config: VisionConfig) -> Inputs:
    """Stacks rows of equal length, with the images of each beside it."""
    fields: list[Any] = [np.stack([getattr(tree, name) for tree in trees]) for name in ("tokens", "positions", "end")]
    cell: Any = np.full_like(fields[0], -1)
    side, merge = config.window_cells, config.spatial_merge_size
    grids = [cells.shape[:2] for tree in trees for _, cells in tree.images]
    if not grids:
        return Inputs._make([*fields, cell, None])

    images = bucket(max(len(tree.images) for tree in trees))
    windows = bucket(max(math.ceil(rows / side) * math.ceil(columns / side) for rows, columns in grids))
    shape = (len(trees), images, windows * side**2, merge**2)
    pixels, places = _no_windows(shape, config)
    for row, tree in enumerate(trees):
        for image, (start, cells) in enumerate(tree.images):
            slots = _window_slots(*cells.shape[:2], side)
            patches = einops.rearrange(cells, "r c (m h) (n w) rgb -> (r c) (m n) (h w rgb)", m=merge, n=merge)
            pixels[row, image, slots], places[row, image, slots] = patches, _patch_places(*cells.shape[:2], merge)
            cell[row, start : start + len(slots)] = image * shape[2] + slots
    by_window = (x.reshape(len(trees), images, windows, -1, x.shape[-1]) for x in (pixels, places))
    return Inputs._make([*fields, cell, Windows._make(by_window)])


def grown(array: Any, leading: tuple[int, ...], fill: Any) -> Any:
    """Padded at the end of its first axes."""
    shape = (*leading, *array.shape[len(leading) :])
    return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)], constant_values=fill)


def widened(inputs: Inputs, shape: tuple[int, ...], images: int, windows: int, config: VisionConfig) -> Inputs:
    """The same inputs, padded to this shape of tokens, and to so many images a row and windows an image."""
    cells, cell, seen = config.window_cells**2, grown(inputs.cell, shape, -1), None
    if images:
        held = inputs.windows or _no_windows((0,) * len(shape) + (1, cells * config.spatial_merge_size**2), config)
        seen = Windows(*(grown(x, (*shape[:-1], images, windows), fill) for x, fill in zip(held, (0, -1), strict=True)))
        image, slot = np.divmod(cell, held[0].shape[-3] * cells)
        cell = np.where(cell < 0, cell, image * windows * cells + slot).astype(cell.dtype)
    end: Any = np.maximum(grown(inputs.end, shape, 0), np.arange(shape[-1], dtype=np.int32) + 1)
    return Inputs(grown(inputs.tokens, shape, 0), grown(inputs.positions, shape, 0), end, cell, seen)
