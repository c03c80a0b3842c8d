"""One device against 8 in three shapes of mesh."""

import dataclasses

import jax
import numpy as np
import pytest

from tests.helpers import gradient_of, one_device, tagged_policy
from tests.training.test_grpo import RECORDS, SEARCH, SETTINGS
from var_jax.data.prompts import Processor
from var_jax.errors import UserError
from var_jax.qwen.model import shardings
from var_jax.qwen.policy import for_decoding
from var_jax.search.driver import Searcher
from var_jax.sharding import MeshShape, make_mesh, ways
from var_jax.training import grpo
from var_jax.trajectory.packing import pack
from var_jax.trajectory.tree import lay_out

MATRIX = "model.layers.0.mlp.up_proj.weight"


def sample_and_differentiate(mesh):
    policy = tagged_policy(mesh)
    items = [grpo.Item(i, record, Processor.of(policy).prompt(record.query)) for i, record in enumerate(RECORDS[:3])]
    searcher = Searcher(policy, dataclasses.replace(SEARCH, temperature=SETTINGS.temperature))
    rollouts = grpo.rollouts(searcher, items, dataclasses.replace(SETTINGS, train_vision=True), (0,))
    groups = [rollout.group for rollout in rollouts]
    trees = [branch for group in groups for reply in group.replies for branch in reply]
    batch = pack(groups, row_tokens=192, rows_at_once=ways(mesh, "batch"))
    scoring = {"loss": grpo.make_loss(SETTINGS), "temperature": SETTINGS.temperature, "remat": "nothing"}
    return lay_out(trees), *gradient_of(policy, batch, **scoring)


@pytest.fixture(scope="module")
def alone():
    return sample_and_differentiate(one_device())


@pytest.mark.xdist_group("meshes")
@pytest.mark.parametrize("shape", [MeshShape(1, 8, 1), MeshShape(2, 2, 2), MeshShape(2, 1, 4)], ids=str)
@pytest.mark.slow
def test_trees_loss_and_gradients_are_those_of_one_device(alone, shape):
    trees, gradients, metrics = sample_and_differentiate(make_mesh(shape))
    assert (trees.tokens.tolist(), trees.parent.tolist()) == (alone[0].tokens.tolist(), alone[0].parent.tolist())
    assert abs(metrics["loss"]) > 1e-3
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, rtol=1e-4), (gradients, metrics), alone[1:])


def test_the_decoding_copy_is_cut_by_the_tensor_axis_alone_and_made_only_if_needed():
    trained = tagged_policy(make_mesh(MeshShape(2, 2, 2)))
    copy = for_decoding(trained)
    assert dict(copy.mesh.shape) == {"data": 4, "fsdp": 1, "tensor": 2}
    assert {name: weight.sharding for name, weight in copy.weights.items()} == shardings(copy.config, copy.mesh)
    jax.tree.map(np.testing.assert_array_equal, copy.weights, trained.weights)

    def address(policy):
        return policy.weights[MATRIX].addressable_shards[0].data.unsafe_buffer_pointer()

    assert address(for_decoding(copy)) == address(copy) != address(trained)


def test_fewer_devices_than_the_mesh_needs_is_an_error():
    with pytest.raises(UserError, match="needs 16 devices, but has only 8"):
        make_mesh(MeshShape(2, 8, 1))
