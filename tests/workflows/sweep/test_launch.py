"""`sweep` as a command: side by side, on two hosts, and on Slurm."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from tests.helpers import finish, launch, on_two_hosts
from tests.runs import assert_same_weights, flags_of, metrics_of
from tests.slurm import cluster
from var_jax.errors import UserError
from var_jax.workflows.sweep.launch import shares

GRID = "--grid=grpo.kl_weight=0,0.5"
RUNS = ("grpo.kl_weight=0.0-seed0", "grpo.kl_weight=0.5-seed0")
DEADLY = "import os\ndef deadly(record, images, reply):\n    os._exit(9)\n"
STALLS = """import os, pathlib, time
def stalls(record, images, reply):
    here = pathlib.Path(__file__).parent
    if "SLURM_RESTART_COUNT" not in os.environ and any(map(os.path.getsize, here.glob("run/*/grpo/*/metrics.jsonl"))):
        (here / "job").write_text(os.environ["SLURM_JOB_ID"])
        time.sleep(600)
"""
needs_slurm = pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs Slurm, and root")


def test_each_job_gets_its_own_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf 'GPU-a\\nGPU-b\\nGPU-c\\nGPU-d\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 5, 6}, raising=False)
    for name in ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"):
        monkeypatch.delenv(name, raising=False)
    assert shares(2) == [([0, 1, 2], ["GPU-a", "GPU-b"]), ([5, 6], ["GPU-c", "GPU-d"])]
    with pytest.raises(UserError, match="does not divide this host's 4 GPUs"):
        shares(3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 1")
    assert [share.gpus for share in shares(2)] == [["3"], ["1"]]


@pytest.fixture(scope="module")
def unbroken(changes, tmp_path_factory):
    finish(launch("sweep", *flags_of(changes, workdir := tmp_path_factory.mktemp("unbroken")), GRID))
    return workdir


def assert_same_runs(ours, theirs, tolerance=1e-5):
    assert list(json.loads((ours / "results.json").read_text())["rows"])[:2] == [run[:-6] for run in RUNS]
    for run in RUNS:
        assert_same_weights(ours / "runs" / run, theirs / "runs" / run, tolerance)


def wait_for(found):
    deadline = time.monotonic() + 300
    while not found():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def deadly_grid(changes, folder):
    (folder / "deadly.py").write_text(DEADLY)
    config = f"""from var_jax.configs import base
def get_config():
    config = base.get_config()
    for weight in (0.0, 0.5):
        base.add_variant(config, f"kl{{int(10 * weight)}}", {{"grpo.kl_weight": weight}})
    base.add_variant(config, "deadly", {{"grpo.reward_functions": ("{folder}/deadly.py:deadly",)}})
    return config
"""
    (folder / "config.py").write_text(config)
    return [f"--config={folder}/config.py", *flags_of(changes, folder / "run")[1:]]


def assert_only_the_deadly_run_failed(workdir, unbroken):
    results = json.loads((workdir / "results.json").read_text())
    assert list(results["rows"]) == ["kl0", "kl5"] and list(results["failed"]) == ["deadly-seed0"]
    assert_same_weights(workdir / "runs/kl5-seed0", unbroken / "runs" / RUNS[1], 1e-5)


@pytest.mark.slow
@pytest.mark.xdist_group("launch")
def test_side_by_side_a_sweep_stops_resumes_and_outlives_a_dead_job(changes, unbroken, tmp_path):
    flags = [*deadly_grid(changes, tmp_path), "--parallel=2"]
    process = launch("sweep", *flags)
    wait_for(lambda: list(tmp_path.glob("run/stages/cold_start/*/metrics.jsonl")))
    process.send_signal(signal.SIGTERM)
    assert "Run the same command" in finish(process, status=143)[1]
    assert not list(tmp_path.glob("run/stages/grpo/*")) and not list(tmp_path.rglob("failure.txt"))
    assert "deadly-seed0: grpo failed: its process ended with status 9" in finish(launch("sweep", *flags), status=1)[1]
    assert_only_the_deadly_run_failed(tmp_path / "run", unbroken)
    (cold_start,) = tmp_path.glob("run/stages/cold_start/*")
    assert [line["step"] for line in metrics_of(cold_start)] == [1, 2]


@pytest.mark.slow
@pytest.mark.xdist_group("launch")
def test_a_sweep_runs_in_place_on_two_hosts(changes, unbroken, tmp_path):
    printed = [
        finish(host)[0] for host in on_two_hosts("sweep", *flags_of(changes | {"mesh.fsdp": -1}, tmp_path), GRID)
    ]
    assert "grpo.kl_weight=0.5" in printed[0] and "Row" not in printed[1]
    assert_same_runs(tmp_path, unbroken, 1e-3)


@pytest.mark.slow
@pytest.mark.xdist_group("launch")
@needs_slurm
def test_on_slurm_the_jobs_outlive_the_command_and_are_queued_once(changes, unbroken, tmp_path):
    flags = [*deadly_grid(changes, tmp_path), "--slurm", "--config.sweep.slurm.cpus=1"]
    with cluster(tmp_path / "slurm") as env:
        refused = finish(launch("sweep", *flags, "--config.sweep.slurm.partition=none", env=env), status=1)[1]
        assert "Slurm refused the cold_start of kl0-seed0" in refused
        process = launch("sweep", *flags, env=env)
        wait_for(lambda: len(list(tmp_path.glob("run/stages/*/*/slurm/job"))) == 7)
        process.kill()
        process.communicate()
        assert "deadly-seed0: grpo failed: Slurm job" in finish(launch("sweep", *flags, env=env), status=1)[1]
    assert len(list(tmp_path.glob("run/stages/*/*/slurm/*_submission.sh"))) == 7
    assert_only_the_deadly_run_failed(tmp_path / "run", unbroken)


@pytest.mark.slow
@pytest.mark.xdist_group("launch")
@needs_slurm
def test_on_slurm_a_job_that_runs_out_of_time_is_queued_again_and_resumes(changes, tmp_path):
    (tmp_path / "stalls.py").write_text(STALLS)
    rewards = (*changes["grpo.reward_functions"], f"{tmp_path}/stalls.py:stalls")
    changes = changes | {"cold_start.steps": 0, "grpo.steps": 3, "grpo.reward_functions": rewards}
    flags = flags_of(changes | {"checkpoints.every_steps": 1, "sweep.slurm.cpus": 1}, tmp_path / "run")
    with cluster(tmp_path / "slurm") as env:
        process = launch("sweep", *flags, "--slurm", env=env)
        wait_for(lambda: (tmp_path / "job").exists() and (tmp_path / "job").read_text())
        wait_for(lambda: list(tmp_path.glob("run/stages/grpo/*/checkpoints/grpo/1")))
        # The warning that the job asked for. A limit short enough to wait for would cut its second start short too.
        subprocess.run(["scancel", "--signal=USR2", (tmp_path / "job").read_text()], env=os.environ | env, check=True)
        finish(process)
    (grpo,) = tmp_path.glob("run/stages/grpo/*")
    assert "--signal=USR2@" in next(grpo.glob("slurm/*_submission.sh")).read_text()
    assert "Requeued job" in "".join(log.read_text() for log in grpo.glob("slurm/*_log.out"))
    assert [line["step"] for line in metrics_of(grpo)] == [1, 2, 3]
    assert not json.loads((tmp_path / "run/results.json").read_text())["failed"]
