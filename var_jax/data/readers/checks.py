"""Checks one record: its text, its images to their last byte, its length, and each of its boxes."""

import dataclasses
import functools
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from var_jax.data.conventions import Convention, to_pixels
from var_jax.data.images import Frame, Size, checked_size
from var_jax.data.prompts import MAX_IMAGES, Ruler
from var_jax.data.readers.draft import Draft, Fault, because
from var_jax.data.readers.tables import MAX_RECORD_CHARACTERS, too_long
from var_jax.data.record import LETTERS, ImageSource, Record
from var_jax.data.traces import boxes_in, move_boxes
from var_jax.errors import require
from var_jax.storage import Path
from var_jax.trajectory.reply import Box
from var_jax.trajectory.text import read_trace

MAX_BOXES = 1000
MAX_IMAGE_BYTES = 1_000_000_000  # Of a record's image files together.
MAX_REPLY_CHARACTERS = 250_000  # Of an answer or a trace.
_SURROGATE = re.compile("[\ud800-\udfff]")


class Checked(NamedTuple):
    record: Record  # Its images are whole paths, or bytes.
    files: tuple[bytes, ...]
    digests: tuple[bytes, ...]  # Of the files.
    frames: tuple[Frame, ...]


@dataclasses.dataclass(frozen=True)
class Checker:
    ruler: Ruler
    folder: Path  # Of the images.
    convention: Convention  # The user's, which wins over a format's.
    confined: bool = False  # To the folder.
    _sizes: dict[bytes, Size] = dataclasses.field(default_factory=dict)  # An image is decoded once.

    def __call__(self, draft: Draft) -> Checked:
        record = draft.record
        _check_text(record)
        sources = tuple(map(self.locate, record.query.images))
        files = _read(sources)
        digests = tuple(hashlib.sha256(file).digest() for file in files)
        with because("bad image"):
            sizes = list(map(self._size, sources, files, digests))
            if draft.annotated_size:
                size = "{} x {}".format(*sizes[0])
                mismatch = f"image {sources[0]!s} is upright at {size}, but was annotated at {draft.annotated_size}"
                require(draft.annotated_size == size, mismatch)
            self.ruler.fit(sizes)
        with because("too long"):
            frames = self.ruler.frames(record.query, sizes)
        place = functools.partial(to_pixels, convention=self.convention.over(draft.convention), frames=frames)
        query = dataclasses.replace(record.query, images=sources)
        return Checked(dataclasses.replace(_with_boxes(record, place), query=query), files, digests, frames)

    def locate(self, image: ImageSource) -> Path | bytes:
        if isinstance(image, bytes):
            return image
        written = str(image)
        with because("missing image"):
            require("\0" not in written and not _SURROGATE.search(written), f"{written!r} is not a path")
            require(not re.match("https?://", written), f"{written} is not fetched; download it and give its path")
            leaves = os.path.normpath(written).startswith(("/", "..")) or "://" in written
            require(not (self.confined and leaves), f"image {written} lies outside the folder of images")
        return self.folder / Path(written)

    def _size(self, source: Path | bytes, file: bytes, digest: bytes) -> Size:
        if digest not in self._sizes:
            self._sizes[digest] = checked_size(file, "" if isinstance(source, bytes) else str(source))
        return self._sizes[digest]


def _check_text(record: Record) -> None:
    query, replies = record.query, [record.answer, record.trace or "", *record.wrong_traces]
    text = "".join([query.question, *query.options, *replies, json.dumps(record.extras, ensure_ascii=False)])
    with because("too long"):
        require(len(text) < MAX_RECORD_CHARACTERS, too_long(MAX_RECORD_CHARACTERS))
        longest = f"an answer or a trace must stay under {MAX_REPLY_CHARACTERS:,} characters"
        require(max(map(len, replies)) < MAX_REPLY_CHARACTERS, longest)
        require(len(query.images) <= MAX_IMAGES, f"{len(query.images)} images exceed the limit of {MAX_IMAGES}")
        require(len(query.options) <= len(LETTERS), f"{len(query.options)} options exceed the limit of {len(LETTERS)}")
    with because("unreadable"):
        require(query.question, "the question is empty")
        require(not _SURROGATE.search(text), "its text holds half of a character, as when an emoji is cut in two")


def _read(sources: Sequence[Path | bytes]) -> tuple[bytes, ...]:
    files, room = [], MAX_IMAGE_BYTES
    for source in sources:
        try:
            stream: Any = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
            with stream:
                if (size := stream.seek(0, os.SEEK_END)) > room:
                    raise Fault("too long", f"its image files exceed the limit of {MAX_IMAGE_BYTES:,} bytes")
                stream.seek(0)
                files.append(stream.read(size))
        except OSError as error:
            raise Fault("missing image", f"cannot read image {source!s}: {error.strerror or 'No such file'}") from error
        room -= size
    return tuple(files)


def _with_boxes(record: Record, place: Callable[[Box], Box]) -> Record:
    traces = [*filter(None, [record.trace]), *record.wrong_traces]
    with because("too long"):
        most = max(map(len, [record.boxes or (), *map(boxes_in, traces)]))
        require(most <= MAX_BOXES, f"{most} boxes exceed the limit of {MAX_BOXES}")
    with because("bad box"):
        boxes = record.boxes and tuple(map(place, record.boxes))
        traces = [move_boxes(trace, place) for trace in traces]
    with because("bad trace"):
        for trace in traces:
            read_trace(trace)
    right = traces.pop(0) if record.trace else None
    return dataclasses.replace(record, boxes=boxes, trace=right, wrong_traces=tuple(traces))
