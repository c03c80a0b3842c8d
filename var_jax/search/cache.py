"""The key-value cache, and the three jitted programs that use it.

A prompt is stored once, in a slot that consecutive rows share. Each row holds only its current path, whose first
entry is the prompt's last token: a backtrack to any depth, the root included, is then just a shorter length.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from var_jax.kernels.attention import KeyValues, cached_attention
from var_jax.kernels.logprobs import logits_of, masked_log_softmax
from var_jax.kernels.plain import Keys, Queries
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.decoder import Attend, Hidden
from var_jax.qwen.model import Inputs, QwenVL, Weights, bind
from var_jax.search.kernel import Rules, decode_slice
from var_jax.search.rows import Rows
from var_jax.sharding import sharding


class Prompts(NamedTuple):
    layers: list[KeyValues]
    lengths: Int[Array, " slots"]  # Without the last token.
    positions: Int[Array, " slots"]  # Of the last token.


Paths = list[KeyValues]


def empty_cache(
    config: QwenConfig, mesh: Mesh, dtype: jnp.dtype, *, slots: int, prompt_tokens: int, rows: int, path_tokens: int
) -> tuple[Prompts, Paths]:
    def layers(count: int, tokens: int) -> list[KeyValues]:
        placement = sharding(mesh, ("batch", None, "heads"), (count, tokens, config.num_key_value_heads))
        shape = (count, tokens, config.num_key_value_heads * config.head_dim)
        zeros = functools.partial(jnp.zeros, shape, dtype, device=placement)
        return [KeyValues(zeros(), zeros()) for _ in range(config.num_hidden_layers)]

    per_slot = functools.partial(jnp.zeros, slots, jnp.int32, device=sharding(mesh, ("batch",), (slots,)))
    return Prompts(layers(slots, prompt_tokens), per_slot(), per_slot()), layers(rows, path_tokens)


@functools.partial(jax.jit, static_argnames="config", donate_argnames="prompts")
def prefill(
    config: QwenConfig,
    weights: Weights,
    prompts: Prompts,
    inputs: Inputs,
    slots: Int[Array, " batch"],
) -> Prompts:
    """Stores each row of `inputs` in its slot. A slot past the end drops the row."""
    _, layers = bind(config, weights)(inputs)
    last = inputs.end[:, 0] - 1
    fresh = Prompts(layers, last, inputs.positions[jnp.arange(len(last)), last, 0])
    return jax.tree.map(lambda stored, new: stored.at[slots].set(new, mode="drop"), prompts, fresh)


def _continue(
    model: QwenVL,
    prompts: Prompts,
    paths: Paths,
    tokens: Int[Array, "rows tokens"],
    lengths: Int[Array, " rows"],
    attend: Attend,
) -> tuple[Hidden, list[Any]]:
    """Runs `tokens` from entry `lengths` of each row's path."""
    first = jnp.repeat(prompts.positions, len(tokens) // len(prompts.positions)) + lengths
    positions = jnp.stack([first[:, None] + jnp.arange(tokens.shape[1])[None]] * 3, axis=-1)
    return model.model(
        model.model.embed_tokens(tokens), positions, attend, list(zip(prompts.layers, paths, strict=True))
    )


@functools.partial(jax.jit, static_argnames="config", donate_argnames="paths")
def decode(
    config: QwenConfig,
    weights: Weights,
    prompts: Prompts,
    paths: Paths,
    rows: Rows,
    rules: Rules,
    kinds: Int[Array, " vocab"],
) -> tuple[Rows, Paths]:
    model = bind(config, weights)
    head = model.output_vocabulary.as_head()

    def next_token(paths: Paths, rows: Rows, allowed: Array, temperature: Array) -> tuple[Array, Paths]:
        def attend(q: Queries, k: Keys, v: Keys, memory: tuple[KeyValues, KeyValues]) -> tuple[Queries, KeyValues]:
            prompt, path = memory
            write = jax.vmap(lambda entries, new, at: entries.at[at].set(new[0], mode="drop"))
            path = jax.tree.map(lambda entries, new: write(entries, new, rows.length), path, KeyValues.of(k, v))
            lengths = jnp.minimum(rows.length + 1, path.keys.shape[1])  # An ended row may have filled its cache.
            return cached_attention(q, prompt, prompts.lengths, path, lengths), path

        hidden, paths = _continue(model, prompts, paths, rows.token[:, None], rows.length, attend)
        return masked_log_softmax(hidden[:, 0], head, kinds, allowed, temperature), paths

    return decode_slice(next_token, paths, rows, rules, kinds)


@functools.partial(jax.jit, static_argnames="config")
def probe(
    config: QwenConfig,
    weights: Weights,
    prompts: Prompts,
    paths: Paths,
    tokens: Int[Array, "rows tokens"],
    lengths: Int[Array, " rows"],
    choices: Int[Array, " choices"],
) -> Float[Array, "rows choices"]:
    """The probabilities among `choices` after a leaf of `tokens` under each path. The cache is only read."""
    model = bind(config, weights)

    def attend(q: Queries, k: Keys, v: Keys, memory: tuple[KeyValues, KeyValues]) -> tuple[Queries, None]:
        return cached_attention(q, memory[0], prompts.lengths, memory[1], lengths, leaf=KeyValues.of(k, v)), None

    hidden, _ = _continue(model, prompts, paths, tokens, lengths, attend)
    return jax.nn.softmax(logits_of(hidden[:, -1], model.output_vocabulary(choices)))
