"""Records stored as a TFDS data set, in ArrayRecord files that need no TensorFlow."""

import io
import json
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from var_jax.data.record import ImageSource, Query, Record
from var_jax.trajectory.reply import Box


def features() -> tfds.features.FeaturesDict:
    text = tfds.features.Text
    return tfds.features.FeaturesDict(
        {
            "images": tfds.features.Sequence(tfds.features.Scalar(np.bytes_)),  # Image files, as they are.
            "name": text(),
            "question": text(),
            "options": tfds.features.Sequence(text()),
            "answer": text(),
            "boxes": text(),  # JSON, in which "never annotated" differs from "none".
            "trace": text(),
            "extras": text(),
        }
    )


def _file_bytes(image: ImageSource) -> bytes:
    if isinstance(image, Image.Image):
        image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
        return buffer.getvalue()
    return image if isinstance(image, bytes) else tfds.core.Path(image).read_bytes()


def to_example(record: Record) -> dict[str, Any]:
    return {
        "images": [_file_bytes(image) for image in record.query.images],
        "name": record.query.name,
        "question": record.query.question,
        "options": list(record.query.options),
        "answer": record.answer,
        "boxes": json.dumps(record.boxes and [box.to_list() for box in record.boxes]),
        "trace": record.trace or "",
        "extras": json.dumps(record.extras),
    }


class StoredRecords:
    """One split, with random access."""

    def __init__(self, builder: tfds.core.DatasetBuilder, split: str):
        self._examples = builder.as_data_source(split)

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Record:
        example = self._examples[index]
        options = tuple(option.decode() for option in example["options"])
        query = Query(example["question"].decode(), tuple(example["images"]), options, example["name"].decode())
        rows = json.loads(example["boxes"])
        boxes = None if rows is None else tuple(Box(*row) for row in rows)
        trace = example["trace"].decode() or None
        return Record(query, example["answer"].decode(), boxes, trace, json.loads(example["extras"]))
