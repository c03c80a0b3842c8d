"""`prepare --source`: checks a user's data, and writes it as a TFDS data set."""

import collections
import dataclasses
import os
from collections.abc import Iterator

import tqdm

from var_jax import storage
from var_jax.data.prompts import Processor, Ruler
from var_jax.data.readers.source import Dropped, Reader, ReadSettings
from var_jax.data.splitting import TRAIN, VALIDATION, Splitter
from var_jax.errors import require
from var_jax.qwen.policy import Limits
from var_jax.rewards.grading import require_an_option
from var_jax.workflows import models, prepared
from var_jax.workflows.prepared import Placed, Summary

BOTH_SIDES = "images in both splits"


def ruler_for(model: str, limits: Limits) -> Ruler:
    """With no model, nothing is downloaded, and only a prompt that is far too long is noticed."""
    if not model:
        return Ruler(limits)
    with models.opened(model) as (_, contents, _):
        return Processor(contents.tokenizer, contents.config.vision, limits).ruler


def prepare(
    settings: ReadSettings,
    out: str | os.PathLike[str],
    ruler: Ruler,
    splitter: Splitter | None = None,
    *,
    overwrite: bool = False,
) -> Summary:
    prepared.require_writable(folder := storage.absolute(out), overwrite)  # Before any download.
    return write_source(
        Reader(settings, ruler, require_an_option), folder, splitter or Splitter(0), overwrite=overwrite
    )


def write_source(reader: Reader, out: storage.Path, splitter: Splitter, *, overwrite: bool, key: str = "") -> Summary:
    dropped, columns = list[Dropped](), collections.Counter[str]()

    def placed() -> Iterator[Placed]:
        splits = set()
        for record, images, digests, frames in tqdm.tqdm(reader, reader.settings.source, unit="record", disable=None):
            columns.update(record.extras.keys())
            if split := splitter(record, digests):
                splits.add(split)
                yield split, dataclasses.replace(record, query=dataclasses.replace(record.query, images=images)), frames
            else:
                dropped.append(Dropped(record.query.name, BOTH_SIDES, "it would leak validation data into training"))
        for split in {TRAIN, VALIDATION} - splits if splitter.is_wanted else ():
            require(False, f"no record fell into the {split} split; change the share, or the column to split by")
        dropped.extend(reader.dropped)

    def facts() -> Summary:
        read = {"files": list(reader.files.tables), "left_out": reader.files.left_out, "formats": reader.formats}
        return read | {"columns": [name for name, _ in columns.most_common(20)], "key": key}

    return prepared.write(placed(), out, overwrite=overwrite, dropped=dropped, facts=facts)
