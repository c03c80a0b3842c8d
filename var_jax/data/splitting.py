"""Holds out validation data, so that no image, or no value of a column, is on both sides."""

import hashlib
import json
import math
import random
from collections.abc import Sequence

from var_jax.data.record import Record
from var_jax.errors import require

TRAIN, VALIDATION = "train", "validation"
BY_IMAGE = "image"
_NAMED = {"train": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "dev": VALIDATION}


class Splitter:
    """Decides as records come. Of each run of `1 / share` new groups it holds out one, at random.

    With no share, a column's own values name the splits.
    """

    def __init__(self, share: float, by: str = BY_IMAGE, seed: int = 0):
        require(0 <= share < 1, f"the validation share must be at least 0 and below 1, not {share}")
        self._share, self._by, self._seed = share, by, seed
        self._splits: dict[bytes, str] = {}
        self._groups = 0

    @property
    def is_wanted(self) -> bool:
        return bool(self._share) or self._by != BY_IMAGE

    def __call__(self, record: Record, images: Sequence[bytes]) -> str | None:
        """`images` are digests. None for a record that has images on both sides, and so belongs on neither."""
        if not self.is_wanted:
            return TRAIN
        if self._by == BY_IMAGE:
            keys = images or [hashlib.sha256(record.query.question.encode()).digest()]
        else:
            value = self._column(record)
            if not self._share:
                fix = "to hold out some of its values, give a validation share"
                require(
                    value in _NAMED, f"{record.query.name}: `{self._by}` is {value!r}, not train or validation; {fix}"
                )
                return _NAMED[value]
            keys = [value.encode()]
        known = {self._splits[key] for key in keys if key in self._splits} or {self._for_a_new_group()}
        if len(known) > 1:
            return None
        self._splits |= dict.fromkeys(keys, split := known.pop())
        return split

    def _column(self, record: Record) -> str:
        value = {name.strip().lower(): value for name, value in record.extras.items()}.get(self._by.lower())
        others = f"its other columns are {list(record.extras)}"
        require(value is not None, f"{record.query.name} has no `{self._by}` to split by; {others}")
        return (value if isinstance(value, str) else json.dumps(value)).strip().lower()

    def _for_a_new_group(self) -> str:
        group, self._groups = self._groups, self._groups + 1
        run = math.floor(group * self._share + 1e-9)
        members = range(*(math.ceil(edge / self._share - 1e-9) for edge in (run, run + 1)))
        return VALIDATION if group == random.Random(f"{self._seed}/{run}").choice(members) else TRAIN
