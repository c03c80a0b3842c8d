"""What a release wrote must open in every later one. `format_N/` is never edited: add a folder instead."""

import json
import shutil
from pathlib import Path

import pytest

import var_jax
from tests.helpers import noise
from tests.runs import in_both, metrics_of, settings_of
from tests.sources import write
from var_jax.errors import UserError
from var_jax.workflows.evaluation.score import score
from var_jax.workflows.train import train

FORMAT_1 = Path(__file__).with_name("format_1")
# What made `format_1_run/`, which stopped after one step of GRPO.
CHANGES = {"model": "../format_1/models/cold_start", "mesh.fsdp": 1, "search.max_tokens": 64, "grpo.group_size": 2}
CHANGES |= in_both(data="train.jsonl", steps=2, batch_size=2, **{"lora.rank": 1, "optimizer.learning_rate": 1e-2})


def test_a_model_of_format_1_gives_the_reply_that_it_gave_when_it_was_saved():
    expected = json.loads((FORMAT_1 / "reply.json").read_text())
    reply = var_jax.load(FORMAT_1).ask("What is it?", images=[noise(90, 60)], backtrack=False)
    assert (reply.prompt_ids, reply.token_ids) == (expected["prompt_ids"], expected["token_ids"])
    assert reply.logprobs == pytest.approx(expected["logprobs"], abs=1e-4)


@pytest.mark.slow
def test_adapters_and_a_checkpoint_of_format_1_open_and_resume(tmp_path, monkeypatch):
    shutil.copytree(FORMAT_1, tmp_path / "format_1")
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format_1_run"), tmp_path / "format_1_run"))
    expected, before = json.loads(Path("reply.json").read_text()), Path("run/metrics.jsonl").read_text()
    reply = var_jax.load("run:grpo:1").ask("What is it?", images=[noise(90, 60)], backtrack=False)
    assert (reply.token_ids, reply.logprobs) == (expected["token_ids"], pytest.approx(expected["logprobs"], abs=1e-4))
    train(settings_of(CHANGES), "run")
    assert Path("run/metrics.jsonl").read_text().startswith(before) and len(metrics_of(Path("run"))) == 4


def test_a_format_from_a_later_release_is_refused(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "models/cold_start", tmp_path / "model")
    (folder / "var_jax.json").write_text('{"format_version": 999}')
    with pytest.raises(UserError, match="upgrade var-jax"):
        var_jax.load(folder)


def test_predictions_of_format_1_are_scored_with_the_marks_that_they_were_given(tmp_path):
    line = {"format_version": 1, "question": "Which?", "gold": "B", "suite": "pets", "tokens": 9, "backtracked": False}
    line |= {"answer": "a cat", "boxes": [], "text": "", "stop": "done", "tree": []}
    lines = [line | {"name": "one", "correct": True, "iou": 0.5}, line | {"name": "two", "correct": False, "iou": None}]
    scores = score("records", str(write(tmp_path / "var.jsonl", lines)))
    assert (scores["accuracy"], scores["iou"], list(scores["categories"])) == (0.5, 0.5, ["pets"])
