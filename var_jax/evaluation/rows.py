"""A row of a benchmark's file, in its published layout or in VLMEvalKit's."""

import base64
import binascii
import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from var_jax.data.readers import tables
from var_jax.data.readers.draft import Fault
from var_jax.data.readers.fields import as_list
from var_jax.data.readers.files import Files
from var_jax.data.record import LETTERS
from var_jax.errors import UserError, located, require
from var_jax.storage import Path

MAX_ROW_CHARACTERS = 100_000_000  # A cell can hold a large image, and one JSON object a whole benchmark.
IDS = ("id", "index", "lndex", "idx", "question_id", "instruction_id")  # MMVP's file has an L for the I.
PREDICTIONS = ("prediction", "model_prediction", "response", "output")
_HEADERS = (*IDS, *PREDICTIONS, "question", "query", "prompt", "answer", "image", "images", "file_name", "category")
_LISTS = ("questions", "chat", "embodied")  # Under these keys SEED-Bench and MSSBench keep their rows.


class Shared(NamedTuple):
    """VLMEvalKit writes an image once, and in other rows the index of the row that has it."""

    row: str


Image: TypeAlias = Path | bytes | Shared


@dataclasses.dataclass(frozen=True)
class Row:
    cells: Mapping[str, Any]
    file: Path
    place: str  # For messages.
    number: int  # From 1, over all the files.
    number_in_file: int
    to_ask: bool  # If not, it is only to be scored, and needs no question or image.
    images_folder: Path | None = None

    @functools.cached_property
    def _given(self) -> dict[str, Any]:
        is_empty = lambda value: value is None or value == "" or value != value  # noqa: E731
        return {name.strip().lower(): value for name, value in self.cells.items() if not is_empty(value)}

    def without_images(self) -> "Row":
        cells = {name: value for name, value in self.cells.items() if not re.fullmatch(r"images?(_\d)?", name)}
        return dataclasses.replace(self, cells=cells)

    def value(self, *names: str) -> Any:
        """Of the first of these columns that is not empty."""
        return next((self._given[name] for name in names if name in self._given), None)

    def text(self, *names: str) -> str:
        value = self.value(*names)
        return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)

    def need(self, *names: str) -> str:
        self._require(self.text(*names), *names)
        return self.text(*names)

    def asked(self, *names: str) -> str:
        return self.need(*names) if self.to_ask else self.text(*names)

    def _require(self, found: object, *names: str) -> None:
        require(
            found,
            f"the column {' or '.join(f'`{name}`' for name in names)} is missing or empty; it has {list(self.cells)}",
        )

    def listed(self, *names: str) -> list[Any]:
        self._require(self.value(*names) is not None, *names)
        require(isinstance(found := as_list(self.value(*names)), list), f"`{names[0]}` must be a list")
        return found

    def options(self, *, needed: bool = True, empty: str = "") -> tuple[str, ...]:
        """As written. An empty slot before the last option stays, so that the letters do."""
        if isinstance(lettered := self.value("index2ans"), dict):
            found = [str(lettered[letter]) for letter in sorted(lettered)]
        elif isinstance(listed := as_list(self.value("options", "choices")), list):
            found = list(map(str, listed))
        else:
            found = [self.text(letter, f"choice_{letter}") for letter in LETTERS.lower()]
        found = ["" if option == empty else option for option in found]
        while found and not found[-1]:
            found.pop()
        self._require(found or not needed, "options", "A")
        require(len(found) <= len(LETTERS), f"{len(found)} options exceed the limit of {len(LETTERS)}")
        return tuple(found)

    def letter(self, *names: str) -> str | None:
        """Of a gold answer such as "B" or "(b)". None if it is withheld."""
        letter = self.text(*names).strip("() ").upper()
        require(letter in ("", *LETTERS), f"`{names[0]}` must be an option's letter, not {letter[:40]!r}")
        return letter or None

    def images(self, *names: str, under: str = "") -> tuple[Image, ...]:
        """Files' bytes, base64, or names of files beside the table or `under` a folder there."""
        if not self.to_ask:
            return ()
        self._require(found := as_list(self.value(*names)), *names)
        return tuple(self._image(each, under) for each in (found if isinstance(found, list) else [found]))

    def _image(self, value: Any, under: str) -> Image:
        value = value.get("bytes") or value.get("path") if isinstance(value, dict) else value
        if isinstance(value, bytes):
            return value
        if len(text := str(value)) > 64 and "." not in text:
            try:
                return base64.b64decode(text)
            except (binascii.Error, ValueError) as error:
                raise UserError("its image is not whole base64") from error
        return Shared(text) if text.isdigit() and self.value("index") is not None else self.file_at(text, under)

    def file_at(self, name: str, under: str = "") -> Path:
        require(not os.path.normpath(name).startswith(("/", "..")), f"image {name} lies outside the benchmark's folder")
        folder = self.images_folder or self.file.parent
        return folder / under / name if under and (folder / under).is_dir() else folder / name


def _unwrapped(place: str, content: Any) -> Iterator[tuple[str, Any]]:
    """A JSON object may be a row, or hold lists of rows, or map ids to rows or to bare predictions."""
    if not isinstance(content, dict):
        yield place, content
    elif parts := [key for key in _LISTS if isinstance(content.get(key), list)]:
        for part in parts:
            for number, row in enumerate(content[part], start=1):
                yield f"{part} {number}", {"part": part} | row if isinstance(row, dict) else row
    elif content and not {key.strip().lower() for key in content} & set(_HEADERS) and re.search(r"\d", min(content)):
        yield from (
            (key, {"id": key} | (row if isinstance(row, dict) else {"prediction": row})) for key, row in content.items()
        )
    else:
        yield place, content


def read_rows(files: Files, *, to_ask: bool, images: Path | None = None, header: tuple[str, ...] = ()) -> Iterator[Row]:
    """`header` names the columns of CSV files that have none."""
    number = 0
    for name, file in files.tables.items():
        with located(name):
            before = number
            for where, content in tables.rows(file, _HEADERS, MAX_ROW_CHARACTERS, header):
                for place, cells in _unwrapped(where, content):
                    require(
                        isinstance(cells, dict), f"{place}: {cells if isinstance(cells, Fault) else 'not an object'}"
                    )
                    yield Row(cells, file, f"{name}, {place}", number := number + 1, number - before, to_ask, images)
