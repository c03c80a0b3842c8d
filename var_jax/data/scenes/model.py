"""A Qwen2.5-VL small enough to learn the scenes on a CPU, with a tokenizer of its own."""

import dataclasses

import jax.numpy as jnp
from jax.sharding import Mesh

from var_jax.data.prompts import PROBE, PROBE_NO, PROBE_YES, brief, from_description
from var_jax.data.scenes.lessons import COLUMNS, DESCRIBE, ROWS
from var_jax.data.scenes.suites import pose
from var_jax.data.scenes.world import COLOURS, SHAPES
from var_jax.qwen.config import QwenConfig, VisionConfig
from var_jax.qwen.model import random_weights
from var_jax.qwen.policy import Limits, Policy
from var_jax.qwen.tokenizer import VISION_TOKENS, Tokenizer

_SMALL = QwenConfig(
    num_hidden_layers=3,
    hidden_size=96,
    intermediate_size=192,
    num_attention_heads=3,
    num_key_value_heads=1,
    vocab_size=448,
    rope_theta=100.0,
    mrope_section=(0, 4, 12),
    vision=VisionConfig(
        depth=1,
        hidden_size=48,
        intermediate_size=96,
        num_heads=1,
        fullatt_block_indexes=(),
        image_mean=(0.15,) * 3,
        image_std=(0.3,) * 3,
    ),
)
_LARGE = dataclasses.replace(
    _SMALL,
    num_hidden_layers=6,
    hidden_size=384,
    intermediate_size=1024,
    num_attention_heads=6,
    num_key_value_heads=2,
    mrope_section=(0, 8, 24),
    vision=dataclasses.replace(_SMALL.vision, depth=2, hidden_size=128, intermediate_size=256, num_heads=2),
)
SIZES = {"small": _SMALL, "large": _LARGE}

# Qwen's chat format, without a system turn.
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer() -> Tokenizer:
    """Qwen's byte-level tokenizer, with merges that make each word of the scenes one token."""
    from transformers import Qwen2Tokenizer  # Takes seconds to import.

    corpus = ["user\nassistant\n", PROBE + PROBE_YES + PROBE_NO, brief(from_description("", ""), ["option"]), DESCRIBE]
    corpus += [*COLOURS, *SHAPES, *ROWS, *COLUMNS, "none", *(f" {word}" for word in (*COLOURS, *SHAPES, "other"))]
    corpus += [brief(pose("full", "pretrain", index)[2].question) for index in range(12)]
    special = ["<|im_start|>", "<|im_end|>", *VISION_TOKENS.values()]
    pretrained = Qwen2Tokenizer().train_new_from_iterator(
        corpus, _SMALL.vocab_size - 12, new_special_tokens=special, show_progress=False
    )
    pretrained.chat_template, pretrained.eos_token = CHAT_TEMPLATE, "<|im_end|>"
    return Tokenizer(pretrained)


def untrained_policy(config: QwenConfig, limits: Limits, mesh: Mesh, dtype: jnp.dtype, seed: int) -> Policy:
    weights = random_weights(config, mesh, seed)
    return Policy(config, weights, make_tokenizer(), limits, mesh, dtype)
