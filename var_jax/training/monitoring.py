"""What a GRPO step reports of its searches and rewards."""

import collections
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from absl import logging

from var_jax import hosts
from var_jax.rewards.grading import is_judged
from var_jax.rewards.judge import Judge
from var_jax.rewards.scoring import Graders, Scored, Scores, audit_semantic, lacks_a_verdict
from var_jax.trajectory.reply import Reply, Stop

SAMPLES = 2
STUCK_STEPS = 20
DROPPED = "dropped_groups"  # Reported by each group that the judge may see, as 0 or 1.
RECENT_STEPS, FORGIVEN_GROUPS = 10, 3


def reward_report(total: Scores, terms: Mapping[str, Scores]) -> dict[str, float]:
    """Each reward's mean in a group, and its standard deviation there, which is what GRPO learns from."""
    report = {"equal_reward_groups": float(np.ptp(total) == 0)}
    for name, scores in {"reward": total, **{f"reward/{name}": term for name, term in terms.items()}}.items():
        if len(finite := scores[np.isfinite(scores)]):
            report |= {name: float(finite.mean()), name.replace("reward", "spread", 1): float(finite.std())}
    return report


def group_report(replies: Sequence[Reply], total: Scores, terms: Mapping[str, Scores]) -> dict[str, Any]:
    searches = [
        {"backtracks": reply.backtracks, "rejections": reply.rejections, "reply_tokens": reply.tokens_spent}
        | {f"stop/{stop}": reply.stop == stop for stop in Stop}
        for reply in replies
    ]
    return mean_report(searches) | reward_report(total, terms)


def group_reports(
    searches: Sequence[Sequence[Reply]],
    pairs: Sequence[Scored],
    scores: Sequence[tuple[Scores, Mapping[str, Scores]]],
    graders: Graders,
    *,
    verbose: bool,
) -> list[dict[str, Any]]:
    """A group that lacks a verdict is dropped. `verbose` adds samples, and an audit of R_sem."""
    is_audited = verbose and any("sem" in terms for _, terms in scores)
    audits = audit_semantic([group[0] for group in pairs], graders) if is_audited else [{}] * len(pairs)
    reports = []
    for replies, scored, (total, terms), audit in zip(searches, pairs, scores, audits, strict=True):
        judged = {DROPPED: 0} if graders.judge and is_judged(scored[0][0]) else {}
        shown = {"samples": samples(scored, total)} if verbose else {}
        reports.append(
            {DROPPED: 1} if lacks_a_verdict(terms) else group_report(replies, total, terms) | audit | judged | shown
        )
    return reports


def mean_report(reports: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each number's mean over the reports that have it, and the first one's samples."""
    columns = collections.defaultdict(list)
    for report in reports:
        for name, value in report.items():
            columns[name].append(value)
    return {name: values[0] if name == "samples" else statistics.fmean(values) for name, values in columns.items()}


def samples(pairs: Scored, rewards: Scores) -> list[dict[str, Any]]:
    return [
        {"question": record.query.question, "gold": record.answer, "reply": reply.text, "reward": float(reward)}
        for (record, reply), reward in zip(pairs[:SAMPLES], rewards, strict=False)
    ]


class StuckRewards:
    """Warns when a reward has had no spread in any group for many steps, and so teaches nothing."""

    def __init__(self) -> None:
        self._steps: collections.Counter[str] = collections.Counter()
        self._samples: list[dict[str, Any]] = []

    def observe(self, metrics: Mapping[str, Any]) -> None:
        self._samples = metrics.get("samples", self._samples)
        for name in (key.removeprefix("spread/") for key in metrics if key.startswith("spread/")):
            mean = metrics[f"reward/{name}"]
            by_design = name == "fmt" and mean == 1  # The grammar sees to that.
            self._steps[name] = 0 if metrics[f"spread/{name}"] or by_design else self._steps[name] + 1
            if self._steps[name] == STUCK_STEPS and hosts.is_first():
                rewards = {key: round(value, 3) for key, value in metrics.items() if key.startswith("reward/")}
                message = "Reward '%s' is stuck at %.3g for %d steps. Rewards: %s. Samples: %s"
                logging.warning(message, name, mean, STUCK_STEPS, rewards, self._samples)


class DroppedGroups:
    """Stops a run whose judge fails too often, before it learns from what is left."""

    def __init__(self, judge: Judge | None):
        self._judge, self._recent = judge, collections.deque[list[int]](maxlen=RECENT_STEPS)

    def observe(self, groups: Sequence[Mapping[str, Any]]) -> None:
        if not self._judge:
            return
        self._recent.append(step := [group[DROPPED] for group in groups if DROPPED in group])
        # The step alone, too, or an outage would hide behind the good steps before it.
        for some in (step, list(itertools.chain(*self._recent))):
            too_many = sum(some) > max(self._judge.settings.max_failed * len(some), FORGIVEN_GROUPS)
            if too_many or sum(step) == len(groups):
                raise self._judge.failure(f"on {sum(some)} of the last {len(some)} groups that it was asked about")


class Watch:
    """Sums up each step's groups, of so many replies in all, and looks out for rewards and judges that fail."""

    def __init__(self, judge: Judge | None, replies: int):
        self._dropped, self._stuck, self._replies = DroppedGroups(judge), StuckRewards(), replies

    def step_report(self, groups: Sequence[Mapping[str, Any]], seconds: float) -> dict[str, Any]:
        self._dropped.observe(groups)
        self._stuck.observe(report := mean_report(groups))
        return report | {"decoded_tokens_per_second": report["reply_tokens"] * self._replies / seconds}
