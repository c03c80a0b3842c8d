"""Opens the data that a run names: the scenes, a prepared data set, or raw data, which is checked on the way."""

import dataclasses
import functools
import hashlib
import pathlib
import re
from typing import NamedTuple

import jax

from var_jax import storage
from var_jax.data.images import stored_size
from var_jax.data.prompts import Ruler
from var_jax.data.readers import files
from var_jax.data.readers.source import Reader, ReadSettings
from var_jax.data.record import Record, Records, each
from var_jax.data.splitting import TRAIN
from var_jax.errors import UserError, located, require
from var_jax.storage import Path
from var_jax.workflows import prepared
from var_jax.workflows.settings import SCENES

_SPLIT = re.compile(r"(?P<folder>.+?)(?::(?P<split>(?P<name>\w+)(?:\[[-\d%:]*\])?))?")


class Source(NamedTuple):
    records: Records
    digest: str  # Changes with any byte of the records or of their images.


def _is_scenes(source: str) -> bool:
    return source.startswith(f"{SCENES}/") and ":" in source


def _prepared(source: str) -> tuple[Path, str, str] | None:
    """The folder, the split's name, and the split with any slice, if `source` is `DIR[:SPLIT]`."""
    parts = _SPLIT.fullmatch(source)
    if parts and not source.startswith(files.HUB) and prepared.is_prepared(folder := storage.absolute(parts["folder"])):
        return folder, parts["name"] or TRAIN, parts["split"] or TRAIN
    return None


def identity(source: str) -> str:
    """The same for two ways of naming the same data."""
    if found := _prepared(source):
        return f"{found[0]}:{found[2]}"
    return source if source.startswith(files.HUB) else str(storage.absolute(source))


def slice_of(source: str) -> str:
    """As in `[:1000]`. A prepared data set's digest is that of the whole split."""
    return source[source.rindex("[") :] if source.endswith("]") and _prepared(source) else ""


def require_exists(source: str) -> None:
    """A quick check, worth making before a model is downloaded."""
    if not (_is_scenes(source) or _prepared(source)):
        files.find(source)


@functools.cache
def _local(folder: Path) -> pathlib.Path:
    return storage.until_exit().enter_context(storage.fetched(folder))


def open_source(source: str, ruler: Ruler, workdir: Path | None) -> Source:
    """Every record fits the `ruler`. The scenes are kept in a workdir that is this host's alone."""
    if _is_scenes(source):
        from var_jax.data.scenes.builder import load_scenes  # TFDS is slow to import.

        level, _, split = source.removeprefix(f"{SCENES}/").partition(":")
        is_own = workdir and not storage.is_remote(workdir) and jax.process_count() == 1
        return Source(
            load_scenes(level, split, pathlib.Path(str(workdir if is_own else storage.scratch()), "data")), source
        )
    if found := _prepared(source):
        opened = open_prepared(*found)
        for record in each(opened.records):  # It may have been prepared under other limits, or with no tokenizer.
            with located(record.query.name):
                ruler.frames(record.query, list(map(stored_size, record.query.images)))
        return opened
    return _raw(source, ruler)


def open_prepared(folder: Path, name: str = TRAIN, split: str = TRAIN) -> Source:
    from var_jax.data.dataset import read_split

    digests = prepared.read_summary(folder)["digests"]
    require(name in digests, f"{folder} has no split '{name}'; it has {', '.join(digests)}")
    try:
        return Source(read_split(_local(folder), split), digests[name])
    except (ValueError, AssertionError) as error:
        raise UserError(f"cannot open '{split}' of {folder}; write a slice as train[:1000]") from error


def _raw(source: str, ruler: Ruler) -> Source:
    """Records are held with their images' paths, so nothing is copied but images that lie inside a table."""
    reader, records, images = Reader(ReadSettings(source=source), ruler), list[Record](), dict[object, bytes]()

    for record, _, digests, _ in reader:
        paths = tuple(map(storage.spooled, record.query.images))
        images |= zip(paths, digests, strict=True)
        records.append(dataclasses.replace(record, query=dataclasses.replace(record.query, images=paths)))
    tables = map(storage.file_digest, reader.files.tables.values())
    return Source(records, hashlib.sha256(b"".join([*tables, *images.values()])).hexdigest())
