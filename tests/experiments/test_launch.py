"""The launch scripts, with stand-ins for the cluster's programs."""

import os
import subprocess
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "third_party/launch"
AWKWARD = "--config.search.validators=('geometric', \"$HOME; x\")"


def run(script, *arguments, programs, home, **env):
    for name, body in programs.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (home / name).chmod(0o755)
    env = {"PATH": f"{home}:{os.environ['PATH']}", **env}
    return subprocess.run([LAUNCH / script, *arguments], cwd=home, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (1, False), (143, True)])
def test_slurm_joins_the_nodes_and_requeues_only_a_stopped_run(status, requeued, tmp_path):
    programs = {
        "srun": 'shift; SLURM_PROCID=1 "$@"',
        "scontrol": 'if [ "$1" = show ]; then printf "gpu7\\ngpu9\\n"; else echo "$@" > requeued; fi',
        "var-jax": f'printf "%s\\n" "$@"; exit {status}',
    }
    job = {"SLURM_JOB_ID": "31234", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "gpu[7,9]"}
    done = run("slurm.sh", AWKWARD, programs=programs, home=tmp_path, **job)
    assert done.stdout.splitlines() == ["train", AWKWARD, "--coordinator=gpu7:21234", "--hosts=2", "--host=1"]
    assert (done.returncode, (tmp_path / "requeued").exists()) == (status, requeued)


def test_the_tpu_script_hands_every_host_the_flags_as_they_were_typed(tmp_path):
    programs = {
        "python3": 'if [ "$3" = wheel ]; then touch "${6#--wheel-dir=}/var_jax.whl"; fi',
        "gcloud": '[[ "$*" == *--worker=all* ]] || exit 1; if [ "$4" = ssh ]; then bash -c "${8#--command=} wait"; fi',
        "var-jax-env/bin/var-jax": 'printf "%s\\n" "$@"',
    }
    assert run("tpu.sh", "slice", "us-east5-b", AWKWARD, programs=programs, home=tmp_path).returncode == 0
    assert (tmp_path / "var-jax.log").read_text().splitlines() == ["train", AWKWARD, "--coordinator=auto"]
