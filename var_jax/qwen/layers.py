"""Layers that the vision tower and the decoder share.

Parameters have the names and layouts of the published checkpoints, so nothing is converted on the way in or out.
A new module holds only shapes and logical axes; `model.bind` gives it its arrays.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from var_jax.sharding import Axes


def parameter(shape: tuple[int, ...], axes: Axes) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32), axes=axes)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, axes: Axes, *, bias: bool = False):
        """`axes` names the input's logical axis, then the output's."""
        self.weight = parameter((outputs, inputs), axes[::-1])
        self.bias = parameter((outputs,), (None,)) if bias else None

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        y = jnp.einsum("...i,oi->...o", x, self.weight[...])
        return y if self.bias is None else y + jnp.broadcast_to(self.bias[...], y.shape)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = 1e-6):
        self.weight = parameter((width,), (None,))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        wide = x.astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + self.epsilon)
        return normed.astype(x.dtype) * jnp.broadcast_to(self.weight[...], x.shape)


class GatedMLP(nnx.Module):
    def __init__(self, width: int, hidden: int, *, bias: bool = False):
        self.gate_proj = Linear(width, hidden, ("embed", "mlp"), bias=bias)
        self.up_proj = Linear(width, hidden, ("embed", "mlp"), bias=bias)
        self.down_proj = Linear(hidden, width, ("mlp", "embed"), bias=bias)

    @jax.named_scope("mlp")
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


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
