"""A question about images, with and without its labels."""

import dataclasses
import os
import string
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from PIL import Image

from var_jax.trajectory.reply import Box

ImageSource = str | os.PathLike[str] | bytes | Image.Image
LETTERS = string.ascii_uppercase


@dataclasses.dataclass(frozen=True)
class Query:
    """All that evaluation and `ask` may decode from. It has no room for a label."""

    question: str
    images: tuple[ImageSource, ...] = ()
    options: tuple[str, ...] = ()
    name: str = ""  # Where it came from, for messages.


@dataclasses.dataclass(frozen=True)
class Record:
    """Boxes, in `boxes` and in the traces, are in pixels of the original, upright images."""

    query: Query
    answer: str
    boxes: tuple[Box, ...] | None = None  # None: never annotated. Empty: the thing asked about is absent.
    trace: str | None = None
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wrong_traces: tuple[str, ...] = ()  # Replies that ended in a wrong answer, for the cold start to abandon.


class Records(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Record: ...


def each(records: Records) -> Iterator[Record]:
    return (records[index] for index in range(len(records)))


def without_images(record: Record) -> Record:
    """Small enough to hold for a whole data set."""
    return dataclasses.replace(record, query=dataclasses.replace(record.query, images=()))
