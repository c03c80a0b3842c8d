import math

import pytest

from var_jax.errors import UserError
from var_jax.search.settings import SearchSettings
from var_jax.theory import lemma1
from var_jax.theory.estimates import estimate
from var_jax.theory.lemma1 import Lemma1
from var_jax.theory.scripted import Script, simulate
from var_jax.theory.trials import trial
from var_jax.trajectory.reply import Stop, surviving
from var_jax.trajectory.text import read_trace, reply_at

TRIALS = 600  # With one depth throughout, the kernel is compiled once.
LEMMA = Lemma1(gamma=0.5, delta=0.1, max_depth=10)


def test_equation_4_and_5_by_hand():
    assert (LEMMA.epsilon, LEMMA.max_children, LEMMA.max_leaves, LEMMA.success) == (0.0025, 10, 81, 0.8)
    assert lemma1.advance(0.5, 0.4, tries=3) == pytest.approx(0.5 * (1 - 0.4**3) / (1 - 0.4))
    assert lemma1.guarantee(0.5, 0.0025, 10, 10) == pytest.approx(0.8)
    assert lemma1.guarantee(0.5, 0.0, 10, 10) == pytest.approx(1 - 20 * math.exp(-5))
    assert lemma1.guarantee(0.5, 0.2, 10, 10) == 0
    with pytest.raises(UserError, match="delta"):
        Lemma1(0.5, 0.5, 10)


def exactly(script, tries):
    """The chance of success by recursion from the chain's end. A vertex that has used its tries sends the search up."""
    success, used_up = 1.0, 0.0
    undone = script.recovers
    if script.slip == 1:  # The wrong vertex has to use its own tries, each with a backtrack.
        undone **= tries
    for _ in range(script.steps):
        again = script.right * used_up + (1 - script.right) * undone
        success, used_up = script.right * success * sum(again**k for k in range(tries)), again**tries
    return success


@pytest.mark.parametrize(
    ("script", "tries"),
    [(Script(4, 0.5, 1.0), 2), (Script(9, 0.7, 0.8), 3), (Script(3, 0.6, 0.85, 1.0, 1), 3), (Script(5, 0.8, 1.0), 1)],
)
def test_the_kernel_succeeds_as_often_as_a_recursion_says(script, tries):
    expected = exactly(script, tries)
    found = simulate(script, tries, 10, TRIALS).succeeded.mean()
    assert found == pytest.approx(expected, abs=3.5 * math.sqrt(expected * (1 - expected) / TRIALS))


def test_leaves_are_counted():
    assert not simulate(Script(9, 1.0, 1.0), 3, 10, TRIALS).leaves.any()
    assert (simulate(Script(9, 0.0, 1.0), 4, 10, TRIALS).leaves == 4).all()
    assert (simulate(Script(9, 0.0, 1.0, 1.0, 1), 4, 10, TRIALS).leaves == 16).all()
    # With tries to spare, each step fails a geometric number of times.
    assert simulate(Script(9, 0.6, 1.0), 50, 10, TRIALS).leaves.mean() == pytest.approx(9 * 0.4 / 0.6, rel=0.08)


def test_the_lemma_holds_only_for_backtracks_that_land_exactly():
    exact, far, short = (trial(LEMMA, landing, TRIALS) for landing in ("exact", "too far", "not far enough"))
    assert exact["success_interval"][0] > 0.8 and not exact["over_the_bound"]
    assert far["success_fails"] and short["successes_over_the_bound"] > TRIALS / 4


def test_a_policy_is_estimated_from_its_trees():
    def trace(steps, answer="x", seen="a<box>[0,0,5,5]</box>"):
        return read_trace(
            f"<visual_perception>{seen}</visual_perception><think>{steps}<done></think><answer>{answer}</answer>"
        )

    right, wrong = "<node>02 b</node>", "<node>02 c</node>"
    trees = [
        trace(right, seen="a<box>[1,1,6,6]</box>"),  # 3 right tries.
        trace(f"{wrong}<backtrack>01{right}"),  # 3 right, and a wrong one that is undone.
        trace(wrong),  # 1 right, and a wrong one that stays, though the answer is the right word.
        trace(f"{right}<backtrack>01{right}"),  # 4 right, and one of them abandoned.
    ]
    searches = [(0, reply_at(tree, len(tree) - 1, Stop.DONE), surviving(trace(right))) for tree in trees]
    found = estimate(searches, SearchSettings(max_children=2))
    assert (found["gamma"], found["epsilon_of_recovery"], found["observed"]) == (11 / 13, 0.5, 0.75)
    assert (found["right_steps_abandoned"], found["epsilon_of_progress"]) == (1 / 11, 0)
    assert found["predicted"] == pytest.approx((11 / 13 * (1 + 1 / 13)) ** 3)
