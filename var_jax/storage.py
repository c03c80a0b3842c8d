"""Files on a disk or under `gs://`."""

import atexit
import contextlib
import functools
import hashlib
import os
import pathlib
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import fsspec
from etils.epath import Path

from var_jax.errors import require

# Other hosts and Orbax write to a bucket too, so a remembered listing would be wrong.
fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False

__all__ = [
    "Path",
    "absolute",
    "atomically",
    "fetched",
    "file_digest",
    "is_remote",
    "scratch",
    "spooled",
    "until_exit",
    "upload",
]

LAST_FILE = "config.json"  # A bucket cannot rename a folder, so there a folder is whole once it holds this.


def is_remote(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).startswith("gs://")


def absolute(path: str | os.PathLike[str]) -> Path:
    require(is_remote(path) or "://" not in str(path), f"{path} is neither a local path nor under gs://")
    return Path(path if is_remote(path) else pathlib.Path(path).expanduser().resolve())


def file_digest(file: Path) -> bytes:
    stream: Any = file.open("rb")
    with stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _files(local: pathlib.Path) -> list[pathlib.Path]:
    found = [file for file in (local, *local.rglob("*")) if file.is_file()]
    return sorted(found, key=lambda file: file.name == LAST_FILE)


def upload(local: pathlib.Path, path: Path) -> None:
    """Copies a file, or all under a folder, to a bucket."""
    for file in _files(local):
        fsspec.filesystem("gcs").put_file(str(file), str(path.joinpath(*file.relative_to(local).parts)))


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[pathlib.Path]:
    """A local place to write a file or folder, which appears at `path` only once it is whole."""
    if is_remote(path):
        with tempfile.TemporaryDirectory() as passing:
            yield (draft := pathlib.Path(passing, path.name))
            upload(draft, path)
        return
    draft = pathlib.Path(f"{path}.partial")
    draft.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        yield draft
        for file in _files(draft):  # Or a host that loses power could keep the name and not the bytes.
            with file.open("rb") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def fetched(folder: Path) -> Iterator[pathlib.Path]:
    """The folder itself or, for one in a bucket, a passing copy of its files."""
    if not is_remote(folder):
        yield pathlib.Path(folder)
        return
    with tempfile.TemporaryDirectory() as passing:
        fsspec.filesystem("gcs").get(f"{folder}/", f"{passing}/", recursive=True, maxdepth=1)
        yield pathlib.Path(passing)


@functools.cache
def until_exit() -> contextlib.ExitStack:
    atexit.register((stack := contextlib.ExitStack()).close)
    return stack


@functools.cache
def scratch() -> pathlib.Path:
    """A folder that lasts as long as the process."""
    return pathlib.Path(until_exit().enter_context(tempfile.TemporaryDirectory()))


def spooled(image: Any) -> Any:
    """Bytes as a temporary file, so that a table's images need not stay in memory. Anything else as it is."""
    if not isinstance(image, bytes):
        return image
    if not (file := scratch() / hashlib.sha256(image).hexdigest()).exists():
        file.write_bytes(image)
    return Path(file)
