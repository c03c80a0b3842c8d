"""Attention in plain XLA: the route on a CPU, and the reference for the fused ones."""

import functools
import itertools
import math

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Queries = Float[Array, "batch queries heads head_dim"]
Keys = Float[Array, "batch keys kv_heads head_dim"]
LogSumExp = Float[Array, "batch queries heads"]

MASKED = -1e30  # Finite, so that a query that sees nothing stays finite too.
QUERY_BLOCK = 512  # Scores are held for at most this many queries at a time,
SCORES = 2**22  # and for only as many rows as make so many.


def attention(
    q: Queries, k: Keys, v: Keys, start: Int[Array, "#batch keys"], end: Int[Array, "#batch keys"]
) -> tuple[Queries, LogSumExp]:
    """Query i sees key j when `start[j] <= i < end[j]`. The softmax is in float32."""
    queries, head_dim = q.shape[1], q.shape[-1]

    def attend(q: Queries, index: Int[Array, " queries"]) -> tuple[Queries, LogSumExp]:
        q = einops.rearrange(q, "b t (k g) e -> b k g t e", k=k.shape[2])
        scores = jnp.einsum("bkgte,bske->bkgts", q, k, preferred_element_type=jnp.float32) * head_dim**-0.5
        i = index[None, :, None]
        visible = (start[:, None] <= i) & (i < end[:, None])
        scores = jnp.where(visible[:, None, None], scores, MASKED)
        peak = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
        weights = jnp.exp(scores - peak)
        total = weights.sum(-1, keepdims=True)
        out = jnp.einsum("bkgts,bske->bkgte", weights.astype(v.dtype), v, preferred_element_type=jnp.float32) / total
        return (
            einops.rearrange(out.astype(v.dtype), "b k g t e -> b t (k g) e"),
            einops.rearrange(peak + jnp.log(total), "b k g t 1 -> b t (k g)"),
        )

    if queries <= QUERY_BLOCK:
        return attend(q, jnp.arange(queries))
    count = math.ceil(queries / QUERY_BLOCK)
    q = jnp.pad(q, ((0, 0), (0, -queries % count), (0, 0), (0, 0)))
    blocks = einops.rearrange(q, "b (n t) h e -> n b t h e", n=count)
    indices = jnp.arange(q.shape[1]).reshape(count, -1)
    out, lse = jax.lax.map(jax.checkpoint(lambda block: attend(*block)), (blocks, indices))
    out, lse = (einops.rearrange(x, "n b t ... -> b (n t) ...")[:, :queries] for x in (out, lse))
    return out, lse


def masked_attention(
    q: Queries, k: Keys, v: Keys, start: Int[Array, "batch keys"], end: Int[Array, "batch keys"]
) -> Queries:
    """As `attention`. Keys that no query sees have an `end` of 0 or less, and come last."""
    if math.prod(q.shape[:-1]) * k.shape[1] <= SCORES:
        return attention(q, k, v, start, end)[0]
    attend_row = jax.checkpoint(lambda row: attention(*(x[None] for x in row))[0][0])
    return jax.lax.map(attend_row, (q, k, v, start, end))


def tree_attention(q: Queries, k: Keys, v: Keys, end: Int[Array, "batch keys"]) -> Queries:
    """A long row goes in quarters, each without the keys that come after it."""
    tokens = q.shape[1]

    def part(first: int, stop: int, q: Queries, k: Keys, v: Keys) -> Queries:
        start = jnp.arange(stop)[None]
        return attention(q[:, first:stop], k[:, :stop], v[:, :stop], start - first, end[:, :stop] - first)[0]

    if tokens <= QUERY_BLOCK:
        return part(0, tokens, q, k, v)
    quarters = itertools.pairwise(tokens * quarter // 4 for quarter in range(5))
    return jnp.concatenate([jax.checkpoint(functools.partial(part, *each))(q, k, v) for each in quarters], axis=1)


def prefix_attention(q: Queries, k: Keys, v: Keys, lengths: Int[Array, " batch"]) -> Queries:
    """Long rows go one at a time, each cut to the shortest of a few lengths that holds it."""
    tokens = q.shape[1]
    if tokens <= QUERY_BLOCK:
        return partial_attention(q, k, v, lengths)[0]
    cuts = [math.ceil(tokens * share) for share in (1 / 16, 1 / 4, 1 / 2, 3 / 4, 1)]

    def up_to(cut: int, q: Array, k: Array, v: Array, length: Array) -> Array:
        out, _ = partial_attention(q[None, :cut], k[None, :cut], v[None, :cut], length[None])
        return jnp.pad(out[0], ((0, tokens - cut), (0, 0), (0, 0)))

    @jax.checkpoint
    def attend_row(row: tuple[Array, ...]) -> Array:
        return jax.lax.switch((jnp.array(cuts) < row[-1]).sum(), [functools.partial(up_to, cut) for cut in cuts], *row)

    return jax.lax.map(attend_row, (q, k, v, lengths))


def partial_attention(q: Queries, k: Keys, v: Keys, lengths: Int[Array, " batch"]) -> tuple[Queries, LogSumExp]:
    end = jnp.where(jnp.arange(k.shape[1])[None] < lengths[:, None], q.shape[1], 0)
    return attention(q, k, v, jnp.zeros_like(end), end)
