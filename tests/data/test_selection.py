"""Splitting and mixing."""

import collections
import random

import pytest

from var_jax.data.mixing import quotas
from var_jax.data.record import Query, Record
from var_jax.data.splitting import Splitter
from var_jax.errors import UserError


def record(**extras):
    return Record(Query("Q", name="row 1"), "A", extras=extras)


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3, 0.75])
def test_no_image_is_on_both_sides_and_the_share_is_kept(share):
    rng, split_of, sides = random.Random(0), Splitter(share), collections.defaultdict(set)
    for _ in range(3000):
        images = [b"%d" % rng.randrange(1000) for _ in range(rng.choice([1, 1, 2]))]
        for image in images if (split := split_of(record(), images)) else ():
            sides[image].add(split)
    assert all(len(splits) == 1 for splits in sides.values())
    split_of = Splitter(share)
    assert [split_of(record(), [b"%d" % image]) for image in range(1000)].count("validation") == round(1000 * share)


def test_a_column_groups_records_or_names_their_splits():
    by_patient = Splitter(0.2, "patient")
    splits = [by_patient(record(Patient=index % 5), [b"%d" % index]) for index in range(10)]
    assert splits[:5] == splits[5:] and splits.count("validation") == 2
    assert [Splitter(0, "split")(record(split=name), []) for name in ("Train", "val")] == ["train", "validation"]
    with pytest.raises(UserError, match="row 1: `split` is 'test'"):
        Splitter(0, "split")(record(split="test"), [])
    with pytest.raises(UserError, match=r"row 1 has no `patient` .*\['id'\]"):
        by_patient(record(id=3), [])


@pytest.mark.parametrize(
    ("weights", "total", "taken"),
    [
        ((3, 1, 0), 40, (30, 10, 0)),
        ((1, 1, 1), 105, (50, 50, 5)),
        ((1, 9, 1), 100, (35, 60, 5)),
        ((1, 1, 1), 999, (100, 60, 5)),
    ],
)
def test_quotas_by_hand(weights, total, taken):
    assert tuple(quotas({"a": 100, "b": 60, "c": 5}, dict(zip("abc", weights, strict=True)), total).values()) == taken
