"""LoRA (Hu et al., 2021) on every projection of the decoder, and trainable rows for the tags.

Adapters stay apart from the frozen weights in the sampler and the trainer alike: merged into bfloat16, most of a small
update would round away.
"""

import dataclasses
import functools

import jax
import numpy as np

from var_jax.errors import require
from var_jax.qwen.checkpoint import Contents
from var_jax.qwen.config import Adapters, QwenConfig
from var_jax.qwen.model import EMBEDDING, HEAD, beside, shapes, shardings
from var_jax.qwen.policy import Policy
from var_jax.qwen.tensors import Tensor


@dataclasses.dataclass(frozen=True)
class LoraSettings:
    rank: int = 0  # 0 trains the whole decoder.
    alpha: float = 0.0  # An adapter's output is scaled by alpha / rank; 0 is twice the rank.

    def __post_init__(self) -> None:
        require(self.rank >= 0 and self.alpha >= 0, "rank and alpha must not be negative")

    def applied_to(self, config: QwenConfig, tags: tuple[int, ...]) -> QwenConfig:
        if not self.rank:
            return dataclasses.replace(config, adapters=None)
        wanted, held = Adapters(self.rank, self.alpha or 2.0 * self.rank, tags), config.adapters
        if held is not None:
            require(
                (held.rank, held.alpha) == (wanted.rank, wanted.alpha),
                f"the model already has adapters of rank {held.rank} and alpha {held.alpha:g}; keep those, "
                "set lora.rank to 0 to train all its weights, or export it and start from the export",
            )
        return dataclasses.replace(config, adapters=wanted)


def with_adapters(policy: Policy, settings: LoraSettings, seed: int) -> Policy:
    """The same policy, with adapters that as yet change nothing. Those that it already has are kept."""
    config = settings.applied_to(policy.config, policy.tokenizer.tag_ids)
    rng, placements = np.random.default_rng(seed), shardings(config, policy.mesh)

    def first_value(name: str, shape: tuple[int, ...]) -> np.ndarray | jax.Array:
        if name.endswith("lora_A"):
            return (rng.uniform(-1, 1, shape) * shape[1] ** -0.5).astype(np.float32)
        if name.endswith("lora_B"):
            return np.zeros(shape, np.float32)
        return policy.weights[beside(name, "weight")][np.array(policy.tokenizer.tag_ids)]

    absent = {name: shape for name, shape in shapes(config).items() if name not in policy.weights}
    fresh = {name: jax.device_put(first_value(name, shape), placements[name]) for name, shape in absent.items()}
    return dataclasses.replace(policy, config=config, weights=policy.weights | fresh)


def merged(contents: Contents) -> Contents:
    """The same model with no adapters. Each weight that had one is worked out in float32 when it is read."""
    adapters, tensors = contents.config.adapters, contents.tensors
    if adapters is None:
        return contents

    def merge(name: str) -> np.ndarray:
        weight = tensors[name].read().astype(np.float32)
        if name in (EMBEDDING, HEAD):
            weight[list(adapters.tags)] = tensors[beside(name, "tag_rows")].read()
        else:
            weight += adapters.scale * tensors[beside(name, "lora_B")].read() @ tensors[beside(name, "lora_A")].read()
        return weight

    config = dataclasses.replace(contents.config, adapters=None)
    kept = {name: tensors[name] for name in shapes(config)}
    adapted = {beside(name, "weight") for name in tensors.keys() - kept}
    changed = {name: Tensor.computed(kept[name].shape, np.float32, functools.partial(merge, name)) for name in adapted}
    return contents._replace(config=config, tensors=kept | changed)
