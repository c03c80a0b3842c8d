"""Coloured shapes on a jittered 4 x 4 grid."""

import dataclasses
import functools
import random
from collections.abc import Sequence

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
SHAPES = ("circle", "square", "triangle", "cross")
USUAL_COLOUR = dict(zip(SHAPES, COLOURS, strict=False))
DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
SMALL, LARGE = 12, 22

Cell = tuple[int, int]  # Row and column.
CELLS = [(row, column) for row in range(GRID) for column in range(GRID)]

# A dim wash that reddens downwards and turns blue to the right.
_BACKGROUND = (np.indices((SIDE, SIDE))[[0, 0, 1]].transpose(1, 2, 0) * (0.6, 0, 0.6) + 10).astype(np.uint8)


def neighbour(cell: Cell, direction: str) -> Cell:
    down, right = DIRECTIONS[direction]
    return cell[0] + down, cell[1] + right


@dataclasses.dataclass(frozen=True)
class Thing:
    cell: Cell
    shape: str
    colour: str
    box: Box

    @property
    def small(self) -> bool:
        return self.box.x2 - self.box.x1 == SMALL


@dataclasses.dataclass
class Scene:
    """A scene being filled. With probability `prior`, a shape takes its usual colour."""

    rng: random.Random
    prior: float
    things: dict[Cell, Thing] = dataclasses.field(default_factory=dict)
    kept_empty: set[Cell] = dataclasses.field(default_factory=set)

    @property
    def free(self) -> list[Cell]:
        return [cell for cell in CELLS if cell not in self.things and cell not in self.kept_empty]

    def add(
        self, shapes: Sequence[str], cell: Cell | None = None, *, size: int = LARGE, colours: Sequence[str] = ()
    ) -> Thing:
        cell, shape = cell or self.rng.choice(self.free), self.rng.choice(shapes)
        usual = not colours and self.rng.random() < self.prior
        colour = USUAL_COLOUR[shape] if usual else self.rng.choice(colours or list(COLOURS))
        y, x = (index * CELL_PIXELS + (CELL_PIXELS - size) // 2 + self.rng.randint(-2, 2) for index in cell)
        self.things[cell] = Thing(cell, shape, colour, Box(x, y, x + size, y + size))
        return self.things[cell]

    def clutter(self, total: int, shapes: Sequence[str], size: int = LARGE) -> None:
        while len(self.things) < total and self.free:
            self.add(shapes, size=size)

    def draw(self) -> Image.Image:
        pixels = _BACKGROUND.copy()
        for thing in self.things.values():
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
    }[shape]
