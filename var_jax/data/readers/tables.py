"""The rows of a JSON Lines, JSON, CSV, xlsx or parquet file, one at a time and each within a limit."""

import contextlib
import csv
import functools
import gzip
import io
import itertools
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

import ijson

from var_jax.data.readers.draft import Fault
from var_jax.errors import UserError, require
from var_jax.storage import Path

MAX_RECORD_CHARACTERS = 4_000_000
_TITLE_LINES = 20  # May stand above a table's header.
_CHUNK = 1 << 16

Rows = Iterator[tuple[str, Any]]  # Where each is, and the row, or the `Fault` that it cannot be read.


def too_long(limit: int) -> str:
    return f"a record must stay under {limit:,} characters"


@contextlib.contextmanager
def opened_text(file: Path) -> Iterator[TextIO]:
    stream: Any = file.open("rb")
    try:
        with stream, io.TextIOWrapper(gzip.open(stream) if file.suffix == ".gz" else stream, "utf-8-sig") as text:
            yield text
    except UnicodeDecodeError as error:
        raise UserError("it is not UTF-8; save it again in that encoding") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"not a whole gzip file ({error})") from error


def _lines(text: TextIO, limit: int) -> Iterator[str | None]:
    """None for a line past the limit, which is never held whole."""
    while line := text.readline(limit):
        yield line if len(line) < limit else None
        while len(line) >= limit and not line.endswith("\n"):
            line = text.readline(limit)


def _json_lines(text: TextIO, limit: int) -> Rows:
    for number, line in enumerate(_lines(text, limit), start=1):
        if line is None:
            yield f"line {number}", Fault("too long", too_long(limit))
        elif line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                row = Fault("unreadable", f"not JSON ({error}); write one whole object a line")
            yield f"line {number}", row


class _Rationed:
    """Feeds the JSON parser, and refuses once it has read a record's limit with nothing to show for it."""

    def __init__(self, text: TextIO, limit: int):
        self._text, self._limit, self.unaccounted = text, limit, 0

    def read(self, size: int) -> bytes:
        chunk = self._text.read(min(size, _CHUNK))
        self.unaccounted += len(chunk)
        require(self.unaccounted < self._limit + 2 * _CHUNK, too_long(self._limit))
        return chunk.encode()


def parsed(
    file: Path,
    parse: Callable[..., Iterator[Any]],
    *arguments: Any,
    limit: int = MAX_RECORD_CHARACTERS,
    what: str = "record",
) -> Iterator[Any]:
    """What one of ijson's parsers makes of a file. JSON cannot be read past a fault, so that ends it."""
    count = 0
    with opened_text(file) as text:
        try:
            for item in parse(source := _Rationed(text, limit), *arguments, use_float=True, multiple_values=True):
                source.unaccounted, count = 0, count + 1
                yield item
        except (ijson.JSONError, UserError) as error:
            cause = error if isinstance(error, UserError) else f"not JSON ({' '.join(str(error).split())[:200]})"
            raise UserError(f"{what} {count + 1}: {cause}" if what else str(cause)) from error


def _is_header(cells: Sequence[str], known: Sequence[str]) -> bool:
    return len({cell.strip().lower() for cell in cells} & set(known)) > 1


def _under_header(numbered: Iterator[tuple[int, list[str]]], known: Sequence[str], unit: str) -> Rows:
    """An empty cell is no column."""
    top = itertools.islice(numbered, _TITLE_LINES + 1)
    above, header = next(((number, cells) for number, cells in top if _is_header(cells, known)), (0, []))
    require(header, f"none of its first {_TITLE_LINES} {unit}s is a header with two of the columns {', '.join(known)}")
    header = [name.strip() for name in header]
    named = [name.lower() for name in header if name]
    width = max(index for index, name in enumerate(header) if name) + 1
    require(len(set(named)) == len(named), f"{unit} {above}: a column appears twice among {header}")
    for number, cells in numbered:
        if any(cell.strip() for cell in cells[width:]):
            yield (
                f"{unit} {number}",
                Fault("unreadable", "it has more cells than the header; quote text that holds the separator"),
            )
        elif row := {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name and cell.strip()}:
            yield f"{unit} {number}", row


def _csv(text: TextIO, known: Sequence[str], limit: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, after the number of its first line. The separator is the one that makes a line a header."""

    def bounded() -> Iterator[str]:
        for number, line in enumerate(_lines(text, limit), start=1):
            require(line is not None, f"line {number}: {too_long(limit)}")
            yield line or ""

    def headers(line: str) -> Iterator[str]:
        return (mark for mark in ",;\t|" if _is_header(next(read([line], delimiter=mark), []), known))

    csv.field_size_limit(limit)
    lines, read, separator, above = bounded(), functools.partial(csv.reader, skipinitialspace=True), ",", 0
    for above, line in enumerate(itertools.islice(lines, _TITLE_LINES + 1) if known else ()):  # noqa: B007
        if separator := next(headers(line), ""):
            lines = itertools.chain([line], lines)
            break
    if not separator:
        return
    reader, number = read(lines, delimiter=separator), above + 1
    try:
        for cells in reader:
            yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"line {number}: {too_long(limit)}; is a quote left open?") from error


def _sheet(file: Path) -> Iterator[tuple[int, list[str]]]:
    import openpyxl

    try:
        with file.open("rb") as stream:
            sheet = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets[0]
            for number, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
                yield number, ["" if cell is None else str(cell) for cell in cells]
    except (zipfile.BadZipFile, KeyError) as error:
        raise UserError(f"not a whole xlsx file ({error})") from error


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


def rows(file: Path, known: Sequence[str], limit: int = MAX_RECORD_CHARACTERS, header: Sequence[str] = ()) -> Rows:
    """A table's header is the first line with two of the `known` columns. `header` is for a CSV that has none."""
    suffix = Path(file.name.removesuffix(".gz")).suffix.lower()
    if suffix == ".parquet":
        yield from ((f"row {number}", row) for number, row in enumerate(_parquet(file), start=1))
        return
    if suffix == ".xlsx":
        yield from _under_header(_sheet(file), known, "row")
        return
    with opened_text(file) as text:
        is_list = text.read(_CHUNK).lstrip().startswith("[")
    with opened_text(file) as text:
        if suffix == ".csv" and header:
            filled = ((number, cells) for number, cells in _csv(text, (), limit) if any(cells))
            yield from ((f"line {number}", dict(zip(header, cells, strict=False))) for number, cells in filled)
        elif suffix in (".csv", ".tsv"):
            yield from _under_header(_csv(text, known, limit), known, "line")
        elif is_list or suffix == ".json":
            items = parsed(file, ijson.items, "item" if is_list else "", limit=limit)
            yield from ((f"record {number}", row) for number, row in enumerate(items, start=1))
        else:
            yield from _json_lines(text, limit)
