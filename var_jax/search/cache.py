"""The key-value cache, and the three jitted programs that use it.

A prompt is stored once, in a slot that any rows may share. Each row holds only its current path, whose first entry is
the prompt's last token: a backtrack to any depth, the root included, is then just a shorter length.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from var_jax.kernels.attention import KeyValues, Seating, cached_attention
from var_jax.kernels.logprobs import logits_of, masked_log_softmax
from var_jax.kernels.plain import Keys, Queries
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.decoder import Attend, Hidden
from var_jax.qwen.model import Inputs, QwenVL, Weights, bind
from var_jax.search.kernel import Rules, decode_slice, decoding
from var_jax.search.rows import Rows
from var_jax.sharding import sharding, take_locally

Layers = list[KeyValues]


class Context(NamedTuple):
    """Each row's prompt."""

    seating: Seating
    position: Int[Array, " rows"]  # Of its last token.


class Leaves(NamedTuple):
    """Tokens that hang under the paths of a few rows."""

    tokens: Int[Array, "leaves tokens"]
    row: Int[Array, " leaves"]
    of_row: Int[Array, " rows"]  # Any leaf, for a row that has none.
    lengths: Int[Array, " rows"]  # Of the path above the leaf.


@functools.partial(jax.jit, static_argnums=range(5))
def allocate(config: QwenConfig, mesh: Mesh, dtype: jnp.dtype, count: int, tokens: int, held: KeyValues | None) -> Any:
    """One layer's room for `count` sequences of so many tokens, which start with what is `held`."""
    placement = sharding(mesh, ("batch", None, "heads"), (count, tokens, config.num_key_value_heads))
    nothing = jnp.zeros((count, 0, config.num_key_value_heads * config.head_dim), dtype)
    grown = (jnp.pad(x, ((0, 0), (0, tokens - x.shape[1]), (0, 0))) for x in held or (nothing, nothing))
    return jax.lax.with_sharding_constraint(KeyValues(*grown), placement)


@functools.partial(jax.jit, static_argnames="config", donate_argnames="prompts")
def prefill(
    config: QwenConfig,
    weights: Weights,
    prompts: Layers,
    inputs: Inputs,
    slots: Int[Array, "batch tokens"],
    offsets: Int[Array, "batch tokens"],
) -> Layers:
    """Stores each token of `inputs` at its offset in its slot. A slot past the end drops the token."""
    _, layers = bind(config, weights)(inputs)
    return jax.tree.map(lambda stored, new: stored.at[slots, offsets].set(new, mode="drop"), prompts, layers)


def _continue(
    model: QwenVL,
    prompts: Layers,
    paths: Layers,
    tokens: Int[Array, "rows tokens"],
    first: Int[Array, " rows"],
    attend: Attend,
) -> tuple[Hidden, list[Any]]:
    """Runs `tokens` from the position `first` on."""
    positions = jnp.stack([first[:, None] + jnp.arange(tokens.shape[1])[None]] * 3, axis=-1)
    return model.model(model.model.embed_tokens(tokens), positions, attend, list(zip(prompts, paths, strict=True)))


@functools.partial(jax.jit, static_argnames="config", donate_argnames="paths")
def decode(
    config: QwenConfig,
    weights: Weights,
    prompts: Layers,
    context: Context,
    paths: Layers,
    rows: Rows,
    rules: Rules,
    kinds: Int[Array, " vocab"],
) -> tuple[Int[Array, ""], Rows, Layers]:
    model = bind(config, weights)
    model.model.join_projections()
    head = model.output_vocabulary.as_head()

    def next_token(paths: Layers, rows: Rows, allowed: Array, temperature: Array) -> tuple[Array, Layers]:
        lengths = jnp.where(decoding(rows), rows.length + 1, 1)  # An idle row has nothing to read.

        def attend(q: Queries, k: Keys, v: Keys, memory: tuple[KeyValues, KeyValues]) -> tuple[Queries, KeyValues]:
            prompt, path = memory
            write = jax.vmap(lambda entries, new, at: entries.at[at].set(new[0], mode="drop"))
            path = jax.tree.map(lambda entries, new: write(entries, new, rows.length), path, KeyValues.of(k, v))
            return cached_attention(q, prompt, context.seating, path, lengths), path

        hidden, paths = _continue(model, prompts, paths, rows.token[:, None], context.position + rows.length, attend)
        return masked_log_softmax(hidden[:, 0], head, kinds, allowed, temperature), paths

    return decode_slice(next_token, paths, rows, rules, kinds)


@functools.partial(jax.jit, static_argnames="config")
def probe(
    config: QwenConfig,
    weights: Weights,
    prompts: Layers,
    context: Context,
    paths: Layers,
    leaves: Leaves,
    choices: Int[Array, " choices"],
) -> Float[Array, "leaves choices"]:
    """The probabilities among `choices` after each leaf. The cache is only read."""
    model = bind(config, weights)

    def attend(q: Queries, k: Keys, v: Keys, memory: tuple[KeyValues, KeyValues]) -> tuple[Queries, None]:
        q, k, v = (take_locally(x, leaves.of_row) for x in (q, k, v))
        attended = cached_attention(q, memory[0], context.seating, memory[1], leaves.lengths, KeyValues.of(k, v))
        return take_locally(attended, leaves.row), None

    first = take_locally(context.position + leaves.lengths, leaves.row)
    hidden, _ = _continue(model, prompts, paths, leaves.tokens, first, attend)
    return jax.nn.softmax(logits_of(hidden[:, -1], model.output_vocabulary(choices)))
