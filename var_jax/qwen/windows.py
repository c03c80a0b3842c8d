"""Cuts images into the vision tower's windows."""

import functools
import itertools
import math
from collections.abc import Sequence

import einops
import numpy as np
from jaxtyping import Int

from var_jax.qwen.config import VisionConfig
from var_jax.qwen.vision import Windows
from var_jax.trajectory.tree import Cells


def window_count(image: Cells, config: VisionConfig) -> int:
    return math.prod(math.ceil(cells / config.window_cells) for cells in image.shape[:2])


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


def cell_slots(images: Sequence[Cells], config: VisionConfig) -> list[Int[np.ndarray, " cells"]]:
    """For each image of a row, where its cells lie among the row's. One image's windows follow another's."""
    side = config.window_cells
    firsts = itertools.accumulate((window_count(image, config) * side**2 for image in images), initial=0)
    return [first + _window_slots(*image.shape[:2], side) for image, first in zip(images, firsts, strict=False)]


def cut(rows: Sequence[Sequence[Cells]], config: VisionConfig, *, windows: int, images: int, largest: int) -> Windows:
    """Rows of so many `windows`, with room for so many `images` of up to `largest` windows each."""
    side, merge = config.window_cells, config.spatial_merge_size
    shape = (len(rows), windows * side**2, merge**2)
    pixels, places = np.zeros((*shape, 3 * config.patch_size**2), np.uint8), np.full((*shape, 2), -1, np.int32)
    patch_numbers = np.arange(shape[1] * merge**2).reshape(shape[1:])
    members = np.full((len(rows), images, largest * side**2 * merge**2), patch_numbers.size, np.int32)
    for row, held in enumerate(rows):
        for image, (cells, slots) in enumerate(zip(held, cell_slots(held, config), strict=True)):
            patches = einops.rearrange(cells, "r c (m h) (n w) rgb -> (r c) (m n) (h w rgb)", m=merge, n=merge)
            pixels[row, slots], places[row, slots] = patches, _patch_places(*cells.shape[:2], merge)
            members[row, image, : len(slots) * merge**2] = patch_numbers[slots].ravel()
    by_window = (x.reshape(len(rows), windows, -1, x.shape[-1]) for x in (pixels, places))
    return Windows._make([*by_window, members if config.fullatt_block_indexes else None])
