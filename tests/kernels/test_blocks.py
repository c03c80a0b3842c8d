"""Tree attention in blocks against a dense softmax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.kernels.test_attention import dense, group_ends, normal
from var_jax.kernels import attention, blocks, plain
from var_jax.trajectory.packing import bucket
from var_jax.trajectory.tree import Span, lay_out


def random_tree(rng, levels):
    children = [random_tree(rng, levels - 1) for _ in range(rng.integers(4) if levels else 0)]
    return Span([0] * rng.integers(1, 40), children=children)


@pytest.mark.parametrize(
    "scores", [plain.SCORES, pytest.param(1, marks=pytest.mark.slow)], ids=["all blocks at once", "a block at a time"]
)
def test_values_and_gradients_on_random_forests(scores, monkeypatch):
    monkeypatch.setattr(plain, "SCORES", scores)
    rng, index = np.random.default_rng(0), np.arange(1000)
    forests = [[random_tree(rng, 3) for _ in range(3)] for _ in range(12)]
    end = np.stack([lay_out(forest, 1000).end for forest in forests if sum(map(len, forest)) <= 1000])
    ancestors = np.stack([blocks.ancestors(row, 160) for row in end])
    q, k, v = (normal((*end.shape, heads, 8)) for heads in (4, 2, 2))

    @jax.jit
    def run(ancestors):
        out, pull_back = jax.vjp(functools.partial(attention.tree_attention, end=end, ancestors=ancestors), q, k, v)
        return out, *pull_back(q)

    visible = (index <= index[:, None]) & (index[:, None] < end[:, None])
    assert len(end) > 8
    np.testing.assert_allclose(run(ancestors)[0], dense(q, k, v, visible), atol=1e-5)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), run(ancestors), run(None))


def test_work_and_memory_follow_the_replies_and_not_their_square(monkeypatch):
    monkeypatch.setattr(plain, "SCORES", 2**62)  # XLA counts a loop's body once.
    monkeypatch.setattr(plain, "QUERY_BLOCK", 2**62)

    def cost(replies):
        end = group_ends(1152, 2048, replies)
        ancestors, q = (
            blocks.ancestors(end[0], bucket(3200))[None],
            jax.ShapeDtypeStruct((*end.shape, 1, 64), "float32"),
        )
        gradient = jax.grad(lambda *qkv: jnp.square(attention.tree_attention(*qkv, end, ancestors)).sum(), (0, 1, 2))
        program = jax.jit(gradient).lower(q, q, q)
        return np.array([program.cost_analysis()["flops"], program.compile().memory_analysis().temp_size_in_bytes])

    assert (cost(16) < 4 * cost(4)).all()
