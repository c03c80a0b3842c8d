"""The three stages that train: each is a trainer, and the steps that advance it."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import grain

from var_jax.data.pipeline import epochs
from var_jax.data.record import Records
from var_jax.data.scenes.lessons import lesson
from var_jax.data.scenes.model import SIZES, untrained_policy
from var_jax.qwen import lora
from var_jax.qwen.checkpoint import Contents
from var_jax.qwen.policy import Policy, compute_dtype, with_tags
from var_jax.rewards.judge import Judge
from var_jax.sharding import make_mesh
from var_jax.training import grpo, losses
from var_jax.training.cold_start import cold_start_trees
from var_jax.training.sft import sft_steps
from var_jax.training.trainer import Report, Trainer
from var_jax.workflows.settings import RunSettings


class Stage(NamedTuple):
    trainer: Trainer
    steps: Iterator[Report]  # From whichever step the trainer stands at when the first is asked for.


def pretrain(settings: RunSettings) -> Stage:
    stage = settings.pretrain
    mesh, dtype = make_mesh(settings.mesh), compute_dtype(settings.dtype)
    policy = untrained_policy(SIZES[stage.size], settings.limits, mesh, dtype, settings.seed)
    trainer, lessons = Trainer(policy, stage, losses.cross_entropy), stage.steps * stage.batch_size
    teach = functools.partial(lesson, stage.level, lessons=lessons, processor=trainer.processor)
    return Stage(trainer, sft_steps(trainer, grain.MapDataset.range(lessons).map(teach)))


def cold_start(policy: Policy, records: Records, settings: RunSettings) -> Stage:
    stage = settings.cold_start
    trainer = Trainer(policy, stage, losses.cross_entropy)
    teach = functools.partial(cold_start_trees, records=records, processor=trainer.processor, settings=stage)
    return Stage(trainer, sft_steps(trainer, epochs(records, settings.seed).random_map(teach)))


def reinforce(policy: Policy, records: Records, settings: RunSettings, judge: Judge | None = None) -> Stage:
    trainer = grpo.make_trainer(policy, settings.grpo, settings.search)
    return Stage(trainer, grpo.grpo_steps(trainer, records, settings.grpo, settings.search, settings.seed, judge))


def from_a_model(name: str, model: Contents, records: Records, settings: RunSettings, judge: Judge | None) -> Stage:
    policy = _to_train(model, name, settings)
    return reinforce(policy, records, settings, judge) if name == "grpo" else cold_start(policy, records, settings)


def _to_train(model: Contents, name: str, settings: RunSettings) -> Policy:
    """Only weights that this stage will not save again are rounded to the compute dtype."""
    stage, mesh, dtype = settings.stages[name], make_mesh(settings.mesh), compute_dtype(settings.dtype)
    if stage.lora.rank:
        policy = model.place(mesh, dtype, exact=stage.trains)
    else:
        policy = lora.merged(model).place(mesh, dtype, exact=lambda name: True)
    policy = dataclasses.replace(policy, limits=settings.limits)
    has_cold_start = "cold_start" in settings.stages  # By the time of GRPO it has added the tags, except in a check.
    return lora.with_adapters(with_tags(policy) if has_cold_start else policy, stage.lora, settings.seed)
