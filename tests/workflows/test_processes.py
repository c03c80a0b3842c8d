"""Real processes: killed, signalled, starved of disk, and joined into one run."""

import random
import resource
import signal
import time

import pytest

from tests.helpers import finish, launch, on_two_hosts, write_records
from tests.runs import assert_same_weights, flags_of, in_both, metrics_of, prepare, settings_of, snapshot
from var_jax.storage import Path
from var_jax.training.checkpoints import saved_steps
from var_jax.workflows.train import train
from var_jax.workflows.workdir import read_predictions


def logged(workdir):
    file = workdir / "metrics.jsonl"
    return file.read_text().count("\n") if file.exists() else 0


def wait_for(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.001)


@pytest.mark.slow
def test_20_kills_in_every_stage_and_during_saves_change_no_bit(tmp_path):
    steps, rng, broken = 12, random.Random(0), tmp_path / "broken"
    flags = [f"--config.{stage}.steps={steps}" for stage in ("pretrain", "cold_start", "grpo")]
    flags += ["--config=smoke", "--config.checkpoints.every_steps=2", "--config.evaluation.data=scenes/easy:test[:48]"]
    # Only to restart sooner.
    env = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    finish(launch("train", *flags, f"--workdir={tmp_path / 'whole'}", env=env))

    def after(lines, drafts=""):
        """Once so many steps are logged, and perhaps in the middle of writing something that is new."""
        stale = {(path, path.stat().st_mtime_ns) for path in broken.glob(drafts)} if drafts else set()

        def reached():
            try:
                fresh = not drafts or {(path, path.stat().st_mtime_ns) for path in broken.glob(drafts)} - stale
            except FileNotFoundError:
                return False
            return logged(broken) >= lines and fresh

        return reached

    moments = []
    for first, stage in zip(range(0, 3 * steps, steps), ("pretrain", "cold_start", "grpo"), strict=True):
        some = sorted(rng.sample(range(first + 1, first + steps - 3), 5))
        drafts = rng.sample([f"checkpoints/{stage}/*.orbax-checkpoint-tmp*"] * 2 + [""] * 3, 5)
        moments += [*zip(some, drafts, strict=True), (first + steps, "models/*.partial")]
    moments += [(3 * steps, "predictions/base.jsonl"), (3 * steps, "predictions/cold_start.jsonl")]

    torn = 0
    for lines, drafts in moments:
        process = launch("train", *flags, f"--workdir={broken}", env=env)
        wait_for(after(0, "inputs.json"), process)
        wait_for(after(lines, drafts), process)
        time.sleep(rng.uniform(0, 0.005 if drafts else 0.08))
        process.kill()
        finish(process, -signal.SIGKILL)
        torn += any(broken.glob("checkpoints/*/*.orbax-checkpoint-tmp*")) or any(broken.glob("models/*.partial"))
    assert len(moments) == 20 and torn >= 6

    finish(launch("train", *flags, f"--workdir={broken}", env=env))
    for name in ("results.json", *(f"models/{model}/model-00001-of-00001.safetensors" for model in ("base", "grpo"))):
        assert (broken / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert metrics_of(broken) == metrics_of(tmp_path / "whole")


@pytest.mark.slow
def test_a_live_run_is_left_alone_and_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    changes, workdir = prepare(tmp_path) | {"grpo.steps": 0, "cold_start.steps": 150}, tmp_path / "run"
    flags, folder = flags_of(changes | {"checkpoints.every_steps": 10}, workdir), workdir / "checkpoints/cold_start"
    process = launch("train", *flags)
    wait_for(lambda: logged(workdir) >= 3, process)
    process.send_signal(signal.SIGSTOP)
    assert "a live run is using" in finish(launch("train", *flags), 1)[1]
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGCONT)
    assert "which is saved" in finish(process, 143)[1]
    (step,) = saved_steps(Path(folder))
    before = snapshot(folder / str(step))

    process = launch("train", *flags)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (40_000, 40_000))  # Room for the logs, but for no weights.
    assert "File too large. Earlier checkpoints are whole" in process.communicate()[1] and process.returncode == 1
    assert saved_steps(Path(folder)) == [step] and snapshot(folder / str(step)) == before

    finish(launch("train", *flags))
    finish(launch("train", *flags_of(changes | {"checkpoints.every_steps": 0}, tmp_path / "whole")))
    assert_same_weights(workdir, tmp_path / "whole")


def assert_same_run(ours, theirs):
    for found, expected in zip(metrics_of(ours), metrics_of(theirs), strict=True):
        assert found.pop("samples", None) == expected.pop("samples", None)
        del found["padding"], expected["padding"]  # Each host fills its own rows.
        assert found == pytest.approx(expected, abs=1e-4)
    assert_same_weights(ours, theirs, tolerance=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant", [{"mesh.fsdp": 4}, {"mesh.fsdp": 2, "mesh.tensor": 2} | in_both(**{"lora.rank": 2})]
)
def test_two_hosts_give_the_run_of_one_also_when_one_has_only_text(variant, tmp_path):
    # One record of 5 has an image. With 3 to a batch, each host is often without any, and their shares are unequal.
    changes = prepare(tmp_path, has_image=lambda index: index == 0) | in_both(batch_size=3, train_vision=True)
    changes |= {"validation.data": write_records(tmp_path / "held.jsonl", 1), "search.validators": ("semantic",)}
    changes |= {
        "evaluation.data": write_records(tmp_path / "test.jsonl", 3),
        "grpo.minibatches": 3,
        "grpo.rewards.sem": 1,
    }
    changes |= variant
    one, two = tmp_path / "one", tmp_path / "two"
    results = train(settings_of(changes | {"mesh.fsdp": 1, "mesh.tensor": 1}), one)

    # One host alone hears SIGTERM. Both save and stop, and the same commands go on.
    processes = on_two_hosts("train", *flags_of(changes, two))
    wait_for(lambda: logged(two) >= 5, processes[0])
    processes[1].terminate()
    assert all("of grpo, which is saved" in finish(process, 143)[1] for process in processes)
    first, second = map(finish, on_two_hosts("train", *flags_of(changes, two)))
    assert "VAR" in first[0] and "VAR" not in second[0] and "grpo" not in second[1]

    assert_same_run(two, one)
    assert len(list(two.glob("tensorboard/cold_start/*"))) == 1
    for row in results:
        assert [line["text"] for line in read_predictions(two, row)] == [
            line["text"] for line in read_predictions(one, row)
        ]

    for process in on_two_hosts("evaluate", *flags_of(changes, tmp_path / "again"), f"--model={two}:best"):
        finish(process)
    assert len(list(read_predictions(tmp_path / "again", "model"))) == 3
    for process in on_two_hosts("train", *flags_of(changes | {"seed": 1}, two)):
        assert "holds another run" in finish(process, 1)[1]
