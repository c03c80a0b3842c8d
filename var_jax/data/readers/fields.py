"""A row's fields as users type them: in any letter case, numbers as text, and lists as JSON in a cell."""

import base64
import contextlib
import json
import re
import unicodedata
from typing import Any

from var_jax.data.readers.draft import Fault, because
from var_jax.data.record import ImageSource
from var_jax.errors import require
from var_jax.trajectory.reply import Box

# What Python's repr, and so pandas, writes differently from JSON: tuples, single quotes, and some escapes.
_REPR = re.compile(r"""'((?:[^'\\]|\\.)*+)'?|"((?:[^"\\]|\\.)*+)"?|[()]""", re.S)
_ESCAPE = re.compile(r""""|\\(?:x([0-9a-f]{2})|U(000[0-9a-f]{5})|(["\\/bfnrtu])|('))?""")


def _unescaped(match: re.Match[str]) -> str:
    code, kept, quote = match[1] or match[2], match[3], match[4]
    return match[0] if kept else quote or json.dumps(chr(int(code, 16)) if code else match[0])[1:-1]


def _as_json(match: re.Match[str]) -> str:
    if not match.lastindex:
        return {"(": "[", ")": "]"}[match[0]]
    return f'"{_ESCAPE.sub(_unescaped, match[match.lastindex])}"'


def as_list(value: Any) -> Any:
    """The list that a text spells. Anything else is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "(")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(_REPR.sub(_as_json, value), strict=False)
    return value


def as_text(value: Any, column: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    is_given = isinstance(value, str | int | float) and value == value and str(value).strip()  # NaN is not.
    require(is_given, f"`{column}` is missing, empty or not text")
    return unicodedata.normalize("NFC", str(value).replace("\N{NO-BREAK SPACE}", " ").strip())


def as_box(row: Any) -> Box:
    if isinstance(row, dict):
        row = row.get("bbox", row)
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if isinstance(row, list):
            numbers: list[Any] = [float(value) for value in row]
            return Box(*numbers)
    raise Fault("bad box", f"box {str(row)[:80]} is not [x1, y1, x2, y2], or that and an image index")


def _as_image(value: Any) -> ImageSource:
    if isinstance(value, dict):  # As the `datasets` library stores one.
        value = value.get("bytes") or value.get("path")
    require(isinstance(value, str | bytes) and value, "`images` must be a list of paths, or of files' bytes")
    return value


def _plain(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


class Fields:
    """Each column is taken once, and those that are left are the record's extras."""

    def __init__(self, row: dict[str, Any]):
        self._left, self.columns = dict(row), list(row)

    def _keys(self, name: str) -> list[str]:
        return [key for key in self._left if key.strip().lower() == name]

    def has(self, *names: str) -> bool:
        return any(map(self._keys, names))

    def take(self, *names: str) -> Any:
        """The first of these columns that the row has."""
        keys = next(filter(None, map(self._keys, names)), [])
        require(len(keys) < 2, f"a column appears twice among {keys}")
        return self._left.pop(keys[0]) if keys else None

    def listed(self, *names: str) -> list[Any] | None:
        value = as_list(self.take(*names))
        require(isinstance(value, list | None) or value == "", f"`{names[0]}` must be a list, written as JSON")
        return None if value == "" else value

    def answer(self, *names: str) -> str:
        with because("no answer"):
            return as_text(self.take(*names), names[0])

    def images(self) -> tuple[ImageSource, ...]:
        value = as_list(self.take("images", "image"))
        return () if value is None else tuple(map(_as_image, value if isinstance(value, list) else [value]))

    def boxes(self, *names: str) -> tuple[Box, ...] | None:
        with because("bad box"):
            rows = self.listed(*names)
        if rows and not isinstance(rows[0], list | dict):
            rows = [rows]
        return None if rows is None else tuple(map(as_box, rows))

    def extras(self) -> dict[str, Any]:
        """As JSON would give them back."""
        return json.loads(json.dumps(self._left, default=_plain, sort_keys=True))
