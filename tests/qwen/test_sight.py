import dataclasses

import jax
import numpy as np
import pytest

from tests.helpers import base_policy, inputs_of, noise
from var_jax import meter
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.qwen import sight
from var_jax.qwen.model import bind, random_weights
from var_jax.qwen.policy import for_decoding
from var_jax.sharding import MeshShape, make_mesh
from var_jax.trajectory.tree import chain

SIZES = [(56, 56), (300, 200), (84, 56), (140, 84), (290, 210), (56, 112), (100, 100), (224, 56)]


def tree_of(*images):
    return chain(Processor.of(base_policy()).prompt(Query("?", images)).spans)


@pytest.mark.parametrize("devices", [1, 2])
def test_images_seen_among_others_get_the_features_that_the_whole_model_gives(devices, monkeypatch):
    monkeypatch.setattr(sight, "WINDOWS", 2)
    monkeypatch.setattr(sight, "IN_FLIGHT", 1)
    policy, tree = base_policy(), tree_of(*(noise(*size, seed) for seed, size in enumerate(SIZES)))
    with meter.reading() as reading:
        (first,), (again,) = sight.seen(for_decoding(base_policy(make_mesh(MeshShape(fsdp=devices)))), [[tree], [tree]])
    pixels, features = (inputs_of([[each]], len(tree)) for each in (tree, first))
    expected = jax.jit(lambda: bind(policy.config, policy.weights).see(pixels))()[pixels.cell >= 0]
    np.testing.assert_allclose(features.images[features.cell >= 0], expected, atol=1e-5)
    assert reading.counts["cells"] == len(expected) and again.images[0] is first.images[0]


def test_widening_an_mlp_to_whole_tiles_changes_neither_values_nor_gradients():
    policy, tree = base_policy(), tree_of(noise(56, 56))
    config = dataclasses.replace(
        policy.config, vision=dataclasses.replace(policy.config.vision, intermediate_size=1030)
    )
    weights = {name: weight + 0.1 for name, weight in random_weights(config, policy.mesh, 0).items()}

    def energy(weights, spare):
        model = bind(config, weights)
        mlp = model.visual.blocks[0].mlp
        assert mlp.spare == 122
        mlp.spare = spare
        return (model.see(inputs_of([[tree]], len(tree))) ** 2).mean()

    ours, expected = (jax.jit(jax.value_and_grad(energy), static_argnums=1)(weights, spare) for spare in (122, 0))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), ours, expected)
