"""The real architectures: traced anywhere, and run where there is a GPU."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import noise, tagged_policy
from var_jax.data.prompts import Processor
from var_jax.data.record import Query, Record
from var_jax.qwen.config import PRESETS
from var_jax.qwen.model import VISION_PREFIX, shapes
from var_jax.search.settings import SearchSettings
from var_jax.training import grpo, losses, packing, step
from var_jax.training.logbook import logbook
from var_jax.trajectory.reply import Box
from var_jax.trajectory.tree import LEARNT, Span

BFLOAT16 = jnp.dtype("bfloat16")
RECORD = Record(Query("What colour is the ring? " * 16, (noise(896, 896),)), "red", (Box(10, 10, 200, 200),))


def test_the_7b_gradient_traces_on_a_group_of_the_reference_workload():
    config, prompt = PRESETS["7b"], Processor.of(tagged_policy()).prompt(RECORD.query)
    trees = packing.under(prompt.spans, [Span([20] * 384, LEARNT)] * 8, grpo.GrpoSettings.row_tokens)
    batch = packing.pack(trees, config.vision, row_tokens=grpo.GrpoSettings.row_tokens, rows=1)
    assert batch.tokens == len(prompt.tokens) + 8 * 384 and batch.parent.shape == (1, 1, 4352)

    weights = {name: jax.ShapeDtypeStruct(shape, BFLOAT16) for name, shape in shapes(config).items()}
    frozen = {name: weights.pop(name) for name in list(weights) if name.startswith(VISION_PREFIX)}
    objective = step.Objective(config, BFLOAT16, functools.partial(losses.grpo, clip=0.2, kl_weight=0.01), remat=True)
    constants = step.Constants(frozen, weights, np.zeros(config.vocab_size, np.int32))
    gradients, _ = jax.eval_shape(functools.partial(step.gradient, objective), weights, constants, batch)
    assert gradients == {name: jax.ShapeDtypeStruct(weight.shape, jnp.float32) for name, weight in weights.items()}


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU of 80 GB")
def test_grpo_steps_run_at_the_3b_shape(tmp_path):
    """Prints each step's time; see it with `pytest -s`."""
    config, key = PRESETS["3b"], jax.random.key(0)

    def policy():
        weights = {
            name: jax.random.normal(jax.random.fold_in(key, index), shape, BFLOAT16) * 0.02
            + name.endswith("norm.weight")
            for index, (name, shape) in enumerate(shapes(config).items())
        }
        return dataclasses.replace(tagged_policy(), config=config, weights=weights, dtype=BFLOAT16)

    settings = grpo.GrpoSettings(steps=3, batch_size=16, kl_weight=0.0)
    with logbook(tmp_path, "grpo", settings.steps) as log:
        grpo.run_grpo(grpo.make_trainer(policy(), settings), [RECORD], settings, SearchSettings(max_tokens=384), 0, log)
    for line in map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()):
        print({name: line[name] for name in ("seconds", "reply_tokens", "logprob_gap")})
        assert line["skipped_steps"] == 0 and line["logprob_gap"] < 0.05
