"""The three attentions that the model needs, each on the fastest route that the device has."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from var_jax.kernels import blocks, cudnn, plain
from var_jax.kernels.plain import Keys, LogSumExp, Queries
from var_jax.sharding import device_kind, spec, take_locally


class KeyValues(NamedTuple):
    """As a cache holds them. The heads lie side by side, which is how a TPU's tiles want them."""

    keys: Float[Array, "batch keys kv_width"]
    values: Float[Array, "batch keys kv_width"]

    @classmethod
    def of(cls, k: Keys, v: Keys) -> "KeyValues":
        return cls(*(einops.rearrange(x, "b t k e -> b t (k e)") for x in (k, v)))

    def by_head(self, head_dim: int) -> tuple[Keys, Keys]:
        k, v = (einops.rearrange(x, "b t (k e) -> b t k e", e=head_dim) for x in self)
        return k, v


class Seating(NamedTuple):
    """Which rows read which stored prompt. Each prompt has as many seats; a row and its seat are on one device."""

    seat: Int[Array, " rows"]
    occupant: Int[Array, " seats"]  # Any row, if the seat is empty.
    lengths: Int[Array, " prompts"]  # 0 for a prompt that no row reads.


def route(q: Queries) -> ModuleType:
    if device_kind().startswith("TPU") and q.shape[-1] % 128 == 0:
        return importlib.import_module("var_jax.kernels.tpu")  # Pallas is slow to import.
    return cudnn if cudnn.supports(q) else plain


def _attend(kernel: Callable[..., Any], q: Queries, k: Keys, v: Keys, *structure: Int[Array, "batch ..."]) -> Any:
    """Each device attends for its own rows and heads, so no kernel has to know of the mesh."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return kernel(q, k, v, *structure)
    cut = spec(mesh, ("batch", None, "heads"), k.shape)
    cuts = (cut, cut, cut, *[PartitionSpec(cut[0])] * len(structure))
    return jax.shard_map(kernel, in_specs=cuts, out_specs=cut, check_vma=False)(q, k, v, *structure)


@jax.named_scope("tree_attention")
def tree_attention(
    q: Queries, k: Keys, v: Keys, end: Int[Array, "batch keys"], ancestors: blocks.Ancestors | None = None
) -> Queries:
    """Token i sees token j when `j <= i < end[j]`: itself and its ancestors."""
    if ancestors is None:
        return _attend(route(q).tree_attention, q, k, v, end)
    return _attend(functools.partial(blocks.tree_attention, route(q).masked_attention), q, k, v, end, ancestors)


@jax.named_scope("prefix_attention")
def prefix_attention(q: Queries, k: Keys, v: Keys, lengths: Int[Array, " batch"]) -> Queries:
    """The first `lengths` tokens all see each other. The results of the others mean nothing, but are finite."""
    return _attend(route(q).prefix_attention, q, k, v, lengths)


@jax.named_scope("cached_attention")
def cached_attention(
    q: Queries,
    prompts: KeyValues,
    seating: Seating,
    paths: KeyValues,
    path_lengths: Int[Array, " batch"],
    leaf: KeyValues | None = None,
) -> Queries:
    """Rows see their prompt, which others may share, then their own path, then causally their `leaf`.

    Each part is attended alone and weighted by its share of the softmax's denominator.
    """
    out, lse = (
        take_locally(x, seating.seat) for x in _shared(take_locally(q, seating.occupant), prompts, seating.lengths)
    )
    parts = [(out, lse), _shared(q, paths, path_lengths)]
    if leaf is not None:
        index = jnp.arange(q.shape[1])[None]
        parts.append(plain.attention(q, *leaf.by_head(q.shape[-1]), index, jnp.full_like(index, q.shape[1])))
    outs, lses = map(jnp.stack, zip(*parts, strict=True))
    return (jax.nn.softmax(lses, axis=0)[..., None] * outs).sum(0).astype(q.dtype)


def _shared(q: Queries, stored: KeyValues, lengths: Int[Array, " stored"]) -> tuple[Queries, LogSumExp]:
    """All rows and heads that read the same keys become one sequence of queries, so the keys are read once."""
    k, v = stored.by_head(q.shape[-1])
    sizes = {"p": len(k), "r": len(q) // len(k), "t": q.shape[1], "k": k.shape[2]}
    folded = einops.rearrange(q, "(p r) t (k g) e -> p (r t g) k e", **sizes)
    parts = _attend(route(q).partial_attention, folded, k, v, lengths)
    out, lse = (einops.rearrange(x, "p (r t g) k ... -> (p r) t (k g) ...", **sizes) for x in parts)
    return out, lse
