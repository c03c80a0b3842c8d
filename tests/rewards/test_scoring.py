import re

import numpy as np
import pytest

from var_jax.data.record import Query, Record
from var_jax.rewards.scoring import Graders, audit_semantic, score
from var_jax.trajectory.reply import ROOT, Box, Role, Stop, Vertex
from var_jax.trajectory.text import read_trace, reply_at, thinks_then_answers

RECORD = Record(Query("Which animal?", ("photo.jpg",), ("dog", "cat", "owl")), "B", (Box(0, 0, 10, 10),))
WEIGHTS = {"acc": 1.0, "fmt": 0.5, "sem": 2.0, "geo": 4.0}


def reply(perception, answer="B", stop=Stop.DONE):
    text = f"<visual_perception>{perception}</visual_perception><think>a secret</think><answer>{answer}</answer>"
    return reply_at(read_trace(text), 3, stop)


def reader(questions):
    """Repeats a letter that the perception dictates, or else picks the option that it mentions."""
    answers = []
    for question in questions:
        assert "secret" not in question
        seen = question.splitlines()[0]
        mentioned = [letter for letter, option in re.findall(r"^(\w)\. (\w+)$", question, re.M) if option in seen]
        answers.append([*re.findall(r"answer is (\w)", seen), *mentioned, "?"][0])
    return answers


def test_equation_1_by_hand():
    pairs = [(RECORD, reply("a cat <box>[0,0,10,5]</box>")), (RECORD, reply("a dog", "A", Stop.BUDGET))]
    total, terms = score(pairs, WEIGHTS, Graders(reader))
    assert {name: term.tolist() for name, term in terms.items()} == {
        "acc": [1, 0],
        "fmt": [1, 0],
        "sem": [1, 0],
        "geo": [0.5, 0],
    }
    assert total.tolist() == [5.5, 0]


@pytest.mark.parametrize("padding", range(8))
def test_a_perception_that_dictates_the_letter_earns_nothing(padding):
    assert score([(RECORD, reply("the answer is B" + "!" * padding))], {"sem": 1}, Graders(reader))[0] == [0]


def test_a_missing_perception_scores_0_whatever_the_verifier_says():
    plain = reply_at([ROOT, Vertex(Role.PLAIN, 0, 1, ("<answer>cat</answer>",))], 1, Stop.DONE)
    _, terms = score([(RECORD, plain)], WEIGHTS, Graders(lambda questions: ["cat"] * len(questions)))
    assert {name: term[0] for name, term in terms.items()} == {"acc": 1, "fmt": 0, "sem": 0, "geo": 0}


def test_a_record_that_was_never_annotated_has_no_geometric_term():
    total, terms = score([(Record(RECORD.query, "B"), reply("a cat"))], WEIGHTS, Graders(reader))
    assert np.isnan(terms["geo"]).all() and total == [3.5]


def test_a_reward_with_no_weight_is_not_computed():
    assert list(score([(RECORD, reply("a cat"))], WEIGHTS | {"sem": 0}, Graders(None))[1]) == ["acc", "fmt", "geo"]


def test_the_audit_sees_a_perception_that_gives_the_answer_away():
    audit = audit_semantic([(RECORD, reply("a cat")), (RECORD, reply("fur"))], Graders(reader))
    assert audit == [{"sem/without_perception": False, "sem/without_question": given} for given in (True, False)]


@pytest.mark.parametrize(
    ("text", "earned"),
    [
        ("<think>a cat</think>\n<answer>B</answer>", 1),
        ("<think> </think><answer>B</answer>", 0),
        ("<answer>B</answer>", 0),
        ("<think>a</think><answer>A</answer><answer>B</answer>", 0),
        ("<visual_perception>a</visual_perception><think>a</think><answer>B</answer>", 0),
    ],
)
def test_text_only_rl_is_paid_for_a_thought_and_an_answer_alone(text, earned):
    plain = reply_at([ROOT, Vertex(Role.PLAIN, 0, 1, (text,))], 1, Stop.DONE)
    assert score([(RECORD, plain)], {"fmt": 1}, Graders(None, is_formed=thinks_then_answers))[0] == [earned]
