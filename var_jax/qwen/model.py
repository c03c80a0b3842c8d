"""Qwen2.5-VL: the tower and the decoder, run on packed token trees."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jaxtyping import Array, DTypeLike, Int

from var_jax.kernels.attention import KeyValues, tree_attention
from var_jax.kernels.blocks import Ancestors
from var_jax.kernels.plain import Keys, Queries
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.decoder import Decoder, Hidden
from var_jax.qwen.layers import Vocabulary
from var_jax.qwen.vision import VisionTower, Windows
from var_jax.sharding import sharding

Weights = dict[str, Array]  # By the tensor names of the original release.
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Inputs(NamedTuple):
    """Rows of token trees. A row holds its own images, so rows can go to any device or micro-batch."""

    tokens: Int[Array, "batch tokens"]
    positions: Int[Array, "batch tokens 3"]
    end: Int[Array, "batch tokens"]
    ancestors: Ancestors | None  # For rows that are several paths long.
    cell: Int[Array, "batch tokens"]  # Which of the row's image features stands here; -1 for text.
    images: Windows | Hidden | None  # Pixels for the tower, or each token's feature if it has already seen them.


class QwenVL(nnx.Module):
    def __init__(self, config: QwenConfig):
        self.visual = VisionTower(config.vision, config.hidden_size)
        self.model = Decoder(config)
        tied = config.tie_word_embeddings
        self.lm_head = None if tied else Vocabulary(config.vocab_size, config.hidden_size, config.adapters)

    @property
    def output_vocabulary(self) -> Vocabulary:
        return self.model.embed_tokens if self.lm_head is None else self.lm_head

    def see(self, inputs: Inputs, *, remat: str | None = None) -> Hidden | None:
        """Each token's image feature, which means something where `inputs.cell` does."""
        if not isinstance(inputs.images, Windows):
            return inputs.images
        features = self.visual(inputs.images, remat=remat)
        return jax.vmap(lambda row, cells: row[cells])(features, inputs.cell)

    def read(
        self, inputs: Inputs, features: Hidden | None, *, remat: str | None = None
    ) -> tuple[Hidden, list[KeyValues]]:
        """Each token's final hidden state, and each layer's keys and values."""

        def attend(q: Queries, k: Keys, v: Keys, _: None) -> tuple[Queries, KeyValues]:
            return tree_attention(q, k, v, inputs.end, inputs.ancestors), KeyValues.of(k, v)

        x = self.model.embed_tokens(inputs.tokens)
        if features is not None:
            x = jnp.where(inputs.cell[..., None] >= 0, features, x)
        return self.model(x, inputs.positions, attend, remat=remat)

    def __call__(self, inputs: Inputs) -> tuple[Hidden, list[KeyValues]]:
        return self.read(inputs, self.see(inputs))


def in_tower(name: str) -> bool:
    return name.startswith("visual.")


def is_adapter(name: str) -> bool:
    return name.endswith(("lora_A", "lora_B", "tag_rows"))


def beside(name: str, parameter: str) -> str:
    """The name of another parameter of the same layer."""
    return f"{name.rpartition('.')[0]}.{parameter}"


def _name(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))


@functools.cache
def _skeleton(config: QwenConfig) -> tuple[nnx.GraphDef, list[tuple[tuple, nnx.Variable]]]:
    graph, state = nnx.split(QwenVL(config))
    return graph, list(nnx.to_flat_state(state))


def bind(config: QwenConfig, weights: Weights) -> QwenVL:
    """The model with these weights. It computes in their dtype. A part whose weights are left out cannot be called."""
    graph, parameters = _skeleton(config)
    if adapters := config.adapters:  # Here, so that a decode loop does not scale them for every token.
        weights = weights | {name: adapters.scale * weights[name] for name in weights if name.endswith("lora_A")}
    state = {path: parameter.replace(weights.get(_name(path))) for path, parameter in parameters}
    return nnx.merge(graph, nnx.from_flat_state(state))


def shapes(config: QwenConfig) -> dict[str, tuple[int, ...]]:
    return {_name(path): parameter.get_value().shape for path, parameter in _skeleton(config)[1]}


@functools.cache
def shardings(config: QwenConfig, mesh: Mesh | AbstractMesh) -> Mapping[str, NamedSharding]:
    _, parameters = _skeleton(config)
    return {_name(path): sharding(mesh, leaf.axes, leaf.get_value().shape) for path, leaf in parameters}


def cast(weights: Weights, dtype: DTypeLike) -> Weights:
    return {name: weight.astype(dtype) for name, weight in weights.items()}


def initial_distribution(config: QwenConfig, name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """A weight's mean and deviation, from scratch: unit norms, zero biases, and matrices scaled by their fan-in."""
    if len(shape) == 1:
        return float(name.endswith("weight")), 0.0
    # Words start as loud as image features, and each block starts close to the identity.
    gain = 0.1 if name.endswith(("o_proj.weight", "down_proj.weight", "attn.proj.weight")) else 1.0
    return 0.0, 1.0 if name == EMBEDDING and not config.tie_word_embeddings else gain / math.sqrt(math.prod(shape[1:]))


def random_weights(config: QwenConfig, mesh: Mesh, seed: int) -> Weights:
    """In float32."""
    rng, placements = np.random.default_rng(seed), shardings(config, mesh)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        mean, deviation = initial_distribution(config, name, shape)
        return deviation * rng.standard_normal(shape, np.float32) if deviation else np.full(shape, mean, np.float32)

    return {name: jax.device_put(draw(name, shape), placements[name]) for name, shape in shapes(config).items()}
