"""Layers that the vision tower and the decoder share.

Parameters have the names and layouts of the published checkpoints, so nothing is converted on the way in or out.
A new module holds only shapes and logical axes; `model.bind` gives it its arrays.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jax.scipy.linalg import block_diag
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from var_jax.kernels.logprobs import Head, logits_of
from var_jax.qwen.config import Adapters
from var_jax.sharding import Axes, constrain


def parameter(shape: tuple[int, ...], axes: Axes) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32), axes=axes)


# What a block keeps for the backward pass, besides its input. The rest is computed again.
REMAT_POLICIES = {
    "nothing": jax.checkpoint_policies.nothing_saveable,
    "matmuls": jax.checkpoint_policies.save_only_these_names("projection"),
}


def rematerialised(block: Callable[..., Any], policy: str | None) -> Callable[..., Any]:
    return jax.checkpoint(block, policy=REMAT_POLICIES[policy]) if policy else block


def _project(
    x: Float[Array, "*batch inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "*batch outputs"]:
    return jnp.einsum("...i,oi->...o", x, weight)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, axes: Axes, *, bias: bool = False, adapters: Adapters | None = None):
        """`axes` names the input's logical axis, then the output's."""
        self.weight = parameter((outputs, inputs), axes[::-1])
        self.bias = parameter((outputs,), (None,)) if bias else None
        self.adapters = adapters
        if adapters is not None:
            self.lora_A = parameter((adapters.rank, inputs), (None, axes[0]))
            self.lora_B = parameter((outputs, adapters.rank), (axes[1], None))

    def __call__(self, x: Float[Array, "*batch inputs"], spare: int = 0) -> Float[Array, "*batch outputs"]:
        """It adds `spare` outputs that are 0, and ignores any such inputs."""
        weight = self.weight[...]
        y = _project(x, jnp.pad(weight, ((0, spare), (0, x.shape[-1] - weight.shape[1]))))
        if self.adapters is not None:
            y += _project(_project(x, self.lora_A[...]), self.lora_B[...])  # `bind` has scaled A.
        y = checkpoint_name(y, "projection")  # One array to keep, where LoRA makes two.
        return y if self.bias is None else y + jnp.broadcast_to(jnp.pad(self.bias[...], (0, spare)), y.shape)


class Joined(nnx.Module):
    """Linear layers with biases that read one input, as one product and one more for all their adapters."""

    def __init__(self, *layers: Linear):
        adapted = [layer for layer in layers if layer.adapters is not None]
        matrices = [each.weight[...] for each in layers] + [each.lora_A[...] for each in adapted]
        self.weight = nnx.data(jnp.concatenate(matrices))
        self.lora_B = nnx.data(block_diag(*(each.lora_B[...] for each in adapted)) if adapted else None)
        self.bias = nnx.data(jnp.concatenate([each.bias[...] for each in layers if each.bias is not None]))
        self.ends = tuple(itertools.accumulate(len(each.weight[...]) for each in layers))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> list[Float[Array, "*batch outputs"]]:
        y, narrow = jnp.split(_project(x, self.weight), self.ends[-1:], axis=-1)
        if self.lora_B is not None:
            y += _project(narrow, self.lora_B)
        return jnp.split(y + jnp.broadcast_to(self.bias, y.shape), self.ends[:-1], axis=-1)


def _logits(tags: tuple[int, ...], rows: Array, tag_rows: Array | None, hidden: Array) -> Float[Array, "*batch vocab"]:
    found = logits_of(hidden, rows)
    return found.at[..., tags].set(logits_of(hidden, tag_rows), unique_indices=True) if tags else found


class Vocabulary(nnx.Module):
    """The embedding or the head: a row for each token. Under LoRA the tags' rows are a parameter of their own."""

    def __init__(self, tokens: int, width: int, adapters: Adapters | None):
        self.weight = parameter((tokens, width), ("vocab", "embed"))
        self.tags = adapters.tags if adapters else ()
        if self.tags:
            self.tag_rows = parameter((len(self.tags), width), (None, "embed"))

    def as_head(self) -> Head:
        weight = constrain(self.weight[...], ("vocab",))  # Gathered here, once, and not at each call.
        return Partial(functools.partial(_logits, self.tags), weight, self.tag_rows[...] if self.tags else None)

    def __call__(self, tokens: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
        found = constrain(self.weight[...], ("vocab",))[tokens]
        if not self.tags:
            return found
        is_tag = tokens[..., None] == jnp.broadcast_to(jnp.array(self.tags), (*tokens.shape, len(self.tags)))
        return jnp.where(is_tag.any(-1, keepdims=True), is_tag.astype(found.dtype) @ self.tag_rows[...], found)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = 1e-6):
        self.weight = parameter((width,), (None,))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        wide = x.astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + self.epsilon)
        return normed.astype(x.dtype) * jnp.broadcast_to(self.weight[...], x.shape)


class GatedMLP(nnx.Module):
    def __init__(self, width: int, hidden: int, *, bias: bool = False, adapters: Adapters | None = None):
        self.gate_proj = Linear(width, hidden, ("embed", "mlp"), bias=bias, adapters=adapters)
        self.up_proj = Linear(width, hidden, ("embed", "mlp"), bias=bias, adapters=adapters)
        self.down_proj = Linear(hidden, width, ("mlp", "embed"), bias=bias, adapters=adapters)
        # The tower's 3420 is no multiple of a product's tile, which costs a fifth of its time on a GPU.
        self.spare = -hidden % 128 if hidden > 1024 and adapters is None else 0

    @jax.named_scope("mlp")
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return self.down_proj(jax.nn.silu(self.gate_proj(x, self.spare)) * self.up_proj(x, self.spare))


Rotation = tuple[Float[Array, "*batch 1 half"], Float[Array, "*batch 1 half"]]


def rotation(positions: Float[Array, "*batch half"], frequencies: Float[Array, " half"]) -> Rotation:
    """The cosine and sine of each rotary phase, in float32 whatever the model computes in."""
    phases = (positions.astype(jnp.float32) * jnp.broadcast_to(frequencies, positions.shape))[..., None, :]
    return jnp.cos(phases), jnp.sin(phases)


def rotary_frequencies(count: int, base: float) -> Float[Array, " count"]:
    return 1 / base ** (jnp.arange(count, dtype=jnp.float32) / count)


def rotate(x: Float[Array, "*batch heads head_dim"], by: Rotation) -> Float[Array, "*batch heads head_dim"]:
    cos, sin = by
    first, second = jnp.split(x.astype(jnp.float32), 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)
