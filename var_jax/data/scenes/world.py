"""Coloured shapes on a jittered 4 x 4 grid."""

import dataclasses
import functools
import random
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from PIL import Image

from var_jax.trajectory.reply import Box

GRID, CELL_PIXELS = 4, 28
SIDE = GRID * CELL_PIXELS
COLOURS = {
    "red": (230, 40, 40),
    "green": (40, 200, 60),
    "blue": (50, 90, 240),
    "yellow": (240, 220, 40),
    "purple": (190, 60, 220),
    "white": (240, 240, 240),
}
SHAPES = ("circle", "square", "triangle", "cross", "ring", "diamond")
USUAL_COLOUR = dict(zip(SHAPES, COLOURS, strict=True))
LARGE = 22  # Pixels. How small a small thing is depends on the level.

Cell = tuple[int, int]  # Row and column.
CELLS = [(row, column) for row in range(GRID) for column in range(GRID)]


class Smallness(NamedTuple):
    sizes: tuple[int, ...]
    jitter: int  # How many pixels a small thing may be off the centre of its cell.


@dataclasses.dataclass(frozen=True)
class Thing:
    cell: Cell
    shape: str
    colour: str
    box: Box

    @property
    def small(self) -> bool:
        return self.box.x2 - self.box.x1 < LARGE

    def besides(self, word: str) -> str:
        """Its shape given its colour, and its colour given its shape."""
        return self.shape if word == self.colour else self.colour


@dataclasses.dataclass
class Scene:
    """A scene being filled. With probability `prior`, a shape takes its usual colour."""

    rng: random.Random
    prior: float
    smallness: Smallness
    things: list[Thing] = dataclasses.field(default_factory=list)

    def add(
        self, shapes: Sequence[str] = SHAPES, colours: Sequence[str] = (*COLOURS,), *, small: bool = False
    ) -> Thing:
        taken = {thing.cell for thing in self.things}
        cell, shape = self.rng.choice([cell for cell in CELLS if cell not in taken]), self.rng.choice(shapes)
        usual = USUAL_COLOUR[shape] in colours and self.rng.random() < self.prior
        colour = USUAL_COLOUR[shape] if usual else self.rng.choice(colours)
        sizes, jitter = self.smallness if small else ((LARGE,), 1)
        size = self.rng.choice(sizes) if len(sizes) > 1 else sizes[0]
        y, x = (index * CELL_PIXELS + (CELL_PIXELS - size) // 2 + self.rng.randint(-jitter, jitter) for index in cell)
        self.things.append(Thing(cell, shape, colour, Box(x, y, x + size, y + size)))
        return self.things[-1]

    def clutter(self, total: int, avoid: Collection[str] = (), *, small: bool = False) -> None:
        """Adds things up to `total`, of no shape or colour in `avoid`."""
        shapes, colours = ([word for word in words if word not in avoid] for words in (SHAPES, COLOURS))
        while len(self.things) < total:
            self.add(shapes, colours, small=small)

    def having(self, word: str) -> list[Thing]:
        """The things of a shape or colour, in reading order."""
        return sorted((thing for thing in self.things if word in (thing.shape, thing.colour)), key=lambda t: t.cell)

    def draw(self) -> Image.Image:
        pixels = np.full((SIDE, SIDE, 3), 20, np.uint8)
        for thing in self.things:
            x1, y1, x2, y2 = map(int, thing.box)
            pixels[y1:y2, x1:x2][_stencil(thing.shape, x2 - x1)] = COLOURS[thing.colour]
        return Image.fromarray(pixels)


@functools.cache
def _stencil(shape: str, size: int) -> Bool[np.ndarray, "size size"]:
    """Every shape touches all four sides of its box."""
    y, x = (np.indices((size, size)) + 0.5) * 2 / size - 1
    return {
        "circle": x**2 + y**2 <= 1,
        "square": np.ones((size, size), bool),
        "triangle": abs(x) <= (y + 1) / 2 + 1 / size,
        "cross": np.minimum(abs(x), abs(y)) <= 0.25,
        "ring": (x**2 + y**2 <= 1) & (x**2 + y**2 >= 0.36),
        "diamond": abs(x) + abs(y) <= 1 + 1 / size,
    }[shape]
