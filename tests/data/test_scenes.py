"""The scenes' labels, against a solver that reads only the question and the pixels."""

import re

import numpy as np
import pytest
import scipy.ndimage

from var_jax.data.images import open_image
from var_jax.data.pipeline import batches, epochs
from var_jax.data.record import each
from var_jax.data.scenes import builder, world
from var_jax.data.scenes.suites import LEVELS, SUITES, scene_record
from var_jax.rewards import well_formed


def look(image):
    pixels = np.asarray(image)
    for colour, rgb in world.COLOURS.items():
        for rows, columns in scipy.ndimage.find_objects(scipy.ndimage.label((pixels == rgb).all(-1))[0]):
            mask = (pixels[rows, columns] == rgb).all(-1)
            (shape,) = [shape for shape in world.SHAPES if np.array_equal(mask, world._stencil(shape, len(mask)))]
            yield {
                "colour": colour,
                "shape": shape,
                "side": len(mask),
                "box": (columns.start, rows.start, columns.stop, rows.stop),
            }


def solve(question, things):
    if match := re.fullmatch(r"What colour is the small (\w+)\?", question):
        return [t["colour"] for t in things if t["shape"] == match[1] and t["side"] < world.LARGE] or ["none"]
    *hops, asked = re.findall("shape|colour", question)
    here = [thing for thing in things if f"at {thing['colour']}." in question]
    for hop in hops:
        here = [other for thing in here for other in things if other is not thing and other[hop] == thing[hop]]
    return [thing[asked] for thing in here]


@pytest.mark.parametrize("level", LEVELS)
def test_each_question_has_exactly_its_gold_answer_and_exact_boxes(level):
    for index in range(300):
        record = scene_record(level, "test", index)
        things = list(look(record.query.images[0]))
        assert solve(record.query.question, things) == [record.answer]
        assert {tuple(box) for box in record.boxes} <= {thing["box"] for thing in things}
        assert bool(record.boxes) == (record.answer != "none") and well_formed(record.trace)


def test_test_scenes_are_unseen():
    def pictures(split):
        return {scene_record("easy", split, index).query.images[0].tobytes() for index in range(600)}

    test = pictures("test")
    assert len(test) == 600 and not test & (pictures("train") | pictures("pretrain") | pictures("validation"))


def test_the_tfds_data_set_gives_back_its_records(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "SPLITS", {"train": 6, "test": 24})
    stored = list(each(builder.load_scenes("full", "test", tmp_path)))
    assert [record.extras["suite"] for record in stored] == list(SUITES) * 8
    for index, record in enumerate(stored):
        drawn = scene_record("full", "test", index)
        assert vars(record) | {"query": record.query.question} == vars(drawn) | {"query": drawn.query.question}
        assert open_image(record.query.images[0]).tobytes() == drawn.query.images[0].tobytes()


def test_batches_cover_each_epoch_once_in_a_seeded_order():
    def order(seed):
        return [x for batch in batches(epochs(range(10), seed), list, batch_size=4, steps=range(5)) for x in batch]

    assert sorted(order(0)[:10]) == sorted(order(0)[10:]) == list(range(10))
    assert order(0) == order(0) != order(1)
