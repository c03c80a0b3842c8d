"""The language decoder. It is handed its attention, so training, prefill and decoding share every line of it."""

from collections.abc import Callable, Sequence
from typing import Any

import einops
import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from var_jax.kernels.plain import Keys, Queries
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.layers import (
    GatedMLP,
    Joined,
    Linear,
    RMSNorm,
    Rotation,
    Vocabulary,
    rematerialised,
    rotary_frequencies,
    rotate,
    rotation,
)
from var_jax.sharding import constrain, ways_in_force

Hidden = Float[Array, "batch tokens width"]
# Takes a layer's queries, keys, values and memory; gives the attended values and what to remember.
Attend = Callable[[Queries, Keys, Keys, Any], tuple[Queries, Any]]


class Attention(nnx.Module):
    def __init__(self, config: QwenConfig):
        width, shared = config.hidden_size, config.num_key_value_heads * config.head_dim
        self.q_proj = Linear(width, width, ("embed", "heads"), bias=True, adapters=config.adapters)
        self.k_proj = Linear(width, shared, ("embed", "heads"), bias=True, adapters=config.adapters)
        self.v_proj = Linear(width, shared, ("embed", "heads"), bias=True, adapters=config.adapters)
        self.o_proj = Linear(width, width, ("heads", "embed"), adapters=config.adapters)
        self.head_dim = config.head_dim
        self.joined: Joined | None = nnx.data(None)

    def __call__(self, x: Hidden, by: Rotation, memory: Any, attend: Attend) -> tuple[Hidden, Any]:
        projected = self.joined(x) if self.joined else (self.q_proj(x), self.k_proj(x), self.v_proj(x))
        q, k, v = (einops.rearrange(y, "b t (h e) -> b t h e", e=self.head_dim) for y in projected)
        attended, memory = attend(rotate(q, by), rotate(k, by), v, memory)
        return self.o_proj(attended.reshape(x.shape)), memory


class DecoderLayer(nnx.Module):
    def __init__(self, config: QwenConfig):
        self.input_layernorm = RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = GatedMLP(config.hidden_size, config.intermediate_size, adapters=config.adapters)

    def __call__(self, x: Hidden, by: Rotation, memory: Any, attend: Attend) -> tuple[Hidden, Any]:
        attended, memory = self.self_attn(self.input_layernorm(x), by, memory, attend)
        x = constrain(x + attended, ("batch",))
        return x + self.mlp(self.post_attention_layernorm(x)), memory


class Decoder(nnx.Module):
    def __init__(self, config: QwenConfig):
        self.embed_tokens = Vocabulary(config.vocab_size, config.hidden_size, config.adapters)
        # Unrolled rather than scanned: a scan over a stacked cache copies it for every token.
        self.layers = nnx.List([DecoderLayer(config) for _ in range(config.num_hidden_layers)])
        self.norm = RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.config = config

    def join_projections(self) -> None:
        """Before a decode loop, where a small product costs as much to launch as to run."""
        if ways_in_force("heads") == 1:  # Or each device's heads would no longer lie together.
            for attention in (layer.self_attn for layer in self.layers):
                attention.joined = Joined(attention.q_proj, attention.k_proj, attention.v_proj)

    @jax.named_scope("decoder")
    def __call__(
        self,
        x: Hidden,
        positions: Int[Array, "batch tokens 3"],
        attend: Attend,
        memories: Sequence[Any] | None = None,
        *,
        remat: str | None = None,
    ) -> tuple[Hidden, list[Any]]:
        # M-RoPE: each frequency turns with one of the three position axes.
        axis_of_frequency = np.repeat(np.arange(3), self.config.mrope_section)
        frequencies = rotary_frequencies(len(axis_of_frequency), self.config.rope_theta)
        by = rotation(positions[..., axis_of_frequency], frequencies)

        def run(layer: DecoderLayer, x: Hidden, memory: Any) -> tuple[Hidden, Any]:
            return layer(x, by, memory, attend)

        traced_once = jax.jit(rematerialised(run, remat))
        x, remembered = constrain(x, ("batch",)), []
        for layer, memory in zip(self.layers, memories or [None] * len(self.layers), strict=True):
            x, memory = traced_once(layer, x, memory)
            remembered.append(memory)
        return self.norm(x), remembered
