"""The rows of a JSON Lines, JSON, CSV or parquet file, one at a time and each within a limit."""

import contextlib
import csv
import io
import itertools
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any, TextIO

import ijson

from var_jax.data.readers.draft import Fault
from var_jax.errors import UserError, require
from var_jax.storage import Path

MAX_RECORD_CHARACTERS = 4_000_000
TOO_LONG = f"a record must stay under {MAX_RECORD_CHARACTERS:,} characters"
_TITLE_LINES = 20  # May stand above a CSV's header.
_CHUNK = 1 << 16

Rows = Iterator[tuple[str, Any]]  # Where each is, and the row, or the `Fault` that it cannot be read.


@contextlib.contextmanager
def opened_text(file: Path) -> Iterator[TextIO]:
    stream: Any = file.open("rb")
    try:
        with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError as error:
        raise UserError("it is not UTF-8; save it again in that encoding") from error


def _lines(text: TextIO) -> Iterator[str | None]:
    """None for a line past the limit, which is never held whole."""
    while line := text.readline(MAX_RECORD_CHARACTERS):
        yield line if len(line) < MAX_RECORD_CHARACTERS else None
        while len(line) >= MAX_RECORD_CHARACTERS and not line.endswith("\n"):
            line = text.readline(MAX_RECORD_CHARACTERS)


def _json_lines(text: TextIO) -> Rows:
    for number, line in enumerate(_lines(text), start=1):
        if line is None:
            yield f"line {number}", Fault("too long", TOO_LONG)
        elif line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                row = Fault("unreadable", f"not JSON ({error}); write one whole object a line")
            yield f"line {number}", row


class _Rationed:
    """Feeds the JSON parser, and refuses once it has read a record's limit with nothing to show for it."""

    def __init__(self, text: TextIO):
        self._text, self.unaccounted = text, 0

    def read(self, size: int) -> bytes:
        chunk = self._text.read(min(size, _CHUNK))
        self.unaccounted += len(chunk)
        require(self.unaccounted < MAX_RECORD_CHARACTERS + 2 * _CHUNK, TOO_LONG)
        return chunk.encode()


def parsed(file: Path, parse: Callable[..., Iterator[Any]], *arguments: Any, what: str = "record") -> Iterator[Any]:
    """What one of ijson's parsers makes of a file. JSON cannot be read past a fault, so that ends it."""
    count = 0
    with opened_text(file) as text:
        try:
            for item in parse(source := _Rationed(text), *arguments, use_float=True, multiple_values=True):
                source.unaccounted, count = 0, count + 1
                yield item
        except (ijson.JSONError, UserError) as error:
            cause = error if isinstance(error, UserError) else f"not JSON ({' '.join(str(error).split())[:200]})"
            raise UserError(f"{what} {count + 1}: {cause}" if what else str(cause)) from error


def _csv(text: TextIO, known: Collection[str]) -> Rows:
    def header_in(line: str, separator: str) -> list[str]:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
        return cells if len({cell.lower() for cell in cells} & set(known)) > 1 else []

    def bounded() -> Iterator[str]:
        for number, line in enumerate(_lines(text), start=1):
            require(line is not None, f"line {number}: {TOO_LONG}")
            yield line or ""

    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    lines = bounded()
    top = enumerate(itertools.islice(lines, _TITLE_LINES + 1), start=1)
    headers = ((number, mark, cells) for number, line in top for mark in ",;\t|" if (cells := header_in(line, mark)))
    above, separator, header = next(headers, (0, "", []))
    require(header, f"none of its first {_TITLE_LINES} lines is a header with the columns images, question and answer")
    named = [name.lower() for name in header if name]
    require(len(set(named)) == len(named), f"line {above}: a column appears twice among {header}")

    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True), above + 1
    try:
        for cells in reader:
            row: Any = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name and cell.strip()}
            if any(cell.strip() for cell in cells[max(index for index, name in enumerate(header) if name) + 1 :]):
                row = Fault("unreadable", f"it has more cells than the header; quote text that holds {separator!r}")
            if row:
                yield f"line {number}", row
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"line {number}: {TOO_LONG}; is a quote left open?") from error


def _parquet(file: Path) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    try:
        with file.open("rb") as stream:
            # Buffered by the page, because one row group can hold gigabytes of images.
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            for batch in table.iter_batches(batch_size=16, use_threads=False):
                yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"not a whole parquet file ({error})") from error


def rows(file: Path, known: Collection[str]) -> Rows:
    """A CSV's header is the first line with two of the `known` columns."""
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        yield from ((f"row {number}", row) for number, row in enumerate(_parquet(file), start=1))
        return
    with opened_text(file) as text:
        is_list = text.read(_CHUNK).lstrip().startswith("[")
    if suffix not in (".csv", ".tsv") and (is_list or suffix == ".json"):
        items = parsed(file, ijson.items, "item" if is_list else "")
        yield from ((f"record {number}", row) for number, row in enumerate(items, start=1))
        return
    with opened_text(file) as text:
        yield from _csv(text, known) if suffix in (".csv", ".tsv") else _json_lines(text)
