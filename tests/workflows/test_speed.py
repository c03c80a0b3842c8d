"""`speed` counts the right work and reports what happened. No test asserts a time."""

import collections
import dataclasses
import json
import shlex
import sys
import time

import jax.numpy as jnp
import pytest

from tests.helpers import finish, launch
from var_jax import meter
from var_jax.errors import UserError
from var_jax.kernels import blocks
from var_jax.qwen.config import PRESETS, Adapters
from var_jax.workflows.speed import account, floors, jobs, routes, subjects, suite
from var_jax.workflows.speed.workloads import SUITES, Workload

LITTLE = {"model": "tiny", "prompts": 2, "samples": 2, "images": [[56, 84]], "reply_tokens": 40, "repeats": 1}
SMALLEST = dataclasses.replace(SUITES["small"]["lora_step"], **LITTLE)


def test_the_floors_of_the_reference_workload_are_those_worked_out_by_hand():
    prompts, rows, prompt, reply = 16, 128, 1152, 384
    own = rows * reply**2 / 2
    counts = collections.Counter(
        cells=prompts * 1024,
        cell_pairs=prompts * 1024**2,
        prompt_tokens=prompts * prompt,
        prompt_pairs=prompts * prompt**2 / 2,
        decode_steps=reply,
        keys_read=reply * prompts * prompt + own,
        trained_tokens=prompts * prompt + rows * reply,
        targets=rows * reply,
        trained_pairs=prompts * prompt**2 / 2 + rows * reply * prompt + own,
    )

    def on_an_h100(config):
        least = floors.floors(config, jnp.dtype("bfloat16"), counts, floors.Ceilings(728e12, 3e12))
        return 1000 * least["decode"] / reply, sum(least.values())

    # 7B: a token reads 14.1 GB of weights and 2.5 GB of cache. 3B: 6.2 GB and 1.6 GB.
    assert on_an_h100(PRESETS["7b"])[0] == pytest.approx(5.54, abs=0.01)
    assert on_an_h100(PRESETS["3b"]) == pytest.approx((2.6, 3.0), rel=0.02)
    assert on_an_h100(dataclasses.replace(PRESETS["7b"], adapters=Adapters(64, 128, ())))[1] == pytest.approx(
        5.4, rel=0.03
    )


@pytest.mark.slow
def test_a_step_counts_each_image_prompt_and_token_once():
    policy = subjects.random_policy(SMALLEST)
    steps = jobs.STEPS["grpo"](policy, subjects.RandomRecords(SMALLEST, policy.tokenizer), jobs._settings(SMALLEST))
    with meter.reading() as reading:
        report = next(steps)
    prompt = 6 + SMALLEST.text_tokens
    expected = {"cells": 2 * 6, "prompt_tokens": 2 * prompt, "decode_steps": 40, "decoded_tokens": 4 * 40}
    expected |= {"trained_tokens": 2 * prompt + 4 * 40, "decoded_pairs": 4 * 40 * (prompt - 1 + 20)}
    assert {name: reading.counts[name] for name in expected} == expected
    on_the_device = ("vision", "prefill", "decode", "probe", "gradient", "optimizer")
    assert set(reading.seconds) <= {*on_the_device, *meter.HOST_PHASES} and report["gradient_norm"] > 0


@pytest.mark.slow
def test_the_routes_agree_and_a_broken_one_is_caught(monkeypatch):
    assert routes.check(SMALLEST)["agree"]
    right = blocks.ancestors
    monkeypatch.setattr(blocks, "ancestors", lambda end, reach: right(end, reach)[::-1])
    assert suite.faulty({"workloads": {"routes": routes.check(SMALLEST)}}) == ["routes"]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SUITES["small"].keys() - {"restart", "host", "lora_step"}))
def test_every_workload_runs_when_it_is_made_small(name):
    workload = SUITES["small"][name]
    changes = LITTLE | {"samples": min(workload.samples, 4), "rows": 4, "row_tokens": 256}
    figures = jobs.run(dataclasses.replace(workload, **changes), launched=0.0)
    assert len(account.of_workload(name, figures).splitlines()) > 1
    assert all(phase["floor_s"] for each, phase in figures.get("phases", {}).items() if each in ("decode", "gradient"))


@pytest.mark.slow
def test_the_command_writes_figures_beside_a_peers(tmp_path):
    rival = "import json, sys; config = json.loads(sys.argv[1])['config']"
    rival += "; print(json.dumps({'name': 'it', 'seconds': config['hidden_size']}))"
    flags = (
        "--workloads=lora_step",
        f"--changes={json.dumps(LITTLE)}",
        f"--peer={shlex.join([sys.executable, '-c', rival])}",
    )
    printed, _ = finish(launch("speed", *flags, cwd=tmp_path, env={"JAX_PLATFORMS": "cpu"}))
    figures = json.loads((tmp_path / "speed.json").read_text())
    step = figures["workloads"]["lora_step"]
    assert figures["cpu_speedup_over_trl"] == 64 / step["seconds"] and "step_7b_s" not in figures
    assert sum(phase["seconds"] for phase in step["phases"].values()) == pytest.approx(step["seconds"])
    assert step["logprob_gap"] < 1e-5 and figures["format_version"] == 1 and "64.000 s for it" in printed


def test_a_workload_that_fails_or_outlasts_the_limit_is_marked():
    forever = sys.executable + " -c 'import time; time.sleep(99)'"
    assert suite._attempt(time.monotonic() + 0.5, suite._peer, forever, Workload()) == {"out_of_time": True}
    assert suite._attempt(time.monotonic() + 1, suite._in_a_process, "", time.sleep, 999) == {"out_of_time": True}
    assert "the peer failed" in suite._attempt(time.monotonic() + 60, suite._peer, "false", Workload())["failed"]


@pytest.mark.parametrize(
    ("workloads", "changes", "message"),
    [
        (["lora"], "", "lora_step"),
        ([], "prompts=2", "JSON object"),
        ([], '{"prompt": 2}', "prompts"),
        ([], '{"prompts": 0}', "at least"),
        ([], '{"images": [896, 896]}', "list of"),
    ],
)
def test_a_mistake_is_named(workloads, changes, message):
    with pytest.raises(UserError, match=message):
        suite._chosen(suite.Request(workloads, None, changes, 1.0, "", ""), SUITES["small"])
