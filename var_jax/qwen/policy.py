"""A policy: an architecture and its weights on a mesh, with the tokenizer and limits that go with them."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from var_jax.errors import require
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.model import EMBEDDING, HEAD, Weights, cast, shardings
from var_jax.qwen.tokenizer import Tokenizer
from var_jax.sharding import decoding_mesh, sharding
from var_jax.trajectory.kinds import TAGS, Kind

ROW_MULTIPLE = 128  # A vocabulary with no spare rows grows to a multiple of this.


@dataclasses.dataclass(frozen=True)
class Limits:
    """Images are resized to within the pixel limits, and further if the prompt would be too long."""

    min_pixels: int = 3136
    max_pixels: int = 1_003_520
    max_prompt_tokens: int = 32_768

    def __post_init__(self) -> None:
        require(0 < self.min_pixels <= self.max_pixels, f"min_pixels must be positive and at most max_pixels: {self}")


def compute_dtype(name: str = "auto") -> jnp.dtype:
    require(name in ("auto", "float32", "bfloat16"), f"dtype is auto, float32 or bfloat16, not '{name}'")
    return jnp.dtype(name if name != "auto" else "float32" if jax.default_backend() == "cpu" else "bfloat16")


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    config: QwenConfig
    weights: Weights
    tokenizer: Tokenizer
    limits: Limits
    mesh: Mesh
    dtype: jnp.dtype  # What it computes in; the weights may be wider.

    @property
    def kinds(self) -> Int[Array, " vocab"]:
        """The kind of every logit, on every device."""
        spare = self.config.vocab_size - self.tokenizer.size
        return jax.device_put(
            np.pad(self.tokenizer.kinds, (0, spare), constant_values=Kind.BANNED), sharding(self.mesh)
        )


def for_decoding(policy: Policy) -> Policy:
    """The policy in its compute dtype, whole on each host. A weight that is so already is not copied."""
    mesh = decoding_mesh(policy.mesh)
    spread, local = (shardings(policy.config, m) for m in (decoding_mesh(policy.mesh, local=False), mesh))
    stale = {
        name: weight
        for name, weight in policy.weights.items()
        if weight.dtype != policy.dtype or not weight.sharding.is_equivalent_to(spread[name], weight.ndim)
    }
    copies = _copier(policy.dtype, tuple((name, spread[name]) for name in stale))(stale) if stale else {}

    def on_this_host(name: str, weight: Array) -> Array:
        if weight.sharding == local[name]:
            return weight
        pieces = [shard.data for shard in weight.addressable_shards]
        return jax.make_array_from_single_device_arrays(weight.shape, local[name], pieces)

    weights = {name: on_this_host(name, weight) for name, weight in (policy.weights | copies).items()}
    return dataclasses.replace(policy, weights=weights, mesh=mesh)


@functools.cache
def _copier(dtype: jnp.dtype, placements: tuple[tuple[str, jax.NamedSharding], ...]) -> Callable[[Weights], Weights]:
    return jax.jit(functools.partial(cast, dtype=dtype), out_shardings=dict(placements))


def with_tags(policy: Policy) -> Policy:
    """Gives each tag a spare row, in embedding and head, that starts as the mean of its spelling's rows."""
    if policy.tokenizer.has_tags:
        return policy
    tokenizer, rows = policy.tokenizer.with_tags(), policy.config.vocab_size
    if tokenizer.size > rows:
        rows = tokenizer.size + -tokenizer.size % ROW_MULTIPLE
    config = dataclasses.replace(policy.config, vocab_size=rows)
    spellings = {
        tokenizer.added[tag]: tokenizer.encode(tag) for tag in TAGS.values() if tag not in policy.tokenizer.added
    }

    def spell(matrix: Float[Array, "vocab width"]) -> Float[Array, "rows width"]:
        means = jnp.stack([matrix[np.array(ids)].mean(0) for ids in spellings.values()])
        return jnp.pad(matrix, ((0, rows - len(matrix)), (0, 0))).at[np.array(list(spellings))].set(means)

    placements = shardings(config, policy.mesh)
    names = [name for name in (EMBEDDING, HEAD) if name in policy.weights]
    spelt = {name: jax.jit(spell, out_shardings=placements[name])(policy.weights[name]) for name in names}
    return dataclasses.replace(policy, config=config, tokenizer=tokenizer, weights=policy.weights | spelt)
