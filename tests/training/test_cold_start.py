import dataclasses

import numpy as np
import pytest

from tests.helpers import noise, tagged_policy
from var_jax.data.prompts import PROBE, Processor
from var_jax.data.record import Query, Record
from var_jax.data.scenes.suites import scene_record
from var_jax.qwen.policy import Limits
from var_jax.rewards import well_formed
from var_jax.training.cold_start import ColdStartSettings, cold_start_trees
from var_jax.trajectory import grammar
from var_jax.trajectory.reply import Box
from var_jax.trajectory.tree import lay_out

BOX = "<box>[100,50,320,240]</box>"
TRACE = f"<visual_perception>a cat{BOX}</visual_perception><think>on the mat{BOX}</think><answer>yes</answer>"
RECORD = Record(Query("A cat?", (noise(640, 480),)), "yes", (Box(100, 50, 320, 240),), TRACE)


def trees_of(record, seed=0, limits=None, records=None, **settings):
    processor = dataclasses.replace(Processor.of(tagged_policy()), limits=limits or Limits())
    rng = np.random.default_rng(seed)
    settings = ColdStartSettings(**{"wrong_branch_rate": 0.0, "verifier_rate": 0.0} | settings)
    return cold_start_trees(record, rng, records=records or [record], processor=processor, settings=settings)


def paths(root):
    """For each leaf: its path's text after the prompt, and the part of that which has a loss."""
    tree, decode = lay_out([root]), tagged_policy().tokenizer.decode
    for leaf in np.flatnonzero(tree.end == np.arange(len(tree.end)) + 1):
        line = np.flatnonzero(tree.end[: leaf + 1] > leaf)
        yield (
            decode(tree.tokens[line]).partition("assistant\n")[2],
            decode(tree.tokens[line][tree.targets.weight[line] > 0]),
        )


@pytest.mark.parametrize(
    ("limits", "box"), [(Limits(), "[101,50,322,238]"), (Limits(max_pixels=80_000), "[48,23,154,112]")]
)
def test_the_loss_covers_the_reply_alone_with_boxes_in_the_resized_image(limits, box):
    ((text, learnt),) = paths(*trees_of(RECORD, limits=limits))
    assert learnt == text
    assert text == (
        f"<visual_perception>a cat<box>{box}</box></visual_perception><think><node>02 on the mat<box>{box}</box></node>"
        "<done></think><answer>yes</answer><|im_end|>"
    )


def test_a_wrong_branch_teaches_its_backtrack_and_probe_but_never_its_text():
    found = dict(paths(*trees_of(RECORD, wrong_branch_rate=1.0)))
    seen = "<visual_perception>a cat<box>[101,50,322,238]</box></visual_perception><think>"
    node = "<node>02 on the mat<box>[101,50,322,238]</box></node>"
    assert list(found.values())[1:] == [seen + node + " yes", seen + "<backtrack>01", seen + " no", "<backtrack>00"]
    _, right, wrong_node, probed, wrong_look = found
    assert right == seen + node + PROBE + " yes" and probed.endswith(PROBE + " no")
    assert wrong_node.startswith(seen + "<node>02 on the mat<box>") and node not in wrong_node
    assert wrong_look.startswith("<visual_perception>a cat<box>") and seen not in wrong_look


def test_the_verifier_example_has_no_image_and_a_relettered_answer():
    record = dataclasses.replace(RECORD, query=dataclasses.replace(RECORD.query, options=("no", "yes")), answer="B")
    _, example = trees_of(record, verifier_rate=1.0)
    tree, ((_, learnt),) = lay_out([example]), paths(example)
    assert not tree.images and learnt[0] in "CD"
    assert f"\n{learnt[0]}. yes\n" in tagged_policy().tokenizer.decode(tree.tokens)


@pytest.mark.parametrize(
    "record",
    [
        *(scene_record("full", "train", index) for index in range(6)),
        dataclasses.replace(RECORD, trace=None),
        dataclasses.replace(RECORD, trace=TRACE.replace("[100,50,320", "00[-0.9,50,640.5")),
        dataclasses.replace(RECORD, trace=None, boxes=()),
        Record(Query("?", (noise(56, 56), noise(90, 60))), "no", (Box(0.1, 0.1, 0.2, 5, image=1),)),
    ],
)
def test_every_target_is_well_formed_and_follows_the_grammar(record):
    (root,) = trees_of(
        record, records=[scene_record("easy", "train", index) for index in range(9)], wrong_branch_rate=0.7
    )
    (reply,) = [text for text, _ in paths(root) if text.endswith("<|im_end|>")]
    assert well_formed(reply.removesuffix("<|im_end|>"))
    tokenizer, phase = tagged_policy().tokenizer, grammar.START
    for kind in tokenizer.kinds[tokenizer.pretrained.encode(reply)]:
        assert grammar._LEGAL[phase] >> kind & 1
        phase = grammar._NEXT[phase, kind]
    assert phase == grammar.END


@pytest.mark.parametrize(
    ("change", "branch", "learnt"),
    [
        (
            ("a cat", "a dog"),
            "a dog<box>[101,50,322,238]</box></visual_perception><think><node>02 on the",
            "<backtrack>00",
        ),
        (("on the mat", "in the air\nso high"), "</box></node><backtrack>01", "<think><backtrack>01"),
    ],
)
def test_a_failed_reply_is_abandoned_back_to_where_it_left_the_right_one(change, branch, learnt):
    same_steps = TRACE.replace("yes", "no")
    record = dataclasses.replace(RECORD, wrong_traces=(same_steps.replace(*change), same_steps))
    right, (text, loss) = paths(*trees_of(record, wrong_branch_rate=1e-9))
    assert [right] == list(paths(*trees_of(record)))
    assert branch in text and change[1][:5] in text and loss.endswith(learnt) and change[1][:5] not in loss
