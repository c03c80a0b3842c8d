"""The paper's recipe, on look-alikes of VGR and SSUI, with a small base model that was taught what to reply."""

import dataclasses
import json
import re
import shutil

import pytest
from var_jax.experiments.config_flag import resolve

from tests.helpers import base_policy, noise, overrides, packed, save_model
from tests.runs import metrics_of
from tests.servers import Endpoint, serving
from tests.sources import RULER, conversation, write
from var_jax.data.record import Query, Record, each
from var_jax.errors import UserError
from var_jax.qwen import checkpoint
from var_jax.training import losses
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import Trainer, TrainSettings
from var_jax.trajectory.reply import Box
from var_jax.trajectory.tree import chain
from var_jax.workflows import accounts
from var_jax.workflows.recipe import grounding, replies
from var_jax.workflows.recipe.run import follow
from var_jax.workflows.sources import open_source
from var_jax.workflows.train import train

pytestmark = pytest.mark.xdist_group("recipe")

SIZE, INSTRUCTION = (60, 50), " Use the tags."  # The model sees 56 x 56.
FREE = "It is a ring of red."
SSUI = {"image": "0.jpg", "query": "Jump?", "reasoning": "A cliff. Too high.", "answer": "No, you would fall far."}


def tagged(seen, answer):
    perception = f"<visual_perception>{seen}<box>[14,28,42,56]</box></visual_perception>"
    return f"{perception}<think>So.</think><answer>{answer}</answer>"


REPLIES = {
    "What colour?": [tagged("red", "red"), tagged("blue", "blue")],
    "What shape?": ["ring"],
    "Say?": [tagged("red", "red")],
}
GOLD = {"What colour?": "red", "What shape?": "ring", "Say?": FREE}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    """Twelve images with three questions each. One question's trace has a single box."""
    folder = tmp_path_factory.mktemp("raw")
    (folder / "images").mkdir()
    images = [noise(*SIZE, index) for index in range(12)]
    for index, image in enumerate(images):
        image.save(folder / f"images/{index}.jpg")
    one, two = "A ring <SOT>[0.1, 0.1, 0.5, 0.5]<EOT><image> is here.", " A dot <SOT>[0.5, 0.5, 1, 1]<EOT><image> too."
    rows = [
        conversation(
            f"<image>\n{question}",
            f"<think>{one}{two * (gold != 'ring')} So.</think>Final answer: {gold}",
            image=f"{index}.jpg",
        )
        for index in range(12)
        for question, gold in GOLD.items()
    ]
    write(folder / "vgr/vgr_shortcot.parquet", [*rows, conversation("<image>Q", "A", image="gone.jpg")])
    write(folder / "images/ssui.jsonl", [SSUI | {"image": f"{index}.jpg"} for index in range(4)])

    settings = TrainSettings(steps=400, batch_size=1, optimizer=OptimizerSettings(1e-2, schedule="cosine"), remat=False)
    trainer = Trainer(base_policy(), settings, losses.cross_entropy)
    asked = grounding.request(Record(Query("Jump?"), "", trace=f"{SSUI['reasoning']} {SSUI['answer']}"), 0).question
    lessons = {question + INSTRUCTION: said for question, said in REPLIES.items()}
    lessons[asked] = [json.dumps([{"bbox_2d": [14, 28, 42, 56], "label": "cliff"}])]
    for step in range(settings.steps):
        prompts = {
            text: trainer.processor.prompt(Query(text, (folder / f"images/{step % 12}.jpg",))) for text in lessons
        }
        trees = [chain(prompts[text].spans, list(map(trainer.processor.said, said))) for text, said in lessons.items()]
        trainer.update(packed(trees, 1024))
    save_model(checkpoint.Contents.of(trainer.policy), folder / "model")
    return folder


def settings_for(raw, folder, config="table3_judge_free", **changes):
    changes = {"sweep.benchmarks": ()} | changes  # They would be fetched from the hub.
    ours = {
        "model": raw / "model",
        "mesh.fsdp": 1,
        "search.rows": 32,
        "search.max_tokens": 192,
        "recipe.folder": folder,
    }
    ours |= {
        "recipe.sources.vgr.source": raw / "vgr",
        "recipe.validation": 0.25,
        "recipe.cold_start.instruction": INSTRUCTION,
    }
    return resolve(config, overrides(ours | changes))


def run(raw, settings, **options):
    return {step.folder.name: step for step in follow(settings, str(raw / "images"), **options)}


def records(source):
    return list(each(open_source(str(source), RULER, None).records))


@pytest.mark.slow
def test_the_whole_recipe_and_a_run_on_what_it_made(raw, tmp_path):
    with serving(Endpoint(lambda case: "CORRECT" if "red" in case["candidate"] else "INCORRECT")) as url:
        changes = {"judge.url": url, "judge.model": "judge", "recipe.sources.ssui.source": raw / "images/ssui.jsonl"}
        steps = run(raw, settings_for(raw, tmp_path, "table3", **changes))
        short = {
            f"{stage}.{key}": value
            for stage in ("cold_start", "grpo")
            for key, value in {"steps": 1, "batch_size": 2, "row_tokens": 512}.items()
        }
        train(settings_for(raw, tmp_path, "table3", **changes, **short, **{"search.max_tokens": 64}), tmp_path / "run")
    assert [line["stage"] for line in metrics_of(tmp_path / "run") if "validation/accuracy" in line] == [
        "cold_start",
        "grpo",
    ]

    assert steps["vgr"].summary["dropped"] == {"missing image": 1}
    counts = {"read": 36, "enough boxes": 24, "gradable": 24, "train": 18, "validation": 6}
    assert steps["rl"].summary["mix"]["vgr"] == counts and "asks for 32,800" in accounts.of_data_set(*steps["rl"])
    rl, held_out, cold_start = (records(tmp_path / name) for name in ("rl", "rl:validation", "cold_start"))
    assert not {record.query.images for record in held_out} & {record.query.images for record in rl + cold_start}

    original = Box(15, 25, 45, 50)
    ssui = [record for record in rl + held_out if record.extras["source"] == "ssui"]
    assert len(ssui) == 4 and all(record.extras["model_labelled"] == str(raw / "model") for record in ssui)
    assert all(record.boxes == (original,) and "cliff <box>[15,25,45,50]" in record.trace for record in ssui)
    assert all("model_labelled" not in record.extras for record in cold_start)

    by_answer = {gold: [record for record in cold_start if record.answer == gold] for gold in GOLD.values()}
    assert {record.extras["trace_from"] for record in by_answer["ring"]} == {"given"}
    assert {record.extras["trace_from"] for record in by_answer[FREE]} == {"sampled"}
    both = [record for record in by_answer["red"] if record.wrong_traces and record.extras["trace_from"] == "sampled"]
    trace = "<visual_perception>{0}<box>[15,25,45,50]</box></visual_perception>"
    trace += "<think><node>02 So.</node><done></think><answer>{0}</answer>"
    assert (trace.format("red"), (trace.format("blue"),)) in [(record.trace, record.wrong_traces) for record in both]
    summary = steps["cold_start"].summary
    assert summary["majority"] == pytest.approx(1 / 3) and summary["yields"]["ring"] == {"given": 9}
    assert summary["replies"].total() == 27 * 4 and summary["replies"]["malformed"] >= 36
    assert "Majority baseline" in accounts.of_data_set(*steps["cold_start"])


def test_a_broken_recipe_goes_on_where_it_was_and_a_changed_one_asks_first(raw, tmp_path, monkeypatch):
    whole, drawn = run(raw, settings_for(raw, tmp_path / "whole")), []
    assert "SSUI is not public" in accounts.of_data_set(*whole["ssui"])
    assert whole["rl"].summary["counts"]["free_text"] == whole["cold_start"].summary["counts"]["free_text"] == 0

    def breaking(*arguments, sample=replies.sample):
        for reply in sample(*arguments):
            drawn.append(reply)
            if len(drawn) == 50:
                raise KeyboardInterrupt
            yield reply

    monkeypatch.setattr(replies, "sample", breaking)
    settings = settings_for(raw, tmp_path / "broken")
    with pytest.raises(KeyboardInterrupt):
        run(raw, settings)
    assert not (tmp_path / "broken/cold_start").exists()
    resumed = run(raw, settings)
    assert [resumed[name].note for name in ("vgr", "rl", "cold_start")] == ["unchanged", "unchanged", ""]
    assert (
        resumed["cold_start"].summary["digests"] == whole["cold_start"].summary["digests"] and len(drawn) < 50 + 18 * 4
    )

    drawn.clear()
    changed = settings_for(raw, tmp_path / "broken", **{"recipe.sources.vgr.count": 5, "recipe.cold_start.failures": 0})
    with pytest.raises(UserError, match="--overwrite"):
        run(raw, changed)
    assert run(raw, changed, overwrite=True)["rl"].summary["splits"]["train"] == 5 and not drawn


def test_an_image_that_arrives_later_is_noticed(raw, tmp_path):
    raw = shutil.copytree(raw, tmp_path / "raw")
    settings = settings_for(raw, tmp_path / "out", **{"recipe.cold_start.samples": 0})
    assert run(raw, settings)["vgr"].summary["dropped"]
    noise(*SIZE).save(raw / "images/gone.jpg")
    assert not run(raw, settings, overwrite=True)["vgr"].summary["dropped"]


def test_a_yield_of_nothing_says_why_and_gold_boxes_stand_in(raw, tmp_path):
    changes = {"search.max_tokens": 64, "recipe.cold_start.given_traces": False}
    with pytest.raises(UserError, match=r"yields nothing.*gold_boxes") as refusal:
        run(raw, settings_for(raw, tmp_path, **changes))
    # Half of the 72 replies are too long and half have no tags, but for the odd sample that strays from its lesson.
    counts = {cause: int(count) for count, cause in re.findall(r"(\d+) (cut off|malformed)", str(refusal.value))}
    assert sum(counts.values()) == 72 and counts == pytest.approx({"cut off": 36, "malformed": 36}, abs=4)
    steps = run(raw, settings_for(raw, tmp_path, **changes, **{"recipe.cold_start.gold_boxes": True}))
    assert steps["cold_start"].summary["yields"] == {"red": {"gold boxes": 9}, "ring": {"gold boxes": 9}}
    assert all(record.trace is None and record.boxes for record in records(tmp_path / "cold_start"))


@pytest.mark.parametrize(
    ("config", "changes", "message"),
    [
        ("table3", {}, "9 of the cold start's 27 answers are free text.*table3_judge_free"),
        ("table3_judge_free", {"mesh.fsdp": 64}, "run this again where the model can run"),
    ],
)
def test_all_that_needs_no_judge_or_accelerator_is_done_first(raw, tmp_path, config, changes, message):
    with pytest.raises(UserError, match=message):
        run(raw, settings_for(raw, tmp_path, config, **changes))
    assert records(tmp_path / "rl")


def test_vgr_without_its_images_says_where_to_get_them(tmp_path):
    settings = resolve("table3", [])
    settings = dataclasses.replace(settings, recipe=dataclasses.replace(settings.recipe, folder=str(tmp_path)))
    for images in ("", str(tmp_path / "nowhere")):
        with pytest.raises(UserError, match=r"--images.*LLaVA-NeXT-Data"):
            list(follow(settings, images))
