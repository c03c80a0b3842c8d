"""Whole runs of a tiny model, for tests that call `train` or start it as a command."""

import json

import numpy as np
from var_jax.experiments.config_flag import resolve

from tests.helpers import overrides, save_model, tagged_policy, write_records
from var_jax.qwen import checkpoint
from var_jax.workflows import models

BOTH = ("cold_start", "grpo")
# A reward in which a random policy's replies differ.
VOWELS = "def vowels(record, images, reply):\n    return sum(map(reply.text.count, 'aeiou')) / 100\n"


def prepare(folder, **records):
    """Writes a model and data. Returns the changes to the base config that train on them."""
    save_model(checkpoint.Contents.of(tagged_policy()), folder / "model")
    (folder / "reward.py").write_text(VOWELS)
    changes = {"model": folder / "model", "mesh.fsdp": 1, "checkpoints.every_steps": 2}
    changes |= {"search.max_tokens": 64, "search.max_depth": 3, "search.rows": 8, "search.validators": ("geometric",)}
    changes |= {"grpo.group_size": 4, "grpo.rewards.sem": 0, "grpo.reward_functions": (f"{folder}/reward.py:vowels",)}
    changes |= in_both(data=write_records(folder / "train.jsonl", 5, **records), steps=4, batch_size=2, row_tokens=128)
    return changes | in_both(**{"remat": False, "optimizer.learning_rate": 1e-3})


def in_both(**changes):
    return {f"{stage}.{key}": value for stage in BOTH for key, value in changes.items()}


def settings_of(changes):
    return resolve("base", overrides(changes))


def flags_of(changes, workdir):
    return ["--config=base", *overrides(changes), f"--workdir={workdir}"]


def weights_of(model):
    with models.opened(str(model)) as opened:
        return {name: tensor.read() for name, tensor in opened.contents.tensors.items()}


def assert_same_weights(ours, theirs, tolerance=0.0):
    ours, theirs = weights_of(ours), weights_of(theirs)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=tolerance, rtol=0, err_msg=name)


def metrics_of(workdir):
    """Without the timings."""
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if "second" not in name} for line in lines]


def snapshot(folder):
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in folder.rglob("*") if file.is_file()}
