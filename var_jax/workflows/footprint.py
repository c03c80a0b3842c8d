"""The memory and disk that a run takes, worked out from shapes alone.

Weights, state and caches are counted exactly, from the shardings that the run uses. Activations are estimates, whose
factors are fitted to what XLA allots when it compiles for an H100.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax

from var_jax.kernels import blocks
from var_jax.kernels.logprobs import CHUNK_LOGITS
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.model import shapes, shardings
from var_jax.search.driver import path_room, verifier_search
from var_jax.search.engine import PREFILL_TOKENS
from var_jax.search.scheduler import Room
from var_jax.search.settings import SearchSettings
from var_jax.sharding import MeshShape
from var_jax.training.grpo import rollout_search
from var_jax.training.trainer import TrainSettings, state_layout
from var_jax.trajectory.kinds import TAGS
from var_jax.trajectory.packing import SHORTEST_ROW, bucket, row_room
from var_jax.workflows.settings import RunSettings

QUESTION_TOKENS = 128  # Beside one image of `max_pixels`, unless a prompt's length is given.
_JOINED = re.compile(r"self_attn\.[qkv]_proj")

Parts = dict[str, int]  # Bytes on one device.


class Memory(NamedTuple):
    """A stage holds some things throughout, and others for one phase of a step."""

    held: Parts
    phases: dict[str, Parts]

    @property
    def peak(self) -> int:
        return sum(self.held.values()) + max(sum(parts.values()) for parts in self.phases.values())


class Disk(NamedTuple):
    peak: int
    kept: int  # When the stage has finished.


def _stages(settings: RunSettings, config: QwenConfig) -> Iterator[tuple[str, TrainSettings, QwenConfig]]:
    for name, stage in settings.stages.items():
        config = stage.lora.applied_to(config, tuple(range(len(TAGS))))
        yield name, stage, config


def _bytes(tree: Any) -> int:
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _state(config: QwenConfig, mesh: MeshShape, stage: TrainSettings) -> tuple[int, int]:
    """The bytes of the master weights and of the optimiser's state. Only what decides them is in the cache's key."""
    deciding = {name: getattr(stage, name) for name in ("optimizer", "lora", "train_vision")}
    return _traced_state(config, mesh, TrainSettings(steps=1, batch_size=1, **deciding))


@functools.cache
def _traced_state(config: QwenConfig, mesh: MeshShape, stage: TrainSettings) -> tuple[int, int]:
    state = state_layout(config, mesh.abstract(), stage)
    return _bytes(state.weights), _bytes(state.optimizer)


@functools.cache
def _shard_sizes(config: QwenConfig, mesh: MeshShape) -> dict[str, int]:
    placements = shardings(config, mesh.abstract())
    return {name: math.prod(placements[name].shard_shape(shape)) for name, shape in shapes(config).items()}


def _elements(config: QwenConfig, mesh: MeshShape, counts: Callable[[str], object] = bool) -> int:
    """Of the weights whose names count, on one device."""
    return sum(size for name, size in _shard_sizes(config, mesh).items() if counts(name))


def disk(settings: RunSettings, config: QwenConfig) -> dict[str, Disk]:
    saving, needs, whole = settings.checkpoints, {}, MeshShape(1, 1, 1)
    for name, stage, adapted in _stages(settings, config):
        weights, moments = _state(adapted, whole, stage)
        model, state = weights if stage.lora.rank else 4 * _elements(adapted, whole), weights + moments
        validated = bool(settings.validation.data) and name != "pretrain"
        saves = sum(saving.due(step) for step in range(1, stage.steps + 1))
        saves += validated * math.ceil(stage.steps / settings.validation.every_steps)
        kept = min(saves, saving.keep_last + validated + (saving.keep_every and stage.steps // saving.keep_every))
        # The oldest is deleted only once its successor is whole.
        needs[name] = Disk(kept * state + max(model, (saves > kept) * state), kept * state + model)
    return needs


def disk_peak(needs: Iterable[Disk]) -> int:
    """Over stages that run in this order, each beside what the earlier ones kept."""
    peak = kept = 0
    for need in needs:
        peak, kept = max(peak, kept + need.peak), kept + need.kept
    return peak


@dataclasses.dataclass(frozen=True)
class Setting:
    """Where and on what a run works."""

    mesh: MeshShape  # With no -1.
    hosts: int
    itemsize: int  # Of the compute dtype.
    prompt_tokens: int

    @property
    def decoding(self) -> MeshShape:
        return MeshShape(max(self.mesh.data * self.mesh.fsdp // self.hosts, 1), 1, self.mesh.tensor)


def usual_prompt_tokens(settings: RunSettings, config: QwenConfig) -> int:
    image = settings.limits.max_pixels // config.vision.cell_size**2
    return min(image + QUESTION_TOKENS, settings.limits.max_prompt_tokens)


def memory(settings: RunSettings, config: QwenConfig, on: Setting) -> dict[str, Memory]:
    """For each stage, and for evaluation."""
    found = {name: _training(name, adapted, settings, on) for name, _, adapted in _stages(settings, config)}
    weights = {"decoding weights": on.itemsize * _elements(config, on.decoding)}
    return found | {
        "evaluation": Memory(weights, {"search": _search(settings.search, settings.search.rows, 1, config, on)})
    }


def _training(name: str, config: QwenConfig, settings: RunSettings, on: Setting) -> Memory:
    stage, has_reference = settings.stages[name], name == "grpo" and settings.grpo.kl_weight > 0
    (master, moments), trained = _state(config, on.mesh, stage), _elements(config, on.mesh, stage.trains)
    held = {
        "master weights": master,
        "optimiser state": moments,
        "frozen weights": on.itemsize * (_elements(config, on.mesh) - trained),
        "KL reference": on.itemsize * trained * has_reference,
    }
    phases = {"update": _update(stage, config, on, trained, settings.search.max_tokens)}
    # Without FSDP, frozen weights are laid out for decoding already.
    copied = _elements(config, on.decoding, bool if on.mesh.fsdp > 1 else stage.trains)
    copy = {"decoding weights": on.itemsize * copied}
    if name == "grpo":
        prompts = math.ceil(stage.batch_size / on.hosts)
        search = rollout_search(settings.grpo, settings.search, prompts)
        phases["rollouts"] = copy | _search(search, prompts, settings.grpo.group_size, config, on)
    if settings.validation.data and name != "pretrain":
        phases["validation"] = copy | _search(settings.search, settings.search.rows, 1, config, on)
    return Memory(held, phases)


def _layer(config: QwenConfig, tensor: int, wide: float, narrow: float) -> float:
    """Elements a token, for so many arrays of the MLP's width and of the model's."""
    return wide * config.intermediate_size / tensor + narrow * config.hidden_size


def _update(stage: TrainSettings, config: QwenConfig, on: Setting, trained: int, reply_tokens: int) -> Parts:
    row, tensor, vision = row_room(on.prompt_tokens, reply_tokens, stage.row_tokens), on.mesh.tensor, config.vision
    keeps = stage.remat_keeps if stage.remat else "all"
    wide, narrow = {"nothing": (0, 1), "matmuls": (2, 3.3), "all": (3, 7)}[keeps]
    per_token = config.num_hidden_layers * _layer(config, tensor, wide, narrow) + _layer(config, tensor, 6, 12)
    if stage.train_vision:
        patches = vision.spatial_merge_size**2  # A row of short replies is nearly all image.
        per_token += patches * vision.depth * (wide * vision.intermediate_size / tensor + narrow * vision.hidden_size)
    reach = bucket(on.prompt_tokens + reply_tokens)
    mask = reach + blocks.block_size(reach) if blocks.is_worthwhile(row, reach) else row
    logits = min(CHUNK_LOGITS, row * config.vocab_size) / tensor
    table, mlp = config.vocab_size * config.hidden_size, 3 * config.hidden_size * config.intermediate_size
    return {
        "gradients": 4 * trained,
        "rounded weights": on.itemsize * trained,
        "the vocabulary's gradient": 0 if stage.lora.rank else 4 * table // tensor,
        "gathered weights": on.itemsize * 4 * (table + mlp) // tensor * (on.mesh.fsdp > 1),
        "activations": int(stage.rows_per_device * row * on.itemsize * (per_token + mask)),
        "logits": int(stage.rows_per_device * 12 * logits),
    }


def _search(search: SearchSettings, prompts: int, samples: int, config: QwenConfig, on: Setting) -> Parts:
    replicas, tensor, heads = on.decoding.data, on.mesh.tensor, config.num_key_value_heads
    per_token = 2 * config.num_hidden_layers * heads * config.head_dim // (tensor if heads % tensor == 0 else 1)

    def cache(search: SearchSettings, samples: int, prompt_tokens: int) -> int:
        rows, slots, *_ = Room.for_search(search, prompts, samples, replicas)
        return (slots * prompt_tokens + rows * path_room(search)) // replicas * per_token * on.itemsize

    stored = bucket(on.prompt_tokens, SHORTEST_ROW, steps=4)
    prefilled = max(PREFILL_TOKENS, stored)
    return {
        "key-value cache": cache(search, samples, stored),
        "the verifier's cache": cache(verifier_search(search), 1, bucket(QUESTION_TOKENS + search.max_tokens, steps=1)),
        "activations": int(prefilled * on.itemsize * (per_token + _layer(config, tensor, 3, 8))),
        "joined projections": on.itemsize * _elements(config, on.decoding, _JOINED.search) * (tensor == 1),
        "logits": 12 * math.ceil(search.rows / replicas) * config.vocab_size // tensor,
    }
