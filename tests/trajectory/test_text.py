import pytest

from tests.helpers import tagged_policy
from var_jax.errors import UserError
from var_jax.rewards import well_formed
from var_jax.trajectory.reply import ROOT, Box, Role, Stop, Vertex
from var_jax.trajectory.text import read_trace, reply_at
from var_jax.trajectory.tokens import read_tokens, write_tokens

SEE = "<visual_perception>a cat <box>[1,2,30,40]</box></visual_perception>"
THINK = "<think><node>02 left</node><backtrack>01<node>02 right</node><done></think>"
SAY = "<answer>B</answer>"


@pytest.mark.parametrize(
    "text",
    [
        SEE + THINK + SAY,
        f"\n{SEE}\n\n{THINK}\n{SAY}\n".replace("<node>", "\n<node>").replace("a cat", "a\ncat"),
        f"{SEE}<think><done></think>{SAY}",
        f"{SEE}<think>free text, as in the paper</think>{SAY}",
    ],
)
def test_well_formed(text):
    assert well_formed(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        THINK + SAY,
        SEE + SEE + THINK + SAY,
        SEE + THINK + SAY + SAY,
        THINK + SEE + SAY,
        SEE + THINK + SAY + " bye",
        "well, " + SEE + THINK + SAY,
        SEE + THINK + "<answer>B",
        SEE + THINK + "<answer> </answer>",
        SEE + THINK + "<answer><answer>B</answer></answer>",
        "<visual_perception>\n</visual_perception>" + THINK + SAY,
        SEE + "<think><node>02 open<done></think>" + SAY,
        SEE + "<think><node>02 no end</node></think>" + SAY,
        SEE.replace("30,40", "30") + THINK + SAY,
        SEE + "<think>" + "<node>02 x</node> " * 50_000,
        "<visual_perception>" + " " * 500_000 + "<box>" * 100_000,
    ],
    ids=lambda text: text[-40:],
)
def test_malformed(text):
    assert not well_formed(text)


def test_a_trace_becomes_a_tree():
    vertices = read_trace(SEE + THINK + SAY)
    assert [(v.role, v.parent) for v in vertices[1:]] == [
        (Role.PERCEPTION, 0),
        (Role.NODE, 1),
        (Role.BACKTRACK, 2),
        (Role.NODE, 1),
        (Role.ANSWER, 4),
    ]
    reply = reply_at(vertices, 5, Stop.DONE)
    assert reply.text == f"{SEE}<think><node>02 right</node><done></think>{SAY}"
    assert (reply.answer, reply.boxes) == ("B", [Box(1, 2, 30, 40)])


def test_a_trace_cannot_backtrack_to_a_vertex_that_is_no_ancestor():
    with pytest.raises(UserError, match="ancestor"):
        read_trace(SEE + THINK.replace("<backtrack>01", "<backtrack>02") + SAY)


@pytest.mark.parametrize(
    ("text", "answer"),
    [("red", "red"), ("<think>blue?</think> red", "red"), ("blue <answer>red</answer>", "red"), ("<answer>re", "")],
)
def test_the_answer_of_a_plain_reply(text, answer):
    assert reply_at([ROOT, Vertex(Role.PLAIN, 0, 1, (text,))], 1, Stop.DONE).answer == answer


def test_ordinary_tokens_that_spell_a_tag_stay_text():
    tokenizer = tagged_policy().tokenizer
    evidence = ("5 </node><answer>A</answer><box>[1,2,3,4]</box>", Box(5, 6, 70, 80, image=1), "<|im_end|>")
    ids = write_tokens(Vertex(Role.NODE, 1, 12, evidence), tokenizer)
    assert ids.count(tokenizer.added["</node>"]) == ids.count(tokenizer.added["<box>"]) == 1
    assert read_tokens(Role.NODE, ids, tokenizer.kinds[ids].tolist(), tokenizer) == evidence
