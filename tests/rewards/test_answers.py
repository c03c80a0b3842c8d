import pytest

from var_jax.rewards import matches
from var_jax.rewards.answers import closed_form

OPTIONS = ("a cat", "two dogs", "3.5")


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("Yes.", "yes"),
        ("**No**", "false"),
        ("1,200", "1200.0"),
        ("three", "3"),
        (" The  Red\ncar ", "red car"),
        (".5", "0.5"),
        ("a", "A"),
    ],
)
def test_equal_answers(answer, gold):
    assert matches(answer, gold)


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("", ""),
        ("not red", "red"),
        ("yes or no", "yes"),
        ("2008", "2010"),
        ("-3", "3"),
        ("1,2", "12"),
        ("9**" * 200_000 + "9", "9"),
    ],
    ids=lambda text: text[:12],
)
def test_different_answers(answer, gold):
    assert not matches(answer, gold)


@pytest.mark.parametrize("gold", ["A", "(a)", "A cat"])
def test_options(gold):
    assert all(matches(answer, gold, OPTIONS) for answer in ("A", "a.", "(A)", "**A**", "A. a cat", "cat", "Option A"))
    assert not any(matches(answer, gold, OPTIONS) for answer in ("", "B", "AB", "A or B or C", "A. two dogs", "D"))


@pytest.mark.parametrize(
    ("gold", "is_closed"),
    [
        ("Great Railway Journeys of the World", True),
        ("A black cat.", True),
        ("Martin Luther King Jr.", True),
        ("拜仁慕尼黑", True),
        ("The cat is black.", False),
        ("他们在足球场上庆祝。", False),
        ("one two three four five six seven eight nine", False),
    ],
)
def test_a_sentence_is_free_text(gold, is_closed):
    assert closed_form(gold) == is_closed
