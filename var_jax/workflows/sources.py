"""Opens the data that a run names."""

import concurrent.futures
import functools
import hashlib
import pathlib
import tempfile
from typing import Any

import jax

from var_jax import storage
from var_jax.data.jsonl import read_records
from var_jax.data.prompts import Processor
from var_jax.data.record import Records, each
from var_jax.errors import located, require
from var_jax.rewards.answers import MAX_CLOSED_WORDS, closed_form
from var_jax.storage import Path
from var_jax.workflows.settings import SCENES


def _is_scenes(source: str) -> bool:
    return source.startswith(f"{SCENES}/") and ":" in source


def require_exists(source: str) -> None:
    """A quick check, worth making before a model is downloaded."""
    require(_is_scenes(source) or storage.absolute(source).is_file(), f"cannot read {source}: there is no such file")


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def open_records(source: str, processor: Processor, workdir: Path | None) -> Records:
    """`source` is a JSON Lines file, or `scenes/LEVEL:SPLIT`, which is kept in a workdir that is this host's alone."""
    if not _is_scenes(source):
        return read_records(Path(source).expanduser(), processor)
    from var_jax.data.scenes.builder import load_scenes  # TFDS is slow to import.

    level, _, split = source.removeprefix(f"{SCENES}/").partition(":")
    is_own = workdir and not storage.is_remote(workdir) and jax.process_count() == 1
    return load_scenes(level, split, pathlib.Path(str(workdir) if is_own else _scratch().name, "data"))


def digest(source: str, records: Records) -> str:
    """Changes with any byte of the file or of its images. The scenes follow from their name."""
    if _is_scenes(source):
        return source

    def of_file(path: Any) -> bytes:
        stream: Any = Path(path).expanduser().open("rb")
        with stream:
            return hashlib.file_digest(stream, "sha256").digest()

    paths = dict.fromkeys([source, *(image for record in each(records) for image in record.query.images)])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return hashlib.sha256(b"".join(pool.map(of_file, paths))).hexdigest()


def require_gradable(records: Records) -> None:
    """Refuses gold that exact matching would score 0 whatever the reply."""
    for record in each(records):
        with located(record.query.name):
            cause = "is none of the options" if record.query.options else f"has over {MAX_CLOSED_WORDS} words"
            require(
                closed_form(record.answer, record.query.options),
                f"the answer {record.answer[:80]!r} {cause}, so exact matching cannot grade it",
            )
