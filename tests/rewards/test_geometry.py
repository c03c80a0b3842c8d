import numpy as np
import pytest

from var_jax.rewards import geometric
from var_jax.rewards.geometry import iou
from var_jax.trajectory.reply import Box

HIT, OTHER, STRAY = (0, 0, 10, 10), (20, 20, 30, 30), (50, 50, 60, 60)


def test_equation_3_by_hand():
    # Recall (1/3 + 0) / 2, precision 1/3.
    assert geometric([(5, 0, 15, 10)], [HIT, OTHER]) == pytest.approx(0.25)
    assert geometric(np.array([HIT, OTHER]), np.array([OTHER, HIT])) == 1


def test_repeating_a_good_box_gains_nothing():
    assert geometric([HIT, STRAY], [HIT, OTHER]) == 0.5
    assert geometric([HIT] * 9 + [(0, 0, 10, 10.5), STRAY], [HIT, OTHER]) == 0.5


def test_empty_sets():
    assert (geometric([], [HIT]), geometric([], []), geometric([HIT], [])) == (0, 1, 0)


@pytest.mark.parametrize(
    "box",
    [
        (10, 10, 0, 0),
        (5, 5, 5, 5),
        (0, 0, "wide", 1),
        (0, 0, np.nan, 1),
        (0, 0, np.inf, 9),
        (1, 2),
        None,
        (0, 0, 10**999, 1),
    ],
)
def test_a_malformed_box_is_a_miss(box):
    assert (geometric([box], [HIT]), geometric([box, HIT], [HIT]), geometric([box], [box])) == (0, 0.75, 0)


def test_boxes_on_different_images_do_not_overlap():
    assert geometric([Box(*HIT, image=1)], [Box(*HIT, image=0)]) == 0


def test_iou_against_counting_pixels():
    rng = np.random.default_rng(0)
    for _ in range(200):
        boxes = [Box(*np.sort([rng.choice(13, 2, replace=False) for _ in "xy"]).T.ravel()) for _ in "ab"]
        a, b = masks = np.zeros((2, 12, 12), bool)
        for mask, (x1, y1, x2, y2) in zip(masks, boxes, strict=True):
            mask[y1:y2, x1:x2] = True
        assert iou(*boxes) == pytest.approx((a & b).sum() / (a | b).sum())
