"""Boxes drawn on their images."""

import itertools
from collections.abc import Sequence

from PIL import Image, ImageDraw

from var_jax.trajectory.reply import Box

COLOURS = ("#ff2d55", "#00e5ff", "#ffe600", "#39ff14", "#ff8c00", "#d050ff")


def draw_boxes(image: Image.Image, boxes: Sequence[Box], which: int, scale: float = 1.0) -> None:
    """Those of image number `which`, in place. A model's box may be inside out."""
    own = (box for box in boxes if (box.image or 0) == which)
    for box, colour in zip(own, itertools.cycle(COLOURS)):
        x1, y1, x2, y2 = (corner * scale for corner in box)
        corners = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
        ImageDraw.Draw(image).rectangle(corners, outline=colour, width=max(2, max(image.size) // 300))


def with_boxes(images: Sequence[Image.Image], boxes: Sequence[Box]) -> Image.Image:
    """Side by side, each at its own size."""
    lefts = list(itertools.accumulate((image.width for image in images), initial=0))
    page = Image.new("RGB", (lefts[-1], max(image.height for image in images)), "white")
    for which, image in enumerate(images):
        draw_boxes(drawn := image.copy(), boxes, which)
        page.paste(drawn, (lefts[which], 0))
    return page
