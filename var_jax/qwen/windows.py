"""Cuts images into the vision tower's windows."""

import functools
import math
from collections.abc import Sequence

import einops
import numpy as np
from jaxtyping import Int

from var_jax.qwen.config import VisionConfig
from var_jax.qwen.vision import Windows
from var_jax.trajectory.packing import bucket
from var_jax.trajectory.tree import Cells


def window_count(image: Cells, config: VisionConfig) -> int:
    """Rounded up, so that images of all sizes compile only a few programs."""
    return bucket(math.prod(math.ceil(cells / config.window_cells) for cells in image.shape[:2]))


@functools.lru_cache(maxsize=1024)
def window_slots(rows: int, columns: int, side: int) -> Int[np.ndarray, " cells"]:
    """Where each cell, in reading order, goes: window after window, each filled from its start."""
    row, column = np.indices((rows, columns)).reshape(2, -1)
    window = row // side * math.ceil(columns / side) + column // side
    window_width = np.minimum(side, columns - column // side * side)
    return window * side**2 + row % side * window_width + column % side


@functools.lru_cache(maxsize=1024)
def _patch_places(rows: int, columns: int, merge: int) -> Int[np.ndarray, "cells patches 2"]:
    places = np.indices((rows * merge, columns * merge))
    return einops.rearrange(places, "yx (r m) (c n) -> (r c) (m n) yx", m=merge, n=merge)


def cut(images: Sequence[Cells], count: int, windows: int, config: VisionConfig) -> Windows:
    """Padded to `count` images of so many windows."""
    side, merge = config.window_cells, config.spatial_merge_size
    shape = (count, windows * side**2, merge**2)
    pixels, places = np.zeros((*shape, 3 * config.patch_size**2), np.uint8), np.full((*shape, 2), -1, np.int32)
    for index, cells in enumerate(images):
        slots = window_slots(*cells.shape[:2], side)
        patches = einops.rearrange(cells, "r c (m h) (n w) rgb -> (r c) (m n) (h w rgb)", m=merge, n=merge)
        pixels[index, slots], places[index, slots] = patches, _patch_places(*cells.shape[:2], merge)
    return Windows._make(x.reshape(count, windows, -1, x.shape[-1]) for x in (pixels, places))
