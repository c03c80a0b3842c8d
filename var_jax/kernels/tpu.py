"""Attention in Pallas, for TPUs. Each function mirrors its namesake in `plain`."""

import math
from typing import Any

import einops
import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu.splash_attention import splash_attention_kernel as splash
from jaxtyping import Array, Int

from var_jax.kernels import plain
from var_jax.kernels.plain import MASKED, Keys, LogSumExp, Queries

LANES = 128
BLOCK = 512  # Tokens that a kernel takes at a time, and skips together if nothing in them is seen.

prefix_attention = plain.prefix_attention  # The tower's windows are too small for a kernel to gain.


def tree_attention(q: Queries, k: Keys, v: Keys, end: Int[Array, "batch keys"]) -> Queries:
    return masked_attention(q, k, v, jnp.broadcast_to(jnp.arange(end.shape[1]), end.shape), end)


def masked_attention(
    q: Queries, k: Keys, v: Keys, start: Int[Array, "batch keys"], end: Int[Array, "batch keys"]
) -> Queries:
    """Splash attention, which skips the blocks where nothing is seen."""
    tokens = q.shape[1]
    block = min(BLOCK, tokens + -tokens % LANES)
    names = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
    sizes: dict[str, Any] = {f"block_{name}": block for name in names}

    def attend(row: tuple[Array, ...]) -> Array:
        *qkv, start, end = (jnp.pad(x, [(0, -len(x) % block)] + [(0, 0)] * (x.ndim - 1)) for x in row)
        i = jnp.arange(len(qkv[0]))[:, None]
        visible = (start[None] <= i) & (i < end[None]) | (i == jnp.arange(len(end))[None]) & (i >= tokens)
        kernel = splash.make_splash_mha_single_device(visible[None], block_sizes=splash.BlockSizes(**sizes))
        for name in ("fwd_mask_info", "dq_mask_info", "dkv_mask_info"):
            # Splash turns this flag into an array, and then cannot branch on it under `jit`.
            setattr(kernel, name, getattr(kernel, name)._replace(is_dynamic_mask=True))
        return jnp.asarray(kernel(*(x.swapaxes(0, 1) for x in qkv)))[:, :tokens].swapaxes(0, 1)

    scaled = (q.astype(jnp.float32) * q.shape[-1] ** -0.5).astype(q.dtype)
    return jax.lax.map(attend, (scaled, k, v, start, end))


def partial_attention(q: Queries, k: Keys, v: Keys, lengths: Int[Array, " batch"]) -> tuple[Queries, LogSumExp]:
    """For decoding only. It reads the cache as it is stored, and no block past a row's length."""
    (batch, keys, kv_heads, head_dim), queries = k.shape, q.shape[1]
    block = keys if keys <= BLOCK else math.gcd(keys, BLOCK)
    q = einops.rearrange(q, "b t (k g) e -> b k (t g) e", k=kv_heads)
    per_query = (*q.shape[:-1], 1)

    def whole_row(shape: tuple[int, ...]) -> pl.BlockSpec:
        return pl.BlockSpec((None, *shape[1:]), lambda row, step, lengths: (row, 0, 0, 0))

    # A block whose index does not change is not fetched again.
    next_block = pl.BlockSpec(
        (None, block, kv_heads * head_dim),
        lambda row, step, lengths: (row, jnp.minimum(step, jax.lax.div(lengths[row] - 1, block)), 0),
    )
    shapes = (q.shape, per_query, per_query)
    sums, peak, total = pl.pallas_call(
        _accumulate_block,
        [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes],
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(batch, keys // block),
            in_specs=[whole_row(q.shape), next_block, next_block],
            out_specs=[whole_row(shape) for shape in shapes],
        ),
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
    )(jnp.maximum(lengths, 1), q, k.reshape(batch, keys, -1), v.reshape(batch, keys, -1))
    return (
        einops.rearrange((sums / total).astype(v.dtype), "b k (t g) e -> b t (k g) e", t=queries),
        einops.rearrange(peak + jnp.log(total), "b k (t g) 1 -> b t (k g)", t=queries),
    )


def _accumulate_block(lengths: Any, q: Any, k: Any, v: Any, sums: Any, peak: Any, total: Any) -> None:
    """One step of the online softmax, on references to one row's blocks."""
    (kv_heads, _, head_dim), length = q.shape, lengths[pl.program_id(0)]
    first = pl.program_id(1) * k.shape[0]

    @pl.when(first == 0)
    def start() -> None:
        for reference, value in ((sums, 0), (peak, MASKED), (total, 0)):
            reference[...] = jnp.full(reference.shape, value, jnp.float32)

    @pl.when(first < length)
    def accumulate() -> None:
        for head in range(kv_heads):
            keys, values = (x[:, head * head_dim : (head + 1) * head_dim] for x in (k, v))
            scores = jnp.einsum("te,se->ts", q[head], keys, preferred_element_type=jnp.float32) * head_dim**-0.5
            scores = jnp.where(first + jax.lax.broadcasted_iota(jnp.int32, scores.shape, 1) < length, scores, MASKED)
            higher = jnp.maximum(peak[head], scores.max(-1, keepdims=True))
            weights, decay = jnp.exp(scores - higher), jnp.exp(peak[head] - higher)
            attended = jnp.dot(weights.astype(values.dtype), values, preferred_element_type=jnp.float32)
            sums[head] = decay * sums[head] + attended
            total[head] = decay * total[head] + weights.sum(-1, keepdims=True)
            peak[head] = higher
