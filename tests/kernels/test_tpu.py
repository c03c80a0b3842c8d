"""The TPU kernels against the plain ones, in Pallas's interpret mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from tests.kernels.test_attention import group_ends, normal
from var_jax.kernels import blocks, plain, tpu


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(tpu, "BLOCK", 128)
    with pltpu.force_tpu_interpret_mode():
        yield


def assert_close(ours, expected, dtype):
    for found, wanted in zip(ours, expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        found, wanted = np.asarray(found, np.float32), np.asarray(wanted, np.float32)
        assert np.linalg.norm(found - wanted) <= (1e-5 if dtype == jnp.float32 else 1e-2) * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.slow
def test_splash_attention_on_trees_in_values_and_gradients(dtype):
    # Whole, partial and empty blocks, and a length that no block divides.
    end = np.concatenate([group_ends(130, 85, 3), np.hstack([group_ends(20, 54, 2), 128 + group_ends(7, 125, 2)])])
    q, k, v = (jnp.asarray(normal((2, 385, heads, 128)), dtype) for heads in (4, 2, 2))

    def run(route):
        out, pull_back = jax.vjp(lambda *qkv: route.tree_attention(*qkv, end), q, k, v)
        return out, *pull_back(q)

    assert_close(jax.jit(run, static_argnums=0)(tpu), jax.jit(run, static_argnums=0)(plain), dtype)


def test_splash_attention_on_blocks_and_their_ancestors():
    end = group_ends(30, 60, 4)
    ancestors, (q, k, v) = blocks.ancestors(end[0], 96)[None], (normal((1, 270, 1, 128)) for _ in range(3))

    def run(attend):
        out, pull_back = jax.vjp(attend, q, k, v)
        return out, *pull_back(q)

    ours = jax.jit(lambda: run(lambda *qkv: blocks.tree_attention(tpu.masked_attention, *qkv, end, ancestors)))()
    assert_close(ours, run(lambda *qkv: plain.tree_attention(*qkv, end)), jnp.float32)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("keys", [24, 384])
def test_decode_attention_and_its_log_sum_exp(dtype, keys):
    lengths = np.array([1, 17, 128, 129, 384], np.int32).clip(max=keys)
    q, k, v = (jnp.asarray(normal((5, *shape, 128)), dtype) for shape in [(7, 4), (keys, 2), (keys, 2)])
    assert_close(tpu.partial_attention(q, k, v, lengths), plain.partial_attention(q, k, v, lengths), dtype)


def test_decode_attention_reads_no_block_past_a_rows_length():
    q, k = normal((1, 7, 1, 128)), normal((1, 384, 1, 128))
    k[:, 128:] = np.nan
    assert all(np.isfinite(x).all() for x in tpu.partial_attention(q, k, k, np.array([100], np.int32)))
