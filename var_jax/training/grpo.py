"""GRPO: search, score, compare within each group, update."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from var_jax import functions, hosts, meter
from var_jax.data.pipeline import batches, epochs
from var_jax.data.prompts import Processor, Prompt
from var_jax.data.record import Record, Records
from var_jax.qwen.policy import Policy
from var_jax.rewards import scoring
from var_jax.rewards.judge import Judge
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.training import losses, monitoring
from var_jax.training.credit import attempts, with_advantages
from var_jax.training.grpo_settings import GrpoSettings
from var_jax.training.monitoring import DROPPED
from var_jax.training.trainer import Report, Trainer
from var_jax.trajectory.packing import Group
from var_jax.trajectory.text import thinks_then_answers, well_formed


class Item(NamedTuple):
    place: int  # In the step's batch, whichever host has it.
    record: Record
    prompt: Prompt


class Rollout(NamedTuple):
    group: Group | None  # None: a verdict failed, and a guessed reward would skew the whole group's advantages.
    report: Report


def make_loss(settings: GrpoSettings) -> losses.Loss:
    if settings.loss in losses.LOG_RATIOS:
        clip = settings.clip, settings.clip_high or settings.clip
        policy_loss = functools.partial(losses.surrogate, log_ratio=losses.LOG_RATIOS[settings.loss], clip=clip)
    else:
        policy_loss = functools.partial(losses.users, functions.load(settings.loss))
    return functools.partial(losses.regularised, policy_loss=policy_loss, kl_weight=settings.kl_weight)


def make_trainer(policy: Policy, settings: GrpoSettings, search: SearchSettings) -> Trainer:
    budget = settings.batch_size // settings.minibatches * settings.group_size * search.max_tokens
    return Trainer(
        policy,
        settings,
        make_loss(settings),
        reference=settings.kl_weight > 0,
        temperature=settings.temperature,
        divisor=budget if settings.average == "budget" else None,
    )


def rollout_search(settings: GrpoSettings, search: SearchSettings, prompts: int) -> SearchSettings:
    """For a host that has so many prompts a step."""
    rows = min(search.rows, max(prompts, 1) * min(settings.group_size, search.rows_per_prompt))
    return dataclasses.replace(search, temperature=settings.temperature, rows=rows)


@meter.phase("rewards")
def rollouts(
    searcher: Searcher,
    items: Sequence[Item],
    settings: GrpoSettings,
    seed: tuple[int, ...],
    judge: Judge | None = None,
    *,
    verbose: bool = False,
) -> list[Rollout]:
    """For each item, a group of searches as token trees with their advantages."""
    labelled, prompts = settings.labelled_validators, searcher.see([item.prompt for item in items])
    requests = [
        Request(prompt, (*seed, place), record if labelled else None)
        for (place, record, _), prompt in zip(items, prompts, strict=True)
    ]
    searches = searcher.search(requests, settings.group_size)

    # Labelled validators retry until a reward is met, which levels the replies. Their attempts still differ.
    tried = [[attempts(reply) if labelled else [reply] for reply in group] for group in searches]
    pairs = [[(item.record, a) for a in itertools.chain(*group)] for item, group in zip(items, tried, strict=True)]
    graders = scoring.Graders(
        searcher.verify, judge, thinks_then_answers if searcher.settings.text_only else well_formed
    )
    scores = scoring.score_groups(pairs, settings.reward_weights, graders, settings.reward_functions)

    reports = monitoring.group_reports(searches, pairs, scores, graders, verbose=verbose)
    trained_on = [item.prompt for item in items] if settings.train_vision else prompts  # A frozen tower looks once.
    return [
        Rollout(None if report.get(DROPPED) else Group(prompt.spans, with_advantages(group, rewards, settings)), report)
        for prompt, group, (rewards, _), report in zip(trained_on, tried, scores, reports, strict=True)
    ]


def grpo_steps(
    trainer: Trainer,
    records: Records,
    settings: GrpoSettings,
    search: SearchSettings,
    seed: int,
    judge: Judge | None = None,
) -> Iterator[Report]:
    watch = monitoring.Watch(judge, replies=settings.batch_size * settings.group_size)
    for items in _items(records, Processor.of(trainer.policy, search.instruction), settings, seed, trainer.remaining):
        started, verbose = time.perf_counter(), trainer.step % settings.sample_every == 0
        searcher = Searcher(trainer.policy, rollout_search(settings, search, len(items)))
        rolled = rollouts(searcher, items, settings, (seed, trainer.step), judge, verbose=verbose)
        del searcher  # The update needs the room that its copy of the weights takes.

        own = {item.place: each for item, each in zip(items, rolled, strict=True)}
        reports = dict(itertools.chain(*hosts.gather([(place, each.report) for place, each in own.items()])))
        report = watch.step_report(list(reports.values()), time.perf_counter() - started)
        minibatches = list(map(trainer.pack, _minibatches(own, reports, settings)))
        yield trainer.update(*minibatches * settings.passes) | report


def _items(
    records: Records, processor: Processor, settings: GrpoSettings, seed: int, steps: range
) -> Iterator[list[Item]]:
    def item(index: int, record: Record) -> Item:
        return Item(index % settings.batch_size, record, processor.prompt(record.query))

    return batches(epochs(records, seed).map_with_index(item), list, batch_size=settings.batch_size, steps=steps)


def _minibatches(
    own: Mapping[int, Rollout], reports: Mapping[int, Report], settings: GrpoSettings
) -> list[list[Group]]:
    """This host's groups for each update. Both mappings are by place, and `reports` are all hosts'."""
    kept = [place for place in sorted(reports) if not reports[place].get(DROPPED)]
    groups = {place: each.group for place, each in own.items() if each.group}
    by_update = itertools.groupby(kept, key=lambda place: place * settings.minibatches // settings.batch_size)
    return [[groups[place] for place in places if place in groups] for _, places in by_update]
