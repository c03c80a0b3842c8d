"""A policy and records of any size, made with no download."""

import dataclasses
import functools
import io
import itertools
import json
import math
import string
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from PIL import Image

from var_jax import meter
from var_jax.data.record import Query, Record
from var_jax.data.scenes.model import CHAT_TEMPLATE, make_tokenizer
from var_jax.qwen.lora import LoraSettings, with_adapters
from var_jax.qwen.model import EMBEDDING, HEAD, Weights, initial_distribution, shapes, shardings
from var_jax.qwen.policy import Limits, Policy, compute_dtype
from var_jax.qwen.tokenizer import Tokenizer
from var_jax.sharding import MeshShape, make_mesh
from var_jax.trajectory.reply import Box, Reply
from var_jax.workflows.speed.workloads import HABITS, MODELS, Workload

_LOUDNESS = 4  # Of the feature that carries a habit, against all others together.


def _words() -> Iterator[str]:
    return map("".join, itertools.product(string.ascii_lowercase, repeat=4))


def _tokenizer(size: int) -> Tokenizer:
    """The scenes' tokenizer, filled up with four-letter words."""
    from transformers import PreTrainedTokenizerFast  # Slow to import.

    layout = json.loads(make_tokenizer().with_tags().pretrained.backend_tokenizer.to_str())
    vocabulary = layout["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in layout["added_tokens"]}
    fresh = (token for word in _words() if (token := f"Ġ{word}") not in vocabulary)
    vocabulary |= dict(zip(fresh, range(len(vocabulary), size), strict=False))
    layout["model"]["ignore_merges"] = True
    backend = tokenizers.Tokenizer.from_str(json.dumps(layout))
    return Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHAT_TEMPLATE))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _normal(seed: int, scale: float, shape: tuple[int, ...], dtype: jnp.dtype) -> jax.Array:
    return (scale * jax.random.normal(jax.random.key(seed, impl="rbg"), shape)).astype(dtype)


def _with_habit(weights: Weights, odds: dict[int, float]) -> Weights:
    """One feature is the same in every token and outlasts the layers, so its column of the head acts as a bias."""
    words, width = weights[HEAD].shape
    bias = np.zeros(words, np.float32)
    bias[list(odds)] = np.log([words * each for each in odds.values()])
    feature = math.sqrt(width) * _LOUDNESS / math.hypot(_LOUDNESS, 1)  # After the last norm.
    return {
        EMBEDDING: weights[EMBEDDING].at[:, 0].set(_LOUDNESS * math.sqrt(width)),
        HEAD: weights[HEAD].at[:, 0].set((bias / feature).astype(weights[HEAD].dtype)),
    }


def _weights(workload: Workload, tokenizer: Tokenizer) -> Weights:
    config, dtype, weights = MODELS[workload.model], compute_dtype(workload.dtype), {}
    for seed, (name, shape) in enumerate(shapes(config).items()):
        mean, deviation = initial_distribution(config, name, shape)
        weights[name] = _normal(seed, deviation, shape, dtype) if deviation else jnp.full(shape, mean, dtype)
    odds = {tokenizer.added[tag]: each for tag, each in HABITS[workload.habit].items()}
    return weights | _with_habit(weights, odds) if odds else weights


def random_policy(workload: Workload) -> Policy:
    """On one device, where its weights are drawn."""
    config, mesh = MODELS[workload.model], make_mesh(MeshShape(fsdp=1))
    tokenizer = _tokenizer(config.vocab_size)
    largest = max(int(1.05 * width * height) for width, height in workload.images)  # Sides may be rounded up.
    with meter.phase("weights"):
        weights = jax.block_until_ready(jax.device_put(_weights(workload, tokenizer), shardings(config, mesh)))
    limits = Limits(max_pixels=max(Limits.max_pixels, largest))
    policy = Policy(config, weights, tokenizer, limits, mesh, compute_dtype(workload.dtype))
    return with_adapters(policy, LoraSettings(workload.lora_rank), seed=0)


@functools.cache
def _photograph(width: int, height: int, seed: int) -> bytes:
    """A JPEG that is about as hard to decode as a real one."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    Image.fromarray(coarse).resize((width, height)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@dataclasses.dataclass(frozen=True)
class RandomRecords:
    workload: Workload
    tokenizer: Tokenizer

    def __len__(self) -> int:
        return self.workload.prompts

    def __getitem__(self, index: int) -> Record:
        rng, sizes = np.random.default_rng(index), self.workload.images

        def text(tokens: int) -> str:
            return self.tokenizer.decode(rng.integers(self.tokenizer.size // 2, self.tokenizer.size, tokens).tolist())

        question = text(self.workload.text_tokens - len(self.tokenizer.chat("", images=1)) + 1)
        trace = (
            f"<visual_perception>{text(self.workload.reply_tokens)}</visual_perception>"
            "<think><done></think><answer>yes</answer>"
        )
        image = _photograph(*sizes[index % len(sizes)], index % 16)
        return Record(Query(question, (image,)), "yes", (Box(2, 2, 20, 20),), trace)


def arbitrary(record: Record, images: Sequence[Image.Image], reply: Reply) -> float:
    """A reward that differs within a group. Equal ones would give gradients of 0, which a GPU multiplies faster."""
    return sum(reply.token_ids) % 97 / 97
