"""The three attentions that the model needs, each on the fastest route that the device has."""

from types import ModuleType
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from var_jax.kernels import cudnn, plain
from var_jax.kernels.plain import Keys, LogSumExp, Queries


class KeyValues(NamedTuple):
    keys: Keys
    values: Keys


def _route(q: Queries) -> ModuleType:
    return cudnn if cudnn.supports(q) else plain


@jax.named_scope("tree_attention")
def tree_attention(q: Queries, k: Keys, v: Keys, end: Int[Array, "batch keys"]) -> Queries:
    """Token i sees token j when `j <= i < end[j]`: itself and its ancestors."""
    return _route(q).tree_attention(q, k, v, end)


@jax.named_scope("prefix_attention")
def prefix_attention(q: Queries, k: Keys, v: Keys, lengths: Int[Array, " batch"]) -> Queries:
    """Every query sees the first `lengths` keys."""
    return _route(q).prefix_attention(q, k, v, lengths)


@jax.named_scope("cached_attention")
def cached_attention(
    q: Queries,
    prompts: KeyValues,
    prompt_lengths: Int[Array, " prompts"],
    paths: KeyValues,
    path_lengths: Int[Array, " batch"],
    leaf: KeyValues | None = None,
) -> Queries:
    """Rows see their prompt, which consecutive rows share, then their own path, then causally their `leaf`.

    Each part is attended alone and weighted by its share of the softmax's denominator.
    """
    parts = [_shared(q, prompts, prompt_lengths), _shared(q, paths, path_lengths)]
    if leaf is not None:
        index = jnp.arange(q.shape[1])[None]
        parts.append(plain.attention(q, *leaf, index, jnp.full_like(index, q.shape[1])))
    outs, lses = map(jnp.stack, zip(*parts, strict=True))
    return (jax.nn.softmax(lses, axis=0)[..., None] * outs).sum(0).astype(q.dtype)


def _shared(q: Queries, stored: KeyValues, lengths: Int[Array, " stored"]) -> tuple[Queries, LogSumExp]:
    """All rows and heads that read the same keys become one sequence of queries, so the keys are read once."""
    count, _, kv_heads, _ = stored.keys.shape
    sizes = {"p": count, "r": q.shape[0] // count, "t": q.shape[1], "k": kv_heads}
    folded = einops.rearrange(q, "(p r) t (k g) e -> p (r t g) k e", **sizes)
    parts = _route(q).partial_attention(folded, *stored, lengths)
    out, lse = (einops.rearrange(x, "p (r t g) k ... -> (p r) t (k g) ...", **sizes) for x in parts)
    return out, lse
