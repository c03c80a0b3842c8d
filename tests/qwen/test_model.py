import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from tests.helpers import all_logits, base_policy, inputs_of, noise
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.qwen.model import bind, cast, random_weights
from var_jax.trajectory.packing import bucket
from var_jax.trajectory.tree import Span, chain


def inputs_for(*images):
    policy = base_policy()
    tree = chain(Processor.of(policy).prompt(Query("?", images)).spans)
    return inputs_of([[tree]], len(tree))


def test_buckets_are_few_and_waste_under_a_third():
    sizes = range(1, 16_385)
    assert len(set(map(bucket, sizes))) == 28
    assert all(size <= bucket(size) < 1.5 * size for size in sizes)


def test_a_second_image_never_alters_the_features_of_the_first():
    policy = base_policy()
    see = jax.jit(lambda inputs: bind(policy.config, policy.weights).see(inputs))
    alone, paired = inputs_for(noise(140, 84)), inputs_for(noise(140, 84), noise(300, 200, 1))
    np.testing.assert_allclose(see(paired)[paired.cell >= 0][:15], see(alone)[alone.cell >= 0], atol=1e-5)


def test_windowed_blocks_hold_nothing_that_grows_with_the_square_of_the_patches():
    policy = base_policy()
    config = dataclasses.replace(
        policy.config, vision=dataclasses.replace(policy.config.vision, fullatt_block_indexes=())
    )
    weights, inputs = random_weights(config, policy.mesh, 0), inputs_for(noise(896, 896))
    program = jax.jit(lambda inputs: bind(config, weights).see(inputs)).lower(inputs).as_text()
    assert "x64x64xf32" in program and "4096x4096" not in program and "512x4096" not in program


def test_bfloat16_is_as_accurate_far_into_a_sequence_and_on_a_row_of_padding():
    policy = base_policy()
    inputs = inputs_of([[Span(range(20, 60))], []], 40)
    exact = all_logits(policy.config, policy.weights, inputs)
    errors = [
        np.abs(
            all_logits(
                policy.config, cast(policy.weights, jnp.bfloat16), inputs._replace(positions=inputs.positions + start)
            )
            - exact
        ).mean()
        for start in (0, 4095, 30_000)
    ]
    assert max(errors) < 1.2 * errors[0] < 0.02
