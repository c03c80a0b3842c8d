"""Sweeps of a tiny model, in this process."""

import json
import shutil
import subprocess

import jax
import pytest
from var_jax.configs import table3

from tests.runs import assert_same_weights, metrics_of, settings_of, snapshot, weights_of
from var_jax.data.prompts import THINK
from var_jax.errors import UserError
from var_jax.workflows import assistant, models
from var_jax.workflows.settings import read_settings
from var_jax.workflows.sweep.run import sweep
from var_jax.workflows.train import train
from var_jax.workflows.workdir import read_predictions

pytestmark = pytest.mark.xdist_group("sweep")
FRAGILE = """import os
def fragile(record, images, reply):
    return len(reply.text) / 100 if "SWEEP_IS_MENDED" in os.environ else 1 / 0
"""


def with_variants(changes, variants, **others):
    named = {name: {"changes": list(each.items())} for name, each in variants.items()}
    return read_settings(settings_of(changes), {"sweep": {"variants": named, **others}})


def stage_of(workdir, run, stage):
    return workdir / json.loads((workdir / "runs" / run / "run.json").read_text())["stages"][stage]


@pytest.fixture(scope="module")
def settings(changes):
    (file := changes["model"].with_name("fragile.py")).write_text(FRAGILE)
    votes = {"evaluation.votes": 3, "evaluation.search.temperature": 1.0}
    variants = {"fragile": {"grpo.reward_functions": (f"{file}:fragile",)}, "full": {}, "votes": votes}
    return with_variants(changes, variants, reference="full")


@pytest.fixture(scope="module")
def workdir(settings, tmp_path_factory):
    sweep(settings, workdir := tmp_path_factory.mktemp("sweep"))
    return workdir


def test_one_failure_does_not_stop_the_rest_and_common_stages_run_once(workdir):
    results = json.loads((workdir / "results.json").read_text())
    assert list(results["rows"]) == ["full", "votes"] and list(results["failed"]) == ["fragile-seed0"]
    assert "grpo failed: ZeroDivisionError" in results["failed"]["fragile-seed0"]
    assert "fragile.py" in (stage_of(workdir, "fragile-seed0", "grpo") / "failure.txt").read_text()
    assert [len(list(workdir.glob(f"stages/{stage}/*"))) for stage in ("cold_start", "grpo", "evaluation")] == [1, 2, 2]
    assert {file.name for file in (workdir / "tables").iterdir()} == {
        *(f"sweep.{suffix}" for suffix in ("md", "tex", "csv", "json", "png")),
        "sweep_tokens.png",
    }
    assert results["rows"]["votes"]["tokens"]["mean"] > 2 * results["rows"]["full"]["tokens"]["mean"]


def test_a_run_is_what_train_makes_of_the_same_settings(changes, workdir, tmp_path):
    train(settings_of(changes), tmp_path)
    assert_same_weights(workdir / "runs/full-seed0", tmp_path)
    ours = read_predictions(stage_of(workdir, "full-seed0", "evaluation"), "model")
    assert [line["tree"] for line in ours] == [line["tree"] for line in read_predictions(tmp_path, "var")]
    with pytest.raises(UserError, match="holds another run"):
        sweep(settings_of(changes), tmp_path)
    with pytest.raises(UserError, match="name one of its runs"):
        models.locate(str(workdir))


def test_a_run_records_its_commit_and_packages(workdir):
    (launch,) = json.loads((workdir / "runs/full-seed0/run.json").read_text())["provenance"]["grpo"]
    head = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    assert launch["packages"]["jax"] == jax.__version__ and (launch["commit"] or "").removesuffix("-dirty") == head


def test_a_second_launch_does_only_what_is_left_even_after_a_move(settings, workdir, tmp_path, monkeypatch):
    moved = shutil.copytree(workdir, tmp_path / "moved")
    before = snapshot(stage_of(moved, "full-seed0", "grpo")) | snapshot(moved / "stages/cold_start")
    before |= snapshot(moved / "stages/evaluation")
    monkeypatch.setenv("SWEEP_IS_MENDED", "1")
    results = sweep(settings, moved, ["fragile"])
    assert list(results["rows"]) == ["fragile", "full", "votes"] and not results["failed"]
    assert before.items() <= snapshot(moved).items() and not list(moved.rglob("failure.txt"))


def test_a_row_whose_inputs_have_changed_leaves_the_table(changes, workdir, tmp_path):
    moved = shutil.copytree(workdir, tmp_path / "moved")
    results = sweep(with_variants(changes, {"full": {}, "votes": {"grpo.clip": 0.1}}), moved, ["full"])
    assert list(results["rows"]) == ["full"] and len(list(moved.glob("stages/evaluation/*"))) == 2


@pytest.mark.slow
def test_each_switch_of_table_3_changes_behaviour(changes, tmp_path):
    everything = {"grpo.rewards.sem": 1, "search.validators": ("geometric", "semantic", "coherence")}
    everything |= {"search.min_coherence": 0.0, "search.max_tokens": 160, "grpo.batch_size": 4}
    rows = {number: switches for number, (_, switches) in table3.ROWS.items()}
    assert not sweep(with_variants(changes | everything, rows), tmp_path)["failed"]

    def stages(row):
        return list(json.loads((tmp_path / f"runs/{row}-seed0/run.json").read_text())["stages"])[:-1]

    def rewards(row):
        logged = metrics_of(stage_of(tmp_path, f"{row}-seed0", "grpo"))[-1]
        return {name for name in ("acc", "fmt", "sem", "geo") if f"reward/{name}" in logged}

    def moves(row):
        lines = read_predictions(stage_of(tmp_path, f"{row}-seed0", "evaluation"), "model")
        vertices = [vertex for line in lines for vertex in line["tree"]]
        found = {vertex["rejection"]["validator"] for vertex in vertices if vertex["rejection"]}
        return found | {vertex["role"] for vertex in vertices} & {"plain", "backtrack"}

    both = ["cold_start", "grpo"]
    assert list(map(stages, "12345678")) == [[], ["cold_start"], both, both, both, both, both, ["grpo"]]
    assert [rewards(row) - {"acc", "fmt"} for row in "345678"] == [
        {"sem", "geo"},
        set(),
        {"sem"},
        {"geo"},
        {"sem", "geo"},
        set(),
    ]
    assert moves(1) == moves(8) == {"plain"} and moves(2) == moves(7) == set()
    assert [moves(row) - {"backtrack"} for row in "3456"] == [
        {"geometric", "semantic"},
        set(),
        {"semantic"},
        {"geometric"},
    ]
    heads = {weights_of(tmp_path / f"runs/{row}-seed0")["lm_head.weight"].tobytes() for row in rows}
    assert len(heads) == 8
    text_only = assistant.load(tmp_path / "runs/8-seed0")
    assert THINK in text_only.policy.tokenizer.decode(text_only.ask("Why?").prompt_ids)
