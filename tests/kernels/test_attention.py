"""Each attention against a dense softmax in NumPy, and on a GPU the fused routes against the plain ones."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from var_jax.kernels import attention, cudnn, plain
from var_jax.kernels.attention import KeyValues, Seating

normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)


def dense(q, k, v, visible):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = np.einsum("bthe,bshe->bhts", q, k) / np.sqrt(q.shape[-1])
    return np.einsum("bhts,bshe->bthe", scipy.special.softmax(np.where(visible[:, None], scores, -np.inf), -1), v)


def group_ends(prompt, reply, replies):
    ends = np.repeat(prompt + reply * np.arange(1, replies + 1), reply)
    return np.concatenate([np.full(prompt, ends[-1]), ends])[None].astype(np.int32)


@pytest.mark.parametrize("reply", [5, plain.QUERY_BLOCK // 2, 700])
def test_tree_attention(reply):
    end = group_ends(7, reply, 3)
    index = np.arange(end.shape[1])
    q, k, v = (normal((1, len(index), heads, 8)) for heads in (4, 2, 2))
    visible = (index <= index[:, None]) & (index[:, None] < end)
    np.testing.assert_allclose(attention.tree_attention(q, k, v, end), dense(q, k, v, visible[None]), atol=1e-5)


def test_long_rows_that_are_cut_to_their_lengths_give_the_same_values_and_gradients():
    lengths, (q, k, v) = np.array([0, 38, 39, 150, 151, 450, 451, 600]), (normal((8, 600, 2, 8)) for _ in range(3))
    real = np.arange(600) < lengths[:, None]

    def run(attend):
        out, pull_back = jax.vjp(lambda *qkv: real[..., None, None] * attend(*qkv, lengths), q, k, v)
        return out, *pull_back(q)

    ours, whole = run(plain.prefix_attention), run(lambda *given: plain.partial_attention(*given)[0])
    np.testing.assert_allclose(ours, whole, atol=1e-5)
    np.testing.assert_allclose(ours[0][1:][real[1:]], dense(q[1:], k[1:], v[1:], real[1:, None])[real[1:]], atol=1e-5)


def test_a_row_with_no_keys_stays_finite():
    q = jnp.asarray(normal((2, 4, 2, 8)))
    assert np.isfinite(jax.grad(lambda q: attention.prefix_attention(q, q, q, jnp.array([0, 3])).sum())(q)).all()


@pytest.mark.parametrize("offset", [0, 30], ids=["ordinary scores", "scores in the hundreds"])
def test_cached_attention_equals_one_softmax_over_prompt_path_and_leaf(offset):
    q = normal((6, 3, 4, 8)) + 1
    prompts, paths, leaf = (
        (normal((*size, 2, 8)) + offset, normal((*size, 2, 8))) for size in [(2, 9), (6, 5), (6, 3)]
    )
    prompt_lengths, path_lengths = np.array([9, 4]), np.array([1, 5, 2, 3, 4, 1])
    seating = Seating(np.array([4, 0, 1, 7, 3, 6]), np.array([1, 2, 0, 4, 0, 0, 5, 3]), prompt_lengths)
    slot = seating.seat // 4
    k, v = (np.concatenate([a[slot], b, c], 1) for a, b, c in zip(prompts, paths, leaf, strict=True))
    stored = np.hstack([np.arange(9) < prompt_lengths[slot, None], np.arange(5) < path_lengths[:, None]])
    visible = np.concatenate([np.repeat(stored[:, None], 3, 1), np.tile(np.tri(3, dtype=bool), (6, 1, 1))], 2)
    prompts, paths, leaf = (KeyValues.of(*part) for part in (prompts, paths, leaf))
    ours = attention.cached_attention(q, prompts, seating, paths, path_lengths, leaf)
    np.testing.assert_allclose(ours, dense(q, k, v, visible), atol=1e-4)


def route_cases(name, dtype):
    q, k, v = (jnp.asarray(normal((2, 256, heads, 128)), dtype) for heads in (28, 4, 4))
    end, lengths = np.tile(group_ends(64, 48, 4), (2, 1)), np.array([256, 37], np.int32)
    # Each query sees itself, and the last keys of a row are seen by none.
    start, ends = (
        np.tile(np.r_[0:128, [0] * 128], (2, 1)),
        np.hstack([end[:, :128], 77 * (np.arange(128) < [[128], [9]])]),
    )
    structures = {"tree_attention": [end], "prefix_attention": [lengths], "partial_attention": [lengths]}
    return (q[:, :128] if name == "masked_attention" else q, k, v), structures.get(name, [start, ends])


def assert_routes_agree(name, dtype, tolerance):
    qkv, structure = route_cases(name, dtype)

    def run(route):
        attend = lambda *qkv: getattr(route, name)(*qkv, *structure)  # noqa: E731
        if name == "partial_attention":
            return jax.jit(attend)(*qkv)
        out, pull_back = jax.vjp(jax.jit(attend), *qkv)
        return out, *pull_back(qkv[0])

    for fused, expected in zip(run(cudnn), run(plain), strict=True):
        fused, expected = np.asarray(fused, np.float32), np.asarray(expected, np.float32)
        assert np.linalg.norm(fused - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["tree_attention", "masked_attention", "prefix_attention"])
def test_the_masks_handed_to_cudnn_mean_the_same_under_xla(name, monkeypatch):
    real = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, **kw: real(*a, **kw | {"implementation": "xla"}))
    assert_routes_agree(name, jnp.float32, 1e-5)


@pytest.mark.parametrize("name", ["tree_attention", "masked_attention", "prefix_attention", "partial_attention"])
def test_jax_accepts_each_cudnn_call_and_gives_the_plain_shapes_and_dtypes(name, monkeypatch):
    from jax._src.cudnn import fused_attention_stablehlo as fused

    monkeypatch.setattr(fused, "check_cudnn_version", lambda: 91300)
    monkeypatch.setattr(fused, "check_compute_capability", lambda _: False)  # An A100's limits.
    monkeypatch.setattr(fused, "is_cuda_compute_capability_equal", lambda _: False)
    qkv, structure = route_cases(name, jnp.bfloat16)
    ours, expected = (jax.eval_shape(getattr(r, name), *qkv, *structure) for r in (cudnn, plain))
    assert ours == expected


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN needs a GPU")
@pytest.mark.parametrize("name", ["tree_attention", "masked_attention", "prefix_attention", "partial_attention"])
def test_cudnn_matches_plain(name):
    assert cudnn.supports(route_cases(name, jnp.bfloat16)[0][0])
    assert_routes_agree(name, jnp.bfloat16, 2e-2)
