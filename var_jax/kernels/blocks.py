"""Cuts a row of trees into blocks of queries, each with only the keys that it can see.

Depth first, the earlier tokens that a block sees are the ancestors of its first token, and no more than a path holds.
So the work follows tokens x depth, whatever the number of replies. In blocks of two, with the replies `a b` and `c d`:

    tokens      p q | a b | c d
    ancestors   - - | p q | p q
"""

from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from var_jax.kernels.plain import Keys, Queries

Ancestors = Int[Array, "batch blocks reach"]  # In order, then padded with an index past every block.
_NOBODY = np.iinfo(np.int32).max
PATHS = 4  # Until a row is so many paths long, a dense causal mask wastes less than gathering costs.


def block_size(reach: int) -> int:
    """A quarter of the reach, so that all blocks' keys together are about five times the row's."""
    return 128 * max(round(reach / 512), 1)


def is_worthwhile(tokens: int, reach: int) -> bool:
    return tokens >= PATHS * max(reach, 256)


def ancestors(end: Int[np.ndarray, " tokens"], reach: int) -> Int[np.ndarray, "blocks reach"]:
    """`reach` is at least the length of the row's longest path."""
    found = (np.flatnonzero(end[:first] > first) for first in range(0, len(end), block_size(reach)))
    return np.array([np.pad(each, (0, reach - len(each)), constant_values=_NOBODY) for each in found], np.int32)


def gather(rows: Array, index: Int[Array, "batch ..."]) -> Array:
    """Each row's own picks. One past the row's end gives 0, and its gradient is dropped."""
    return jax.vmap(lambda row, picks: row.at[picks].get(mode="fill", fill_value=0))(rows, index)


def tree_attention(
    masked_attention: Callable[..., Queries],
    q: Queries,
    k: Keys,
    v: Keys,
    end: Int[Array, "batch keys"],
    ancestors: Ancestors,
) -> Queries:
    (batch, blocks, reach), tokens = ancestors.shape, q.shape[1]
    size = block_size(reach)
    own = jnp.broadcast_to(jnp.arange(blocks * size).reshape(blocks, size), (batch, blocks, size))
    index, first = jnp.concatenate([own, ancestors], axis=-1), own[..., :1]

    q = jnp.pad(q, ((0, 0), (0, blocks * size - tokens), (0, 0), (0, 0))).reshape(*own.shape, *q.shape[2:])
    # Gathered in float32, so that a prompt's gradient is summed over the blocks in it.
    k, v = (gather(x.astype(jnp.float32), index).astype(x.dtype) for x in (k, v))
    end = jnp.where(index == _NOBODY, 0, jnp.maximum(gather(end, index), index + 1))  # Padding sees itself.
    by_block = (einops.rearrange(x, "b n ... -> (b n) ...") for x in (q, k, v, index - first, end - first))
    return einops.rearrange(masked_attention(*by_block), "(b n) t ... -> b (n t) ...", b=batch)[:, :tokens]
