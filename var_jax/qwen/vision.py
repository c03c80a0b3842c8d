"""The vision tower.

Images arrive cut into windows of equal size, each with its real patches first. Windowed blocks are then a batch of
small attentions with no patch-by-patch mask, and an image's size changes nothing but the number of windows.
"""

from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, UInt8

from var_jax.kernels.attention import prefix_attention
from var_jax.qwen.config import VisionConfig
from var_jax.qwen.layers import (
    GatedMLP,
    Linear,
    RMSNorm,
    Rotation,
    parameter,
    rematerialised,
    rotary_frequencies,
    rotate,
    rotation,
)
from var_jax.sharding import constrain

ROTARY_BASE = 10_000.0

Patches = Float[Array, "images windows patches width"]


class Windows(NamedTuple):
    pixels: UInt8[Array, "*images windows patches pixels"]
    places: Int[Array, "*images windows patches 2"]  # Each patch's row and column in its image; -1 for padding.


class PatchEmbed(nnx.Module):
    def __init__(self, config: VisionConfig):
        shape = (config.hidden_size, 3, config.temporal_patch_size, config.patch_size, config.patch_size)
        self.proj = nnx.Dict(weight=parameter(shape, ("embed",)))
        self.config = config

    def __call__(self, pixels: UInt8[Array, "images windows patches pixels"]) -> Patches:
        weight = self.proj.weight[...]
        mean, std = (
            jnp.broadcast_to(jnp.tile(jnp.array(statistic), self.config.patch_size**2), pixels.shape)
            for statistic in (self.config.image_mean, self.config.image_std)
        )
        normalised = ((pixels / 255 - mean) / std).astype(weight.dtype)
        # A still image is the same frame at every time step, so the kernel's time axis sums out.
        return normalised @ einops.reduce(weight, "d c t h w -> (h w c) d", "sum")


class VisionAttention(nnx.Module):
    def __init__(self, config: VisionConfig, *, windowed: bool):
        self.qkv = Linear(config.hidden_size, 3 * config.hidden_size, ("embed", None), bias=True)
        self.proj = Linear(config.hidden_size, config.hidden_size, (None, "embed"), bias=True)
        self.heads, self.windowed = config.num_heads, windowed

    def __call__(self, x: Patches, by: Rotation, real: Bool[Array, "images windows patches"]) -> Patches:
        q, k, v = einops.rearrange(self.qkv(x), "i w p (three h e) -> three i w p h e", three=3, h=self.heads)
        grouping = "i w p ... -> (i w) p ..." if self.windowed else "i w p ... -> i (w p) ..."
        q, k, v, real = (einops.rearrange(y, grouping) for y in (rotate(q, by), rotate(k, by), v, real))
        if not self.windowed and x.shape[1] > 1:
            real_first = jnp.argsort(~real, axis=1)[..., None, None]
            k, v = (jnp.take_along_axis(y, real_first, axis=1) for y in (k, v))
        return self.proj(prefix_attention(q, k, v, real.sum(1)).reshape(x.shape))


class VisionBlock(nnx.Module):
    def __init__(self, config: VisionConfig, *, windowed: bool):
        self.norm1 = RMSNorm(config.hidden_size)
        self.attn = VisionAttention(config, windowed=windowed)
        self.norm2 = RMSNorm(config.hidden_size)
        self.mlp = GatedMLP(config.hidden_size, config.intermediate_size, bias=True)

    def __call__(self, x: Patches, by: Rotation, real: Bool[Array, "images windows patches"]) -> Patches:
        x = constrain(x + self.attn(self.norm1(x), by, real), ("batch",))
        return x + self.mlp(self.norm2(x))


class Merger(nnx.Module):
    """Turns the patches of each cell into one token."""

    def __init__(self, config: VisionConfig, outputs: int):
        self.width = config.hidden_size * config.spatial_merge_size**2
        self.ln_q = RMSNorm(config.hidden_size)
        first = Linear(self.width, self.width, ("embed", "mlp"), bias=True)
        self.mlp = nnx.Dict({"0": first, "2": Linear(self.width, outputs, ("mlp", "embed"), bias=True)})

    def __call__(self, x: Patches) -> Float[Array, "images cells outputs"]:
        x = self.ln_q(x).reshape(len(x), -1, self.width)
        return self.mlp["2"](jax.nn.gelu(self.mlp["0"](x), approximate=False))


class VisionTower(nnx.Module):
    def __init__(self, config: VisionConfig, outputs: int):
        self.patch_embed = PatchEmbed(config)
        self.blocks = nnx.List(
            [VisionBlock(config, windowed=index not in config.fullatt_block_indexes) for index in range(config.depth)]
        )
        self.merger = Merger(config, outputs)
        self.head_dim = config.hidden_size // config.num_heads

    @jax.named_scope("vision")
    def __call__(self, windows: Windows, *, remat: str | None = None) -> Float[Array, "images cells outputs"]:
        """One feature for each cell, window by window."""
        quarter = self.head_dim // 4
        frequencies = jnp.tile(rotary_frequencies(quarter, ROTARY_BASE), 2)
        by = rotation(jnp.repeat(windows.places, quarter, axis=-1), frequencies)
        traced_once = jax.jit(rematerialised(VisionBlock.__call__, remat))
        x = self.patch_embed(windows.pixels)
        for block in self.blocks:
            x = traced_once(block, x, by, windows.places[..., 0] >= 0)
        return self.merger(x)
