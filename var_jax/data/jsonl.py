"""Records from a JSON Lines file. Every record and image is checked before any is used."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import io
import json
import os
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from var_jax.data.images import Size, checked_size, inside
from var_jax.data.prompts import Processor
from var_jax.data.record import LETTERS, Query, Record
from var_jax.errors import UserError, located, require
from var_jax.storage import Path, absolute
from var_jax.trajectory.reply import Box
from var_jax.trajectory.text import read_trace

MAX_LINE_CHARACTERS = 4_000_000
MAX_BOXES = 1000
_COLUMNS = ("images", "question", "answer", "boxes", "options", "trace")
_SLACK = 1.0  # Annotation tools round a box to just outside its image.


def read_records(file: Path, processor: Processor) -> list[Record]:
    measure, folder = functools.cache(checked_size), absolute(file.parent)

    def read(numbered: tuple[int, str]) -> Record:
        name = f"{file}, line {numbered[0]}"
        with located(name):
            return _checked(_record(numbered[1], folder, name), measure, processor)

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        records = list(pool.map(read, _lines(file)))
    require(records, f"{file} holds no records")
    return records


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    try:
        with io.TextIOWrapper(typing.cast(typing.BinaryIO, file.open("rb")), encoding="utf-8-sig") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""), start=1):
                limit = f"{file}, line {number}: a record must stay under {MAX_LINE_CHARACTERS:,} characters"
                require(len(line) < MAX_LINE_CHARACTERS, limit)
                if line.strip():
                    yield number, line
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8; save it again in that encoding") from error


def _record(line: str, folder: Path, name: str) -> Record:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UserError(f"not JSON ({error}); write one whole object a line") from error
    require(isinstance(row, dict), "not a JSON object; write one whole object a line")
    known = {key: key.strip().lower() for key in row if key.strip().lower() in _COLUMNS}
    require(len(set(known.values())) == len(known), f"a column appears twice among {list(known)}")
    fields = {column: row[key] for key, column in known.items()}
    # Without this, a file whose column is called `image` would train blind.
    require("images" in fields, f"no `images` among the columns {list(row)}; write [] for a text-only record")

    paths = [fields["images"]] if isinstance(fields["images"], str) else _listed(fields, "images")
    require(all(isinstance(path, str) for path in paths), "`images` must be a list of paths")
    options = tuple(_text(option, "options") for option in _listed(fields, "options"))
    require(len(options) <= len(LETTERS), f"{len(options)} options exceed the limit of {len(LETTERS)}")
    query = Query(
        _text(fields.get("question"), "question"), tuple(folder / Path(path) for path in paths), options, name
    )
    boxes = None if fields.get("boxes") is None else _boxes(_listed(fields, "boxes"))
    trace = _text(fields["trace"], "trace") if fields.get("trace") else None
    extras = {key: value for key, value in row.items() if key not in known}
    return Record(query, _text(fields.get("answer"), "answer"), boxes, trace, extras)


def _listed(fields: dict[str, Any], column: str) -> list[Any]:
    require(isinstance(fields.get(column), list | None), f"`{column}` must be a list")
    return fields.get(column) or []


def _text(value: Any, column: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    require(isinstance(value, str | int | float) and str(value).strip(), f"`{column}` is missing, empty or not text")
    return str(value).strip()


def _boxes(rows: list[Any]) -> tuple[Box, ...]:
    rows = [rows] if rows and not isinstance(rows[0], list) else rows
    require(len(rows) <= MAX_BOXES, f"{len(rows)} boxes exceed the limit of {MAX_BOXES}")
    return tuple(map(_box, rows))


def _box(row: Any) -> Box:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if isinstance(row, list):
            numbers: list[Any] = [float(value) for value in row]
            return Box(*numbers)
    raise UserError(f"box {row} is not [x1, y1, x2, y2], or that and an image index")


def _placed(box: Box, sizes: Sequence[Size]) -> Box:
    """The box clipped to its image, which it names only if there are several."""
    require(
        box.image is not None or len(sizes) < 2,
        f"box {box.to_list()} must say which of the {len(sizes)} images it is on",
    )
    require((box.image or 0) in range(len(sizes)), f"box {box.to_list()} is not on one of the {len(sizes)} images")
    image = int(box.image or 0)
    width, height = sizes[image]
    clipped = Box(max(box.x1, 0), max(box.y1, 0), min(box.x2, width), min(box.y2, height))
    fix = "write x1, y1, x2, y2 in pixels"
    require(
        inside(clipped, sizes[image]) and all(abs(a - b) <= _SLACK for a, b in zip(box, clipped, strict=True)),
        f"box {box.to_list()} is inverted, empty or outside its {width} x {height} image; {fix}",
    )
    require(max(box) > 1, f"box {box.to_list()} is in fractions of the image; {fix}")
    return dataclasses.replace(clipped, image=image if len(sizes) > 1 else None)


def _checked(record: Record, measure: Callable[[Any], Size], processor: Processor) -> Record:
    sizes = [measure(path) for path in record.query.images]
    processor.plan(record.query, sizes)
    for vertex in read_trace(record.trace) if record.trace else ():
        for box in vertex.boxes:
            _placed(box, sizes)
    return dataclasses.replace(record, boxes=record.boxes and tuple(_placed(box, sizes) for box in record.boxes))
