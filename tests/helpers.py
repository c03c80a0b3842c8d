"""Small models and inputs that the tests share."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from var_jax.data.scenes.model import make_tokenizer
from var_jax.qwen.config import QwenConfig, VisionConfig
from var_jax.qwen.inputs import bucket, collate
from var_jax.qwen.model import bind, random_weights
from var_jax.qwen.policy import Limits, Policy, with_tags
from var_jax.sharding import MeshShape, make_mesh
from var_jax.trajectory.kinds import Kind
from var_jax.trajectory.tree import Span, chain, lay_out

FLOAT32 = jnp.dtype("float32")
TINY = QwenConfig(
    num_hidden_layers=2,
    hidden_size=32,
    intermediate_size=48,
    num_attention_heads=4,
    num_key_value_heads=2,
    vocab_size=448,
    rope_theta=100.0,
    mrope_section=(1, 1, 2),
    vision=VisionConfig(depth=1, hidden_size=16, intermediate_size=24, num_heads=2, fullatt_block_indexes=(0,)),
)
BIASES = {
    **dict.fromkeys([Kind.PERCEPTION_END, Kind.NODE_END, Kind.ANSWER_END], 1.2),
    **dict.fromkeys([Kind.BOX, Kind.COMMA, Kind.RIGHT_BRACKET], 0.8),
    Kind.NODE: 0.15,
    **dict.fromkeys([Kind.BACKTRACK, Kind.DONE], 0.0),
}


def one_device():
    return make_mesh(MeshShape(fsdp=1))


@functools.cache
def tokenizer():
    return make_tokenizer()


def base_policy(mesh=None):
    mesh = mesh or one_device()
    # Louder attention than at initialisation, so that a wrong context shows in the logits.
    weights = {name: w * (10 if "o_proj" in name else 1) for name, w in random_weights(TINY, mesh, seed=0).items()}
    return Policy(TINY, weights, tokenizer(), Limits(), mesh, FLOAT32)


@functools.cache
def tagged_policy(mesh=None):
    """Random weights, with a head that favours tags and digits enough for searches to branch and backtrack."""
    policy = with_tags(base_policy(mesh))
    embedding, head = (np.array(policy.weights[name]) for name in ("model.embed_tokens.weight", "lm_head.weight"))
    embedding[:, 0] = 6.0  # A constant feature, which acts as a bias on the logits.
    head[:, 0] = 0
    for kind, bias in BIASES.items():
        head[policy.tokenizer.ids[kind]] *= 0.5
        head[policy.tokenizer.ids[kind], 0] = bias
    changed = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    changed = {name: jax.device_put(value, policy.weights[name].sharding) for name, value in changed.items()}
    return dataclasses.replace(policy, weights=policy.weights | changed)


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


@functools.partial(jax.jit, static_argnums=0)
def all_logits(config, weights, inputs):
    model = bind(config, weights)
    return model(inputs)[0] @ model.head.T


def fresh_logits(policy, spans, reply=()):
    """The logits after each token of a prompt and a reply, from one pass with no cache."""
    root = chain([*spans, Span(reply)] if len(reply) else spans)
    inputs = collate([lay_out([root], bucket(len(root), 256))], policy.config.vision)
    return np.asarray(all_logits(policy.config, policy.weights, inputs))[0, : len(root)]
