"""A run that is stopped, refused or starved, in this process."""

import gc
import json
import os
import shutil
import signal

import jax
import pytest

import var_jax
from tests.helpers import noise, write_records
from tests.runs import assert_same_weights, in_both, metrics_of, prepare, settings_of, snapshot
from var_jax.errors import Stopped, UserError
from var_jax.storage import Path
from var_jax.training.checkpoints import saved_steps
from var_jax.training.logbook import Logbook
from var_jax.workflows import models, stages
from var_jax.workflows.check import check
from var_jax.workflows.lock import locked
from var_jax.workflows.train import train

pytestmark = pytest.mark.xdist_group("resume")


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    held_out = {"validation.data": write_records(folder / "held.jsonl", 3), "validation.every_steps": 3}
    return prepare(folder) | held_out | in_both(steps=5) | {"checkpoints.keep_every": 4, "checkpoints.every_steps": 1}


@pytest.fixture(scope="module")
def unbroken(changes, tmp_path_factory):
    train(settings_of(changes), workdir := tmp_path_factory.mktemp("unbroken"))
    return workdir


def stop(changes, workdir, stage, step):
    """Runs until SIGTERM, which comes during this step."""
    write = Logbook.write

    def write_then_signal(logbook, report):
        write(logbook, report)
        if (logbook.stage, metrics_of(workdir)[-1]["step"]) == (stage, step):
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped, match=f"step {step} of {stage}"):
        patch.setattr(Logbook, "write", write_then_signal)
        train(settings_of(changes | {"checkpoints.every_steps": 0}), workdir)
    assert saved_steps(Path(workdir / "checkpoints" / stage))[-1] == step


def test_sigterm_saves_and_the_same_command_ends_as_an_unbroken_run(changes, unbroken, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workdir = type(tmp_path)("relative")
    stop(changes, workdir, "cold_start", 4)  # In the second epoch.
    stop(changes, workdir, "grpo", 2)
    train(settings_of(changes), workdir)
    assert_same_weights(workdir, unbroken)
    assert metrics_of(workdir) == metrics_of(unbroken) and metrics_of(workdir)[7]["kl"] > 1e-6
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("run", [train, check])
def test_a_stage_leaves_nothing_on_the_devices_for_the_next(run, changes, tmp_path, monkeypatch):
    def held():
        return sum(array.nbytes for array in jax.live_arrays())

    def until_grpo(name, *arguments, begin=stages.from_a_model):
        if name == "grpo":
            raise Stopped(held())
        return begin(name, *arguments)

    monkeypatch.setattr(stages, "from_a_model", until_grpo)
    gc.collect()
    before = held()
    gc.disable()  # It may come too late for the next stage.
    try:
        with pytest.raises(Stopped) as stopped:
            run(settings_of(changes | {"validation.data": ""}), tmp_path)
    finally:
        gc.enable()
    assert stopped.value.args[0] - before < 1000


@pytest.mark.slow
def test_a_checkpoint_from_8_devices_resumes_on_2(changes, unbroken, tmp_path):
    changes = changes | {"grpo.steps": 0}
    stop(changes | {"mesh.fsdp": 4, "mesh.tensor": 2}, tmp_path, "cold_start", 4)
    train(settings_of(changes | {"mesh.fsdp": 2, "cold_start.row_tokens": 96}), tmp_path)
    assert_same_weights(tmp_path, f"{unbroken}:cold_start", tolerance=1e-4)


def test_the_last_the_best_and_every_fourth_are_kept_and_open_as_models(unbroken):
    scores = {(line["stage"], line["step"]): line.get("validation/accuracy") for line in metrics_of(unbroken)}
    assert [step for (stage, step), score in scores.items() if score is not None] == [3, 5, 3, 5]
    best = max((3, 5), key=lambda step: (scores["grpo", step], step))
    assert saved_steps(Path(unbroken / "checkpoints/grpo")) == sorted({4, 5, best})
    assert_same_weights(f"{unbroken}:5", unbroken)
    assert_same_weights(f"{unbroken}:cold_start:5", f"{unbroken}:cold_start")
    assert var_jax.rewards.well_formed(var_jax.load(f"{unbroken}:4").ask("What?", images=[noise(56, 56)]).text)
    with pytest.raises(UserError, match=r"no model '2'; it has cold_start, grpo, cold_start:4"):
        models.locate(f"{unbroken}:2")


def test_the_best_outlives_later_checkpoints_and_a_restart(changes, tmp_path, monkeypatch):
    accuracies = iter([0.2, 0.9, 0.5, 0.4, 0.1])
    monkeypatch.setattr("var_jax.workflows.train.validate", lambda *_, **__: {"validation/accuracy": next(accuracies)})
    changes = changes | {"grpo.steps": 0, "checkpoints.keep_every": 0}
    stop(changes, tmp_path, "cold_start", 3)
    train(settings_of(changes), tmp_path)
    assert saved_steps(Path(tmp_path / "checkpoints/cold_start")) == [2, 5]
    assert models.locate(f"{tmp_path}:best").step == 2


@pytest.mark.parametrize("change", [{"grpo.clip": 0.3}, {"grpo.lora.rank": 2}, {"seed": 1}])
def test_another_config_is_refused_and_nothing_is_touched(changes, unbroken, change):
    before = snapshot(unbroken)
    with pytest.raises(UserError, match=f"holds another run .config.{next(iter(change))} was"):
        train(settings_of(changes | change), unbroken)
    assert snapshot(unbroken) == before


def test_a_workdir_in_use_is_refused_and_nothing_is_touched(changes, unbroken):
    before = snapshot(unbroken)
    with locked(Path(unbroken)), pytest.raises(UserError, match="a live run is using"):
        train(settings_of(changes), unbroken)
    assert snapshot(unbroken) == before


@pytest.mark.parametrize("what", ["train.jsonl", "train3.jpg", "model"])
def test_changed_data_or_a_changed_model_is_refused(what, tmp_path, unbroken):
    changes, workdir = prepare(tmp_path), tmp_path / "run"
    stop(changes, workdir, "cold_start", 1)
    if what == "model":
        shutil.copytree(unbroken / "models/grpo", tmp_path / what, dirs_exist_ok=True)
    elif what == "train.jsonl":
        (tmp_path / what).write_text((tmp_path / what).read_text().replace("red", "tan", 1))
    else:
        noise(56, 56, 99).save(tmp_path / what)
    before = snapshot(workdir)
    with pytest.raises(UserError, match=r"(train.jsonl|model) has changed since .* used it for cold_start"):
        train(settings_of(changes), workdir)
    assert snapshot(workdir) == before


def test_a_workdir_from_before_a_setting_existed_goes_on_only_at_its_default(changes, unbroken, tmp_path):
    old = shutil.copytree(unbroken, tmp_path / "old")
    config = json.loads((old / "config.json").read_text())
    del config["grpo"]["passes"], config["grpo"]["lora"], config["checkpoints"]
    (old / "config.json").write_text(json.dumps(config))
    (old / "inputs.json").unlink()
    with pytest.raises(UserError, match=r"grpo.passes was 1, and is now 2"):
        train(settings_of(changes | {"grpo.passes": 2}), old)
    train(settings_of(changes), old)
    assert metrics_of(old) == metrics_of(unbroken)


def test_too_little_disk_is_refused_before_any_step(changes, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1_000_000))
    with pytest.raises(UserError, match=r"checkpoints and models need .* free"):
        train(settings_of(changes), tmp_path)
    assert not (tmp_path / "config.json").exists()


def test_training_on_the_validation_data_is_refused(changes, tmp_path):
    with pytest.raises(UserError, match="must be held out"):
        train(settings_of(changes | {"validation.data": changes["grpo.data"]}), tmp_path)


def test_a_check_tries_each_stage_and_writes_nothing(changes, tmp_path):
    trials = check(settings_of(changes | {"grpo.steps": 7200}), tmp_path / "run")
    assert list(trials) == ["cold_start", "grpo"] and not (tmp_path / "run").exists()
    trial = trials["grpo"]
    assert min(trial.step_seconds, trial.compile_seconds) > 0
    assert trial.hours == pytest.approx(2 * trial.step_seconds + trial.compile_seconds / 3600)
