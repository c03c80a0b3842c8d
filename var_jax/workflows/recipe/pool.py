"""The sources' records as one pool, known by a few facts each, and the RL set that is drawn from it."""

import dataclasses
import hashlib
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from var_jax.data.images import checked_size
from var_jax.data.mixing import quotas
from var_jax.data.prompts import Ruler
from var_jax.data.record import Query, Record, Records, each
from var_jax.data.splitting import TRAIN, VALIDATION, Splitter
from var_jax.errors import require
from var_jax.journal import key_of
from var_jax.rewards.answers import closed_form
from var_jax.workflows.prepared import Placed
from var_jax.workflows.recipe.settings import RecipeSettings


class Entry(NamedTuple):
    source: str
    place: int
    split: str | None
    digest: str  # Of the query.
    boxes: int  # Different ones.
    is_exact: bool


def _image_digests(query: Query) -> list[bytes]:
    return [hashlib.sha256(image).digest() for image in query.images if isinstance(image, bytes)]


def digest_of(query: Query) -> str:
    """Of a stored query, whose images are bytes."""
    return key_of(query.question, query.options, [digest.hex() for digest in _image_digests(query)])


def placed(split: str, record: Record, ruler: Ruler) -> Placed:
    return split, record, ruler.frames(record.query, list(map(checked_size, record.query.images)))


class Pool:
    def __init__(self, sources: Mapping[str, Records], settings: RecipeSettings, seed: int):
        """The split is made once, over all sources, so no held-out image is in either set's training data."""
        self._sources, self._seed, self.entries = sources, seed, list[Entry]()
        split_of = Splitter(settings.validation, settings.split_by, seed)
        for name, records in sources.items():
            for place, record in enumerate(each(records)):
                split = split_of(record, _image_digests(record.query))
                is_exact = closed_form(record.answer, record.query.options)
                self.entries.append(
                    Entry(name, place, split, digest_of(record.query), len(set(record.boxes or ())), is_exact)
                )

    def record(self, entry: Entry) -> Record:
        record = self._sources[entry.source][entry.place]
        return dataclasses.replace(record, extras={"source": entry.source, **record.extras})

    def some(self, entries: Sequence[Entry], count: int) -> list[Entry]:
        """A seeded choice, in random order."""
        return random.Random(self._seed).sample(entries, min(count, len(entries)))


def rl_set(pool: Pool, settings: RecipeSettings) -> tuple[list[Entry], dict[str, dict[str, Any]]]:
    """The entries of both splits, and for each source how many were left after each step."""
    counts, train, held_out = {}, {}, {}
    for name in dict.fromkeys(entry.source for entry in pool.entries):
        source, own = settings.sources[name], [entry for entry in pool.entries if entry.source == name]
        boxed = [entry for entry in own if entry.boxes >= source.min_boxes]
        gradable = [entry for entry in boxed if entry.is_exact or not settings.exact_only]
        train[name], held_out[name] = ([e for e in gradable if e.split == split] for split in (TRAIN, VALIDATION))
        counts[name] = {"read": len(own), "enough boxes": len(boxed), "gradable": len(gradable)}
    available = {name: min(len(train[name]), settings.sources[name].count or len(train[name])) for name in train}
    weights = {name: settings.sources[name].weight for name in train}
    taken = quotas(available, weights, settings.rl_records or sum(available.values()))
    require(any(taken.values()), f"no record is left for the RL set; after each step there were {counts}")

    def chosen() -> Iterator[Entry]:
        for name, count in taken.items():
            checking = math.ceil(len(held_out[name]) * count / max(len(train[name]), 1))  # In the same proportions.
            counts[name] |= {TRAIN: count, VALIDATION: checking}
            yield from pool.some(train[name], count) + pool.some(held_out[name], checking)

    entries = list(chosen())
    lacks_validation = settings.validation and not any(entry.split == VALIDATION for entry in entries)
    require(not lacks_validation, "no record is left for validation; raise --config.recipe.validation")
    return pool.some(entries, len(entries)), counts
