"""A page of thumbnails with their boxes drawn, on which a wrong box convention shows at once."""

import math
import pathlib
import random
import textwrap

from PIL import Image, ImageDraw, ImageFont

from var_jax.data.images import open_image
from var_jax.data.record import Record
from var_jax.data.traces import boxes_in
from var_jax.reporting.drawing import draw_boxes
from var_jax.trajectory.reply import Box

TILES, COLUMNS = 24, 6
SIDE, CAPTION, MARGIN = 288, 52, 6


def _boxes(record: Record) -> list[Box]:
    return list(record.boxes or boxes_in(record.trace or ""))


class ContactSheet:
    """Keeps a random few of the records that it is shown, those with boxes first."""

    def __init__(self) -> None:
        self._rng = random.Random(0)
        self._kept: list[tuple[tuple[bool, float], Record]] = []

    def consider(self, record: Record) -> None:
        if record.query.images:
            self._kept.append(((not _boxes(record), self._rng.random()), record))
            self._kept = sorted(self._kept, key=lambda each: each[0])[:TILES]

    def save(self, file: pathlib.Path) -> None:
        """Nothing is written if no record has an image."""
        if not self._kept:
            return
        width, height = SIDE + MARGIN, SIDE + CAPTION + MARGIN
        columns, rows = min(len(self._kept), COLUMNS), math.ceil(len(self._kept) / COLUMNS)
        sheet = Image.new("RGB", (columns * width + MARGIN, rows * height + MARGIN), "white")
        for index, (_, record) in enumerate(self._kept):
            sheet.paste(tile(record), (MARGIN + index % COLUMNS * width, MARGIN + index // COLUMNS * height))
        sheet.save(file, quality=90)


def tile(record: Record) -> Image.Image:
    """The image that the first box is on, at the top left, over the question and the answer."""
    boxes = _boxes(record)
    which = boxes[0].image or 0 if boxes else 0
    image = open_image(record.query.images[which])
    page, scale = Image.new("RGB", (SIDE, SIDE + CAPTION), "#f2f2f2"), SIDE / max(image.size)
    page.paste(small := image.resize([max(round(side * scale), 1) for side in image.size], reducing_gap=2))
    draw_boxes(page, boxes, which, scale)
    draw = ImageDraw.Draw(page)
    question = textwrap.wrap(record.query.question[:200], 46, max_lines=2, placeholder="...")
    answer = textwrap.wrap(f"> {record.answer[:200]}", 46, max_lines=1, placeholder="...")
    draw.multiline_text((3, small.height + 2), "\n".join(question + answer), "black", ImageFont.load_default(12))
    return page
