"""A box keeps its place from the file to the model's tokens and back."""

import itertools
import json
import random

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.data.test_images import STORED
from tests.helpers import noise, tagged_policy
from tests.sources import RULER, write
from var_jax.data.conventions import ORDERS, UNITS
from var_jax.data.images import open_image, to_model, to_original
from var_jax.data.prompts import Processor
from var_jax.data.readers.source import ReadSettings
from var_jax.data.traces import boxes_in
from var_jax.workflows.prepare import prepare
from var_jax.workflows.sources import open_prepared


def spelt(box, size, order, units):
    """As a source would write it. Thousandths and resized pixels are whole."""
    seen = [round(side / 28) * 28 for side in size]
    extent = {"pixels": size, "0-1": (1, 1), "0-1000": (1000, 1000), "resized": seen}[units]
    x1, y1, x2, y2 = (
        round(v * extent[i % 2] / size[i % 2], {"pixels": 2, "0-1": 4}.get(units)) for i, v in enumerate(box)
    )
    return [x1, y1, x2, y2] if order == "xyxy" else [x1, y1, round(x2 - x1, 4), round(y2 - y1, 4)]


def survive(pictures, folder):
    """Each picture, with its boxes, goes through every convention, and they through every orientation."""
    processor, turns = Processor.of(tagged_policy()), itertools.cycle([1, *STORED])
    for order, units in itertools.product(ORDERS, UNITS):
        rows, _ = [], next(turns)
        for index, ((picture, boxes), turn) in enumerate(zip(pictures, turns, strict=False)):
            (exif := Image.Exif())[ExifTags.Base.Orientation] = turn
            (picture.transpose(STORED[turn]) if turn > 1 else picture).save(
                folder / f"{index}.jpg", exif=exif, quality=98, subsampling=0
            )
            written = [spelt(box, picture.size, order, units) for box in boxes]
            trace = f"<visual_perception><box>{written[0]}</box></visual_perception><think></think><answer>a</answer>"
            rows.append({"images": [f"{index}.jpg"], "question": "Q", "answer": "a", "boxes": written, "trace": trace})
        reading = ReadSettings(source=str(write(folder / "a.jsonl", rows)), boxes=order, box_units=units)
        prepare(reading, folder / "out", RULER, overwrite=True)
        stored = open_prepared(folder / "out").records
        for index, (picture, boxes) in enumerate(pictures):
            record = stored[index]
            assert record.query.images == ((folder / f"{index}.jpg").read_bytes(),)
            assert np.abs(np.asarray(open_image(record.query.images[0]), int) - np.asarray(picture)).mean() < 4
            frames = processor.prompt(record.query).frames
            back = [
                list(to_original(to_model(box, frames), frames)) for box in (*record.boxes, *boxes_in(record.trace))
            ]
            np.testing.assert_allclose(back, [*boxes, boxes[0]], atol=1)


def test_random_boxes_come_back_within_a_pixel(tmp_path):
    rng, pictures = random.Random(0), []
    for index in range(8):
        size = rng.randint(100, 400), rng.randint(100, 400)
        corners = [
            [rng.uniform(0, side / 2 - 3) + side / 2 * (i > 1) + 3 * (i > 1) for i, side in enumerate(size * 2)]
            for _ in range(5)
        ]
        pictures.append((noise(4, 3, index).resize(size), corners))
    survive(pictures, tmp_path)


@pytest.mark.reference
def test_the_photographs_boxes_come_back_within_a_pixel(reference, tmp_path):
    coco, pictures = json.loads((reference / "photos/annotations.json").read_text()), []
    for image in coco["images"]:
        own = [each["bbox"] for each in coco["annotations"] if each["image_id"] == image["id"]]
        picture = Image.open(reference / "photos" / image["file_name"]).convert("RGB")
        pictures.append((picture, [[x, y, x + width, y + height] for x, y, width, height in own]))
    survive(pictures, tmp_path)
