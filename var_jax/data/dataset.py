"""Records stored as a TFDS data set, in ArrayRecord files that need no TensorFlow."""

import collections
import contextlib
import hashlib
import json
import pathlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from var_jax.data.images import file_bytes
from var_jax.data.record import Query, Record
from var_jax.errors import UserError
from var_jax.trajectory.reply import Box

NAME = "var_jax_records"
SHARD_BYTES = 1 << 30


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
            "wrong_traces": tfds.features.Sequence(text()),
            "extras": text(),
        }
    )


def to_example(record: Record) -> dict[str, Any]:
    return {
        "images": [file_bytes(image) for image in record.query.images],
        "name": record.query.name,
        "question": record.query.question,
        "options": list(record.query.options),
        "answer": record.answer,
        "boxes": json.dumps(record.boxes and [box.to_list() for box in record.boxes]),
        "trace": record.trace or "",
        "wrong_traces": list(record.wrong_traces),
        "extras": json.dumps(record.extras),
    }


def write_splits(records: Iterable[tuple[str, Record]], folder: pathlib.Path) -> dict[str, str]:
    """Writes each record to its split as it comes. Returns a digest of each split, which leaves out the names."""
    schema, digests = features(), collections.defaultdict[str, Any](hashlib.sha256)
    lengths: dict[str, list[int]] = collections.defaultdict(list)
    written: collections.Counter[str] = collections.Counter()
    shards: dict[str, ArrayRecordWriter] = {}
    with contextlib.ExitStack() as stack:
        for split, record in records:
            if written[split] >= SHARD_BYTES * len(lengths[split]):
                if split in shards:
                    shards[split].close()
                file = folder / f"{NAME}-{split}.array_record-{len(lengths[split]):05d}"
                # TFDS's own writers would compress the images again, which is most of the work and saves nothing.
                shards[split] = ArrayRecordWriter(str(file), "group_size:1,uncompressed")
                stack.callback(shards[split].close)
                lengths[split].append(0)
            example = to_example(record)
            shards[split].write(serialised := schema.serialize_example(example))
            lengths[split][-1] += 1
            written[split] += len(serialised)
            images = [hashlib.sha256(image).hexdigest() for image in example["images"]]
            digests[split].update(json.dumps(example | {"name": "", "images": images}).encode())
    for file in list(folder.glob("*.array_record-*")):
        split = file.stem.removeprefix(f"{NAME}-")
        file.rename(f"{file}-of-{len(lengths[split]):05d}")
    splits = [tfds.core.SplitInfo(split, lengths[split], written[split]) for split in lengths]
    tfds.folder_dataset.write_metadata(data_dir=folder, features=schema, split_infos=splits, check_data=False)
    return {split: digest.hexdigest() for split, digest in digests.items()}


def read_split(folder: pathlib.Path, split: str) -> "StoredRecords":
    return StoredRecords(tfds.builder_from_directory(folder), split)


class StoredRecords:
    """One split, with random access."""

    def __init__(self, builder: tfds.core.DatasetBuilder, split: str):
        self._examples = builder.as_data_source(split)

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Record:
        try:
            example = self._examples[index]
        except RuntimeError as error:
            raise UserError(
                f"a file of the data set is missing or damaged; copy or prepare it again ({error})"
            ) from error
        options = tuple(option.decode() for option in example["options"])
        query = Query(example["question"].decode(), tuple(example["images"]), options, example["name"].decode())
        rows = json.loads(example["boxes"])
        boxes = None if rows is None else tuple(Box(*row) for row in rows)
        trace = example["trace"].decode() or None
        wrong = tuple(each.decode() for each in example["wrong_traces"])
        return Record(query, example["answer"].decode(), boxes, trace, json.loads(example["extras"]), wrong)
