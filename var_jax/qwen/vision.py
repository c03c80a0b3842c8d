"""The vision tower.

Images arrive cut into windows of equal size, each with its real patches first. Windowed blocks are then a batch of
small attentions with no patch-by-patch mask, and an image's size changes nothing but the number of windows.
"""

from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, UInt8

from var_jax.kernels.attention import prefix_attention
from var_jax.kernels.blocks import gather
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

Patches = Float[Array, "batch windows patches width"]
Members = Int[Array, "batch images members"]


class Windows(NamedTuple):
    """Each row has the windows of its images, one image after another."""

    pixels: UInt8[Array, "batch windows patches pixels"]
    places: Int[Array, "batch windows patches 2"]  # Each patch's row and column in its image; -1 for padding.
    members: Members | None  # Each image's patches, padded with a number past the row's. For full attention only.


def _within_windows(q: Array, k: Array, v: Array, real: Bool[Array, "batch windows patches"]) -> Array:
    q, k, v, real = (einops.rearrange(x, "b w p ... -> (b w) p ...") for x in (q, k, v, real))
    return prefix_attention(q, k, v, real.sum(1))


def _within_images(q: Array, k: Array, v: Array, members: Members) -> Array:
    q, k, v = (einops.rearrange(x, "b w p h e -> b (w p) h e") for x in (q, k, v))
    lengths, nothing = (members < q.shape[1]).sum(-1).ravel(), jnp.zeros_like(q)
    q, k, v = (einops.rearrange(gather(x, members), "b i m h e -> (b i) m h e") for x in (q, k, v))
    scatter = jax.vmap(lambda row, picks, values: row.at[picks].add(values, mode="drop"))
    return scatter(nothing, members, prefix_attention(q, k, v, lengths).reshape(*members.shape, *q.shape[2:]))


class PatchEmbed(nnx.Module):
    def __init__(self, config: VisionConfig):
        shape = (config.hidden_size, 3, config.temporal_patch_size, config.patch_size, config.patch_size)
        self.proj = nnx.Dict(weight=parameter(shape, ("embed",)))
        self.config = config

    def __call__(self, pixels: UInt8[Array, "batch windows patches pixels"]) -> Patches:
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

    def __call__(self, x: Patches, by: Rotation, real: Bool[Array, "batch windows patches"], members: Any) -> Patches:
        q, k, v = einops.rearrange(self.qkv(x), "b w p (three h e) -> three b w p h e", three=3, h=self.heads)
        q, k = rotate(q, by), rotate(k, by)
        attended = _within_windows(q, k, v, real) if self.windowed else _within_images(q, k, v, members)
        return self.proj(attended.reshape(x.shape))


class VisionBlock(nnx.Module):
    def __init__(self, config: VisionConfig, *, windowed: bool):
        self.norm1 = RMSNorm(config.hidden_size)
        self.attn = VisionAttention(config, windowed=windowed)
        self.norm2 = RMSNorm(config.hidden_size)
        self.mlp = GatedMLP(config.hidden_size, config.intermediate_size, bias=True)

    def __call__(self, x: Patches, by: Rotation, real: Bool[Array, "batch windows patches"], members: Any) -> Patches:
        x = constrain(x + self.attn(self.norm1(x), by, real, members), ("batch",))
        return x + self.mlp(self.norm2(x))


class Merger(nnx.Module):
    """Turns the patches of each cell into one token."""

    def __init__(self, config: VisionConfig, outputs: int):
        self.width = config.hidden_size * config.spatial_merge_size**2
        self.ln_q = RMSNorm(config.hidden_size)
        first = Linear(self.width, self.width, ("embed", "mlp"), bias=True)
        self.mlp = nnx.Dict({"0": first, "2": Linear(self.width, outputs, ("mlp", "embed"), bias=True)})

    def __call__(self, x: Patches) -> Float[Array, "batch cells outputs"]:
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
    def __call__(self, windows: Windows, *, remat: str | None = None) -> Float[Array, "batch cells outputs"]:
        """One feature for each cell, window by window."""
        quarter = self.head_dim // 4
        frequencies = jnp.tile(rotary_frequencies(quarter, ROTARY_BASE), 2)
        by = rotation(jnp.repeat(windows.places, quarter, axis=-1), frequencies)
        traced_once = jax.jit(rematerialised(VisionBlock.__call__, remat))
        x = self.patch_embed(windows.pixels)
        for block in self.blocks:
            x = traced_once(block, x, by, windows.places[..., 0] >= 0, windows.members)
        return self.merger(x)
