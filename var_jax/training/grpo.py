"""GRPO: search, score, compare within each group, update."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from var_jax import functions, hosts, meter
from var_jax.data.pipeline import batches, epochs
from var_jax.data.prompts import Processor, Prompt
from var_jax.data.record import Record, Records
from var_jax.qwen.policy import Policy
from var_jax.rewards import scoring
from var_jax.rewards.grading import is_judged
from var_jax.rewards.judge import Judge
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.training import losses, monitoring
from var_jax.training.advantages import advantages_by
from var_jax.training.credit import abandoned, abandoned_tokens, attempts, credited
from var_jax.training.grpo_settings import GrpoSettings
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
    """A group of searches for each item, as token trees with their advantages."""
    labelled = settings.labelled_validators
    prompts = searcher.see([item.prompt for item in items])
    requests = [
        Request(prompt, (*seed, place), record if labelled else None)
        for (place, record, _), prompt in zip(items, prompts, strict=True)
    ]
    groups = searcher.search(requests, settings.group_size)

    # Labelled validators retry until a reward is met, which levels the replies. Their attempts still differ.
    tried = [[attempts(reply) if labelled else [reply] for reply in group] for group in groups]
    pairs = [[(item.record, a) for a in itertools.chain(*group)] for item, group in zip(items, tried, strict=True)]
    graders = scoring.Graders(
        searcher.verify, judge, thinks_then_answers if searcher.settings.text_only else well_formed
    )
    scores = scoring.score_groups(pairs, settings.reward_weights, graders, settings.reward_functions)
    audited = [group[0] for group in pairs] if verbose and settings.rewards["sem"] else []
    audits = scoring.audit_semantic(audited, graders)

    def rollout(index: int) -> Rollout:
        rewards, terms = scores[index]
        if scoring.lacks_a_verdict(terms):
            return Rollout(None, {monitoring.DROPPED: 1})
        costs = settings.abandoned_token_cost * np.array([abandoned_tokens(reply) for _, reply in pairs[index]])
        advantages = advantages_by(settings.advantage, rewards - costs)
        by_reply = np.split(advantages, np.cumsum([len(each) for each in tried[index]])[:-1])
        credit = functools.partial(credited, averaged=settings.average == "replies")
        capped = [abandoned(each) if settings.credit == "no_gain" else () for each in tried[index]]
        replies = list(map(credit, groups[index], by_reply, itertools.count(), capped))
        report = monitoring.group_report(groups[index], rewards, terms) | (audits[index] if audits else {})
        report |= {monitoring.DROPPED: 0} if judge and is_judged(items[index].record) else {}
        if verbose and items[index].place == 0:
            report["samples"] = monitoring.samples(pairs[index], rewards)
        prompt = items[index].prompt if settings.train_vision else prompts[index]  # A frozen tower need not look again.
        return Rollout(Group(prompt.spans, replies), report)

    return [rollout(index) for index in range(len(items))]


def _minibatches(own: Mapping[int, Group], kept: Sequence[int], settings: GrpoSettings) -> list[list[Group]]:
    """This host's groups for each update. `kept` are the places that have a group on any host."""
    by_update = itertools.groupby(kept, key=lambda place: place * settings.minibatches // settings.batch_size)
    return [[own[place] for place in places if place in own] for _, places in by_update]


def grpo_steps(
    trainer: Trainer,
    records: Records,
    settings: GrpoSettings,
    search: SearchSettings,
    seed: int,
    judge: Judge | None = None,
) -> Iterator[Report]:
    processor = Processor.of(trainer.policy, search.instruction)

    def item(index: int, record: Record) -> Item:
        return Item(index % settings.batch_size, record, processor.prompt(record.query))

    examples, watch = epochs(records, seed).map_with_index(item), monitoring.StuckRewards()
    losses_to_judge = monitoring.DroppedGroups(judge)
    steps: Iterator[list[Item]] = batches(examples, list, batch_size=settings.batch_size, steps=trainer.remaining)
    for items in steps:
        started, verbose = time.perf_counter(), trainer.step % settings.sample_every == 0
        searcher = Searcher(trainer.policy, rollout_search(settings, search, len(items)))
        rolled = rollouts(searcher, items, settings, (seed, trainer.step), judge, verbose=verbose)
        del searcher  # The update needs the room that its copy of the weights takes.
        everyones = hosts.gather([(item.place, each.report) for item, each in zip(items, rolled, strict=True)])
        reports = dict(itertools.chain(*everyones))
        losses_to_judge.observe(list(reports.values()))
        report = monitoring.mean_report(list(reports.values()))
        decoded = report["reply_tokens"] * settings.batch_size * settings.group_size
        report["decoded_tokens_per_second"] = decoded / (time.perf_counter() - started)

        watch.observe(report)
        kept = [place for place in sorted(reports) if not reports[place].get(monitoring.DROPPED)]
        own = {item.place: each.group for item, each in zip(items, rolled, strict=True) if each.group}
        yield trainer.update(*list(map(trainer.pack, _minibatches(own, kept, settings))) * settings.passes) | report
