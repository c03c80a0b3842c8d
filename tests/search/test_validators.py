import pytest

from var_jax.data.images import Frame
from var_jax.data.prompts import Prompt
from var_jax.data.record import Query, Record
from var_jax.search.validators import Check, Tools, coherence, geometric, semantic
from var_jax.trajectory.reply import Box, Role, Vertex

PROMPT = Prompt(Query("What colour?"), (), (Frame((100, 50), (112, 56)),))
CAT, DOG = Box(0, 0, 20, 20), Box(50, 10, 100, 50)
GOLD = Record(PROMPT.query, "red", (CAT,))


def check(*evidence, last=Role.NODE, labels=None):
    roles = [Role.PERCEPTION, *[Role.NODE] * (len(evidence) - 2), last][: len(evidence)]
    return Check(PROMPT, [Vertex(role, 0, 1, part) for role, part in zip(roles, evidence, strict=True)], labels)


def rejects(validator, check, says="", chance=1.0, max_overlap=1.0):
    tools = Tools(
        lambda questions: [says] * len(questions), lambda checks: [chance] * len(checks), 0.5, 0.5, max_overlap
    )
    return validator([check], tools).get(check)


@pytest.mark.parametrize(
    ("case", "rejected"),
    [
        (check((CAT, DOG)), False),
        (check(("nothing",)), False),
        (check((Box(20, 0, 10, 20),)), True),
        (check((Box(90, 0, 101, 20),)), True),
        (check((CAT, DOG), (Box(1, 1, 20, 20),)), False),
        (check((CAT,), (CAT, DOG)), True),
        (check((CAT,), labels=GOLD), False),
        (check((DOG,), labels=GOLD), True),
        (check(("nothing",), labels=GOLD), True),
        (check((CAT, DOG), (DOG,), labels=GOLD), True),
        (check((CAT,), labels=Record(PROMPT.query, "none", ())), True),
        (check((DOG,), labels=Record(PROMPT.query, "red", None)), False),
    ],
)
def test_geometric(case, rejected):
    assert bool(rejects(geometric, case)) == rejected


def test_a_perception_may_repeat_a_box_unless_its_overlap_is_limited():
    half = Box(0, 0, 20, 10)  # Of the cat, so their IoU is 0.5.
    assert not rejects(geometric, check((CAT, DOG, CAT)))
    assert not rejects(geometric, check((CAT, DOG, half)), max_overlap=0.5)
    assert "seen twice" in rejects(geometric, check((CAT, DOG, half)), max_overlap=0.49).reason
    assert not rejects(geometric, check((CAT,), (CAT, CAT)), max_overlap=0.49)  # A node may point twice.


def test_semantic_without_labels_judges_a_closed_answer_and_returns_to_the_root():
    answered = check(("a blue cat",), ("blue",), last=Role.ANSWER)
    assert not rejects(semantic, answered, says="Blue.")
    assert rejects(semantic, answered, says="red").back_to == 0
    assert not rejects(semantic, check(("a blue cat",)), says="red")
    assert not rejects(semantic, check(("a cat",), ("word " * 20,), last=Role.ANSWER), says="red")


def test_semantic_with_labels_judges_the_perception_and_never_the_answer():
    assert rejects(semantic, check(("a blue cat",), labels=GOLD), says="blue")
    assert not rejects(semantic, check(("a red cat",), labels=GOLD), says="red")
    assert not rejects(semantic, check(("a red cat",), ("blue",), last=Role.ANSWER, labels=GOLD), says="green")


def test_coherence_judges_nodes_by_its_threshold():
    assert rejects(coherence, check(("a cat",), ("so a dog",)), chance=0.49)
    assert not rejects(coherence, check(("a cat",), ("so a pet",)), chance=0.5)
    assert not rejects(coherence, check(("a cat",)), chance=0.0)
