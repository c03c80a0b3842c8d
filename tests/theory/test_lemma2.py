import itertools

import numpy as np

from var_jax.theory import lemma2

SOUND, CROSSING, FREE = lemma2.READINGS


def test_the_formula_by_hand():
    assert lemma2.parity([1, -1, -1, 1], [1, 2, 0, 3]) == -1
    assert lemma2.parity([1, -1, -1, 1], [1, 0, 2, 3]) == 1


def test_the_solver_finds_what_trying_every_path_does():
    for reading, bits in itertools.product(lemma2.READINGS.values(), itertools.product((1, -1), repeat=4)):
        costs, best = lemma2.graph(bits, [2, 0, 3, 1], reading), [np.inf, np.inf]
        for rows in itertools.product((0, 1), repeat=5):
            path = [lemma2.SOURCE, *(2 * layer + row for layer, row in enumerate(rows)), lemma2.SINK]
            best[rows[0]] = min(best[rows[0]], costs[path[:-1], path[1:]].sum())
        assert lemma2.first_step(costs) == np.sign(best[1] - best[0])


def test_it_holds_under_one_reading_and_the_others_are_all_ties():
    assert lemma2.check(SOUND, longest=5) | {"reading": ""} == {
        "reading": "",
        "cases": 240,
        "agree": 240,
        "ties": 0,
        "case": None,
    }
    for reading in (CROSSING, FREE):
        found = lemma2.check(reading, longest=4)
        assert found["ties"] == found["cases"] and found["case"]["found"] == 0
