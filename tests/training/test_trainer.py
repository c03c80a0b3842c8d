import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import noise, tagged_policy
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.errors import UserError
from var_jax.qwen.model import EMBEDDING, HEAD, cast
from var_jax.sharding import MeshShape, make_mesh
from var_jax.training import losses
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import Trainer, TrainSettings
from var_jax.trajectory.packing import Group
from var_jax.trajectory.tree import Span, Targets

MATRIX = "model.layers.0.mlp.up_proj.weight"


def trainer_for(policy, learning_rate=1e-3, **optimizer):
    settings = TrainSettings(
        steps=100, batch_size=1, optimizer=OptimizerSettings(learning_rate, **optimizer), row_tokens=128
    )
    return Trainer(policy, settings, losses.cross_entropy)


def example(tokens=(20, 21, 22), size=(56, 56), weight=1.0):
    prompt = Processor.of(tagged_policy()).prompt(Query("What?", (noise(*size),)))
    return [Group(prompt.spans, [[Span(tokens, Targets(weight))]])]


def test_small_steps_add_up_in_float32_under_bfloat16_and_the_frozen_tower_stays():
    weights = cast(tagged_policy().weights, jnp.bfloat16)
    trainer = trainer_for(dataclasses.replace(tagged_policy(), weights=weights, dtype=jnp.dtype("bfloat16")), 1e-6)
    batch = trainer.pack(example())
    for _ in range(100):
        trainer.update(batch)
    after = trainer.policy.weights
    # Adam moves a weight whose gradient is steady by the learning rate at each step.
    assert np.median(np.abs(after[MATRIX] - weights[MATRIX].astype(jnp.float32))) == pytest.approx(1e-4, rel=0.02)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(trainer.state)} == {"float32", "int32"}
    assert all(after[name] is weights[name] for name in weights if name.startswith("visual."))


def test_a_step_that_is_not_finite_changes_nothing_and_is_counted():
    trainer = trainer_for(tagged_policy())
    trainer.update(trainer.pack(example()))
    before = jax.tree.map(np.array, trainer.state[:2])
    assert trainer.update(trainer.pack(example(weight=np.nan)))["skipped_steps"] == 1
    jax.tree.map(np.testing.assert_array_equal, trainer.state[:2], before)


def test_a_batch_with_no_target_is_reported():
    trainer = trainer_for(tagged_policy())
    with pytest.raises(UserError, match="no token to learn"):
        trainer.update(trainer.pack(example(weight=0.0)))


def test_tag_rows_have_a_learning_rate_of_their_own():
    policy = tagged_policy()
    trainer, tag = trainer_for(policy, 1e-5, tag_learning_rate=1e-2), policy.tokenizer.added["<node>"]
    trainer.update(trainer.pack(example([tag, 20, 21])))
    for name in (EMBEDDING, HEAD):
        moved = np.abs(trainer.policy.weights[name] - policy.weights[name])
        assert (np.median(moved[tag]), np.median(moved[20])) == pytest.approx((1e-2, 1e-5), rel=0.02)


def test_the_state_is_sharded_and_donated_and_varied_images_share_few_programs():
    policy = tagged_policy(make_mesh(MeshShape(fsdp=2, tensor=2)))
    trainer, rng = trainer_for(policy), np.random.default_rng(0)
    first, placements = trainer.state, jax.tree.map(lambda x: x.sharding, trainer.state)
    sizes = [(rng.integers(130, 220), rng.integers(56, 110)) for _ in range(50)]
    for size in sizes:
        trainer.update(trainer.pack(example(rng.integers(20, 300, rng.integers(1, 50)).tolist(), size)))
    assert trainer._update.accumulate._cache_size() == trainer._update.apply._cache_size() == 1
    assert jax.tree.map(lambda x: x.sharding, trainer.state) == placements
    for matrix in (trainer.state.weights[MATRIX], trainer.state.optimizer[1][0].mu[MATRIX]):
        assert matrix.addressable_shards[0].data.size == matrix.size // 4
    assert first.weights[MATRIX].is_deleted() and not policy.weights[MATRIX].is_deleted()
