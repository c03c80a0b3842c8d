"""The one-card configs on random weights of the real shapes. `pytest -s -m gpu` shows the figures."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from var_jax.experiments.config_flag import resolve

from tests.helpers import finish, launch, overrides, write_random_model, write_records
from var_jax.qwen.config import PRESETS
from var_jax.workflows.plan import plan

pytestmark = pytest.mark.gpu
ON_THE_GPU = {"JAX_PLATFORMS": "cuda", "JAX_DEFAULT_MATMUL_PRECISION": "default"}


@pytest.fixture
def flags(request, tmp_path):
    """Images at the pixel limit, and a smaller batch, which takes less time but as much memory."""
    config, size = request.param
    model, data = write_random_model(tmp_path / "model", PRESETS[size]), tmp_path / "data.jsonl"
    write_records(data, 16, (1120, 896))
    changes = {"model": model, "checkpoints.every_steps": 0}
    for stage in ("cold_start", "grpo"):
        changes |= {f"{stage}.data": data, f"{stage}.batch_size": 16, f"{stage}.steps": 2}
    yield [f"--config={config}", *overrides(changes)]
    shutil.rmtree(model)


@pytest.mark.parametrize("flags", [("var_7b_lora", "7b"), ("var_3b", "3b")], indirect=True, ids=["7b_lora", "3b"])
def test_the_plan_is_within_15_percent_of_the_measured_peak(flags, tmp_path):
    printed, _ = finish(launch("train", *flags, "--check", f"--workdir={tmp_path / 'run'}", env=ON_THE_GPU))
    planned = plan(resolve(flags[0].removeprefix("--config="), flags[1:]), "h100").memory
    print(printed, {name: f"{stage.peak / 1e9:.1f} GB" for name, stage in planned.items()})
    for stage in ("cold_start", "grpo"):
        measured = float(re.search(rf"{stage} .* ([\d.]+) GB", printed)[1]) * 1e9
        assert planned[stage].peak == pytest.approx(measured, rel=0.15)


@pytest.mark.parametrize("flags", [("var_7b_lora", "7b")], indirect=True, ids=["7b_lora"])
def test_a_run_ends_with_sampler_and_trainer_close(flags, tmp_path):
    finish(
        launch("train", *flags, "--config.checkpoints.every_steps=1", f"--workdir={tmp_path / 'run'}", env=ON_THE_GPU)
    )
    lines = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    print(
        [{name: line.get(name) for name in ("seconds", "loss", "reply_tokens", "logprob_gap", "kl")} for line in lines]
    )
    assert lines[1]["loss"] < lines[0]["loss"] and not any(line["skipped_steps"] for line in lines)
    assert lines[2]["kl"] < 1e-3 and max(line["logprob_gap"] for line in lines[2:]) < 0.05


LOAD = """
import resource, sys, jax, transformers.models.qwen2, var_jax.workflows.assistant as assistant
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
jax.numpy.zeros(1).block_until_ready()
assistant.models.checkpoint.load_tokenizer(assistant.models.locate(sys.argv[1]).folder)
before = peak()
assistant.load(sys.argv[1])
print(peak() - before)
"""


def test_loading_the_7b_takes_no_more_of_the_hosts_memory_than_its_largest_file_and_2_gb(tmp_path):
    model = write_random_model(tmp_path / "model", PRESETS["7b"])
    largest = max(file.stat().st_size for file in model.iterdir())
    used = int(subprocess.check_output([sys.executable, "-P", "-c", LOAD, model], env=os.environ | ON_THE_GPU))
    shutil.rmtree(model)
    print(f"Loading took {used / 1e9:.1f} GB; the largest file has {largest / 1e9:.1f} GB.")
    assert used <= largest + 2e9
