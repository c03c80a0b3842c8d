import json

import pytest

from tests.helpers import noise
from tests.sources import conversation, read, write
from var_jax.data.traces import boxes_in
from var_jax.errors import UserError
from var_jax.rewards import well_formed
from var_jax.trajectory.reply import Box
from var_jax.trajectory.text import read_trace

CAT, MAT = Box(10, 15, 50, 45), Box(0, 30, 100, 60)
A = "pics/a.jpg"


def said(record):
    return [vertex.content for vertex in read_trace(record.trace)[1:]]


def test_vgr_has_fractions_stray_tags_and_a_final_answer(folder):
    reply = (
        "<think>I must find the pet. Look here <SOT>[0.1, 0.25, 0.5, 0.75]<EOT><image>\nIt is a cat.<image> "
        "So it purrs.\nThe mat <sot>[0.0, 0.5, 1.0, 1.0]<eot> is red. <EOT>Done.</think>\n"
        "That settles it. **Final answer:** a cat"
    )
    (record,) = read(write(folder / "vgr.parquet", [conversation("<image>\nWhat pet?", reply, image=A)]))
    assert (record.query.question, record.answer, record.boxes) == ("What pet?", "a cat", (CAT, MAT))
    perception = "Look here [10,15,50,45] It is a cat. The mat [0,30,100,60] is red."
    assert said(record) == [perception, "I must find the pet.", "So it purrs.", "Done.", "That settles it.", "a cat"]


def test_treevgr_sft_has_pixels_and_counts_a_repeated_box_once(folder):
    reply = "<think>A cat <box>[10,15,50,45]</box> sits. So <box>[10,15,50,45]</box> rests.</think><answer>B</answer>"
    row = conversation("<image>What?\nA. a dog\nB. a cat\nAnswer with the letter.", reply, images=[A], system="Think.")
    (record,) = read(write(folder / "sft.json", [row]))
    assert (record.query.question, record.query.options) == ("What?\nAnswer with the letter.", ("a dog", "a cat"))
    assert record.boxes == (CAT,) and said(record) == ["A cat [10,15,50,45] sits.", "So [10,15,50,45] rests.", "B"]


def test_treevgr_rl_has_instances_and_options_in_its_problem(folder):
    problem = "<image>\nHow many cars? Options: (A) 1 (B) 2 (or so) (C) 3"
    row = {"images": [A], "problem": problem, "answer": "C", "target_instances": [{"name": "car", "bbox": list(CAT)}]}
    (record,) = read(write(folder / "rl.parquet", [row]))
    assert (record.query.question, record.query.options) == ("How many cars?", ("1", "2 (or so)", "3"))
    assert (record.answer, record.boxes) == ("C", (CAT,))


@pytest.mark.parametrize("stored", [lambda file: file, lambda file: {"bytes": file, "path": None}])
def test_easyr1_holds_its_images_and_does_not_declare_its_boxes(folder, stored):
    image = (folder / A).read_bytes()
    row = {"images": [stored(image)], "problem": "<image>Find x.", "answer": "48", "level": 3}
    (record,) = read(write(folder / "train.parquet", [row]))
    assert (record.query.images, record.query.question, record.extras) == ((image,), "Find x.", {"level": 3})
    file = write(folder / "train.parquet", [row | {"bbox": [100, 250, 400, 500]}])
    with pytest.raises(UserError, match=r"row 1: .* does not say .* --boxes=xyxy\|xywh --box_units="):
        read(file)
    assert read(file, boxes="xywh", box_units="0-1000")[0].boxes == (CAT,)


def test_qwens_boxes_are_thousandths_in_its_tags_and_undeclared_in_its_json(folder):
    tagged = "<|object_ref_start|>the cat<|object_ref_end|><|box_start|>(100,250),(500,750)<|box_end|>"
    (record,) = read(write(folder / "a.json", [conversation("<image>Where?", tagged, image=A)]))
    assert (record.boxes, record.answer) == ((CAT,), "the cat")
    as_json = json.dumps([{"bbox_2d": [100, 250, 500, 750], "label": "cat"}])
    file = write(folder / "a.json", [conversation("<image>Where?", as_json, image=A)])
    with pytest.raises(UserError, match="prepare it with --box_units"):
        read(file)
    assert [(each.boxes, each.answer) for each in read(file, box_units="0-1000")] == [((CAT,), "cat")]


def test_each_turn_is_a_record_that_quotes_the_earlier_ones_and_has_only_their_images(folder):
    second = [{"type": "text", "text": "And now?"}, {"type": "image"}]
    turns = [
        ("system", "Be brief."),
        ("user", "<image>Who?"),
        ("assistant", "Ann"),
        ("user", second),
        ("assistant", "Bo"),
    ]
    row = {"messages": [{"role": role, "content": content} for role, content in turns], "images": [A, A]}
    one, two = read(write(folder / "a.json", [row]))
    assert (one.query.question, one.answer, len(one.query.images)) == ("Who?", "Ann", 1)
    assert (two.query.question, len(two.query.images)) == ("User: Who?\nAssistant: Ann\nUser: And now?", 2)
    assert (two.boxes, two.trace, two.extras) == (None, None, {"system": "Be brief."})


def test_ssui_style_reasoning_is_a_trace_or_with_no_answer_the_reference(folder):
    row = {"image": A, "query": "May I jump?", "reasoning": "This is a cliff. A jump would kill."}
    bare, answered = read(write(folder / "a.jsonl", [row, row | {"answer": "No."}]))
    assert (bare.answer, bare.trace, bare.boxes) == (row["reasoning"], None, None)
    assert said(answered) == ["This is a cliff.", "A jump would kill.", "No."]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (conversation("<image><image>Q", "A", images=[A]), "1 images for 2 <image> tags"),
        (conversation("<image>Q", "A", photo=A), "0 images for 1 <image> tags"),
        (conversation("<image>Q", "<think>Hm.</think>", image=A), "no answer"),
        (conversation("<image>Q", "<think>Hm, it is", image=A), "no answer"),
        (conversation("<video>Q", "A", videos=["a.mp4"]), "not video"),
        (conversation("Q", "<think>a <SOT>[10, 15, 50, 45]<EOT></think>A", image=A), "read as xyxy in 0-1"),
        ({"conversations": [{"from": "human", "value": "Q"}]}, "no answer"),
        ({"messages": [{"role": "tool", "content": "Q"}]}, "by 'tool'"),
    ],
)
def test_a_bad_conversation_is_named(folder, row, message):
    with pytest.raises(UserError, match=f"a.json, record 1: .*{message}"):
        read(write(folder / "a.json", [row]))


@pytest.mark.reference
def test_the_published_records_load(reference, tmp_path):
    """They come without their images."""
    real = reference / "training-records"
    for name in ["mllm_demo_data/1.jpg", "mllm_demo_data/2.jpg", "mllm_demo_data/3.jpg", "a.jpg"] + [
        f"demo/images/{number}.png" for number in (10095, 10149)
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        noise(800, 600).save(tmp_path / name)
    llama = read(real / "llamafactory_mllm_demo.json", images=str(tmp_path))
    assert [len(record.query.images) for record in llama] == [1, 2, 1, 1, 1, 1] * 2
    assert (llama[6].query.question, llama[7].answer) == ("他们是谁？", "他们在足球场上庆祝。")  # noqa: RUF001
    qwen = read(real / "qwen_vl_finetune_single_images.json", images=str(tmp_path))
    assert [record.answer for record in qwen] == ["Yes", "6", "2014"] and qwen[2].query.question.endswith("51?")

    # These are fragments of reasoning, so the rows around them are ours.
    thoughts = [
        "\n".join(row["think_excerpts"]) for row in json.loads((real / "treevgr_sft_excerpts.json").read_text())
    ]
    rows = [conversation("<image>Q", f"<think>{text}</think><answer>A</answer>", images=["a.jpg"]) for text in thoughts]
    records = read(write(tmp_path / "sft.json", rows))
    assert [len(record.boxes) for record in records] == [3, 1, 1] and records[2].boxes == (Box(0, 0, 299, 475),)
    for record, text in zip(records, thoughts, strict=True):
        assert well_formed(record.trace) and read_trace(record.trace)[1].boxes[0] == boxes_in(text)[0]
