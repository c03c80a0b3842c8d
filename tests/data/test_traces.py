import random

from var_jax.data.traces import MAX_NODES, from_reasoning, from_reply, sentences
from var_jax.rewards import well_formed
from var_jax.trajectory.text import read_trace

PIECES = ["A cat.", "so", "It is 1.5 m.", "\n", "猫。", "Why?", *(f"<box>[0,0,{x},9]</box>" for x in (3, 4, 5))]


def test_any_reasoning_keeps_its_words_and_has_every_box_in_its_perception():
    rng = random.Random(0)
    for _ in range(300):
        reasoning = " ".join(["Look.", *rng.choices(PIECES, k=rng.randrange(60))])
        trace = from_reasoning(reasoning, "yes")
        _, perception, *nodes, _ = read_trace(trace)
        assert well_formed(trace) and len(nodes) <= MAX_NODES
        assert {box for node in nodes for box in node.boxes} <= set(perception.boxes)
        kept = "".join(vertex.content for vertex in (perception, *nodes))
        assert sorted("".join(kept.split())) == sorted(
            "".join(reasoning.replace("<box>", "").replace("</box>", "").split())
        )


def test_sentences_do_not_end_at_a_number_or_a_title():
    assert sentences("1. Dr. Who is 1.8 m tall, e.g. here. Really?\nYes") == [
        "1. Dr. Who is 1.8 m tall, e.g. here.",
        "Really?",
        "Yes",
    ]


def test_a_sampled_reply_becomes_nodes_whose_boxes_are_in_the_perception():
    reply = "<visual_perception> a cat </visual_perception>\n"
    reply += "<think>It sits. See <box>[1,2,3,4]</box>.</think><answer>no</answer>"
    contents = [vertex.content for vertex in read_trace(from_reply(reply))[1:]]
    assert contents == ["a cat[1,2,3,4]", "It sits.", "See [1,2,3,4].", "no"]
