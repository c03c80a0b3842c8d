import random

import pytest

from var_jax.evaluation import official
from var_jax.evaluation.reading import choice, yes_or_no
from var_jax.evaluation.saved import said_in
from var_jax.rewards import matches

OPTIONS = ("a cat", "two dogs", "more than 5", "5")


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Based on the chart, the answer is (C)", "C"),
        ("Answer: **D**", "D"),
        ("Not (A). Final answer: D", "D"),
        ("<think>The answer is A.</think><answer>B</answer>", "B"),
        ("b", "B"),
        ("(b) two dogs", "B"),
        ("B. a cat", "B"),
        ("So we get \\boxed{C}.", "C"),
        ("A looks right at first, but no.\n\nD", "D"),
        ("A red collar shows that these are two dogs.", "B"),
        ("The answer is a cat.", "A"),
        ("It is not a cat but two dogs", "B"),
        ("There are more than 5.", "C"),
        ("The dogs (B) are nearer than the cat (A).", "B"),
        ("E", None),
        ("A or B", None),
        ("A, B, C, D", None),
        ("The answer is A or B.", None),
        ("AB", None),
        ("I count 5.5 of them", None),
        ("Neither a cat nor two dogs.", None),
        ("<think>It may be A", None),
        ("", None),
    ],
)
def test_a_choice_is_read_and_never_guessed(reply, letter):
    assert choice(said_in(reply)["answer"], OPTIONS) == letter


def test_a_letter_wins_over_an_option_that_reads_like_one():
    assert choice("B", ("c", "D", "b", "a")) == "B" and choice("It is a thing", ("c", "D", "b", "a")) is None


def test_a_sentence_is_scored_on_the_verdict_that_it_states():
    replies = ["Yes, there is a notebook.", "I know not. NO!", "Yes and no", "Nothing"]
    assert list(map(yes_or_no, replies)) == ["yes", "no", None, None]
    assert list(map(official.pope_says_yes, ["There is not one", "No, none", "A cat. No dog", "", "NO"])) == [
        0,
        0,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("reply", "gold", "is_right"),
    [
        ("95", "100", True),
        ("100", "95", False),
        ("0", "0", True),
        ("0.0", "0", False),
        ("45%", "0.45", True),
        ("45%", "45", False),
        ("1,200", "1200", False),
        ("YES", "Yes", True),
        ("2008", "2010", True),
    ],
)
def test_relaxed_accuracy(reply, gold, is_right):
    assert official.chart_matches(reply, gold) == is_right


def test_that_leniency_stays_out_of_the_reward():
    assert not matches("2008", "2010")


def test_mmmus_own_reading():
    replies = [
        "(A) is wrong, so (B)",
        "I pick C over A here",
        "B. two dogs",
        "In this picture I see two dogs",
        "two dogs",
    ]
    assert [official.mmmu_choice(reply, OPTIONS) for reply in replies] == ["B", "A", None, "B", None]
    cases = [
        ("So x = 1,200.004", "1200.004"),
        ("It is 3.431", "3.429"),
        ("The result is Tampa Bay", "Tampa"),
        ("12 is far. 7", "12"),
    ]
    assert [official.mmmu_open(reply, [gold]) for reply, gold in cases] == [True, True, True, False]


def test_any_text_is_read_without_an_exception():
    rng = random.Random(0)
    pieces = ["A", "I", "Z", "(", ")", " ", "\n", "answer is ", "than ", "not ", ".", "**", "5", "é", "1e999"]
    for _ in range(2000):
        reply = "".join(rng.choices(pieces, k=rng.randrange(12)))
        assert {choice(reply, OPTIONS), official.mmmu_choice(reply, OPTIONS)} <= {None, *"ABCD"}
        assert {official.mmmu_open(reply, ["5"]), official.chart_matches(reply, "5")} <= {True, False}
