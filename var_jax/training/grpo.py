"""GRPO: search, score, compare within each group, update."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from var_jax.data.pipeline import batches, epochs
from var_jax.data.prompts import Prompt
from var_jax.data.record import Record, Records
from var_jax.errors import require
from var_jax.qwen.policy import Policy
from var_jax.rewards import scoring
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.training import losses, monitoring
from var_jax.training.advantages import group_advantages
from var_jax.training.credit import attempts, credited
from var_jax.training.logbook import Log
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.packing import under
from var_jax.training.trainer import Trainer, TrainSettings
from var_jax.trajectory.tree import Span


@dataclasses.dataclass(frozen=True, kw_only=True)
class GrpoSettings(TrainSettings):
    data: str = ""
    steps: int = 256
    batch_size: int = 128
    optimizer: OptimizerSettings = OptimizerSettings(1e-6, weight_decay=0.01)
    group_size: int = 8
    temperature: float = 1.0
    clip: float = 0.2
    kl_weight: float = 0.01  # 0 drops the reference policy and its pass.
    rewards: Mapping[str, float] = dataclasses.field(default_factory=lambda: dict.fromkeys(scoring.REWARDS, 1.0))
    labelled_validators: bool = False  # The paper's: they compare each perception with gold.
    sample_every: int = 10  # Steps between logged replies and audits of R_sem.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.group_size > 1, "group_size must be at least 2: an advantage compares replies")
        require(self.temperature > 0, "temperature must be above 0, or a group's replies are all the same")
        require(any(self.rewards.values()), "at least one reward needs a weight")
        require(self.sample_every > 0, "sample_every must be at least 1")


class Item(NamedTuple):
    record: Record
    prompt: Prompt


def make_trainer(policy: Policy, settings: GrpoSettings) -> Trainer:
    loss = functools.partial(losses.grpo, clip=settings.clip, kl_weight=settings.kl_weight)
    return Trainer(policy, settings, loss, temperature=settings.temperature, reference=settings.kl_weight > 0)


def rollouts(
    searcher: Searcher, items: Sequence[Item], settings: GrpoSettings, seed: tuple[int, ...], *, verbose: bool = False
) -> tuple[list[Span], dict[str, Any]]:
    """A group of searches for each item, as token trees with their advantages."""
    labelled, started = settings.labelled_validators, time.perf_counter()
    requests = [Request(prompt, (*seed, i), record if labelled else None) for i, (record, prompt) in enumerate(items)]
    groups = searcher.search(requests, settings.group_size)
    metrics = monitoring.search_statistics(groups, time.perf_counter() - started)

    # Labelled validators retry until a reward is met, which levels the replies. Their attempts still differ.
    tried = [[attempts(reply) if labelled else [reply] for reply in group] for group in groups]
    pairs = [[(item.record, a) for a in itertools.chain(*group)] for item, group in zip(items, tried, strict=True)]
    rewards, terms = scoring.score(list(itertools.chain(*pairs)), settings.rewards, searcher.verify)
    cuts = np.cumsum([len(group) for group in pairs])[:-1]
    metrics |= monitoring.reward_statistics(rewards, terms, cuts)

    trees = []
    for item, group, group_tried, group_rewards in zip(items, groups, tried, np.split(rewards, cuts), strict=True):
        advantages = np.split(group_advantages(group_rewards), np.cumsum([len(each) for each in group_tried])[:-1])
        branches = itertools.chain(*map(credited, group, advantages))
        trees += under(item.prompt.spans, list(branches), settings.row_tokens)

    if verbose:
        metrics["samples"] = monitoring.samples(pairs[0], rewards)
        metrics |= scoring.audit_semantic([group[0] for group in pairs], searcher.verify) if "sem" in terms else {}
    return trees, metrics


def run_grpo(
    trainer: Trainer, records: Records, settings: GrpoSettings, search: SearchSettings, seed: int, log: Log
) -> None:
    examples = epochs(records, seed).map(lambda record: Item(record, trainer.processor.prompt(record.query)))
    rows = min(search.rows, settings.batch_size * min(settings.group_size, search.rows_per_prompt))
    search = dataclasses.replace(search, temperature=settings.temperature, rows=rows)
    watch = monitoring.StuckRewards()
    for items in batches(examples, list, batch_size=settings.batch_size, steps=settings.steps):
        verbose = trainer.step % settings.sample_every == 0
        # The searcher lives for this call only, so its weights and cache are freed before the update.
        trees, metrics = rollouts(
            Searcher(trainer.policy, search), items, settings, (seed, trainer.step), verbose=verbose
        )
        log(trainer.update(trainer.pack(trees)) | metrics)
        watch.observe(metrics)
