"""What a GRPO step reports of its searches and rewards."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from absl import logging
from jaxtyping import Int

from var_jax.rewards.scoring import Scored, Scores
from var_jax.trajectory.reply import Reply, Stop

SAMPLES = 2
STUCK_STEPS = 20


def search_statistics(groups: Sequence[Sequence[Reply]], seconds: float) -> dict[str, Any]:
    replies = [reply for group in groups for reply in group]
    spent = sum(reply.tokens_spent for reply in replies)
    return {
        "backtracks": np.mean([reply.backtracks for reply in replies]),
        "rejections": np.mean([reply.rejections for reply in replies]),
        "reply_tokens": spent / len(replies),
        "decoded_tokens_per_second": spent / seconds,
        **{f"stop/{stop}": np.mean([reply.stop == stop for reply in replies]) for stop in Stop},
    }


def reward_statistics(total: Scores, terms: Mapping[str, Scores], cuts: Int[np.ndarray, " cuts"]) -> dict[str, float]:
    """Each reward's mean, and its mean standard deviation within the groups, which is what GRPO learns from."""
    statistics = {"equal_reward_groups": np.mean([np.ptp(group) == 0 for group in np.split(total, cuts)])}
    for name, scores in {"reward": total, **{f"reward/{name}": term for name, term in terms.items()}}.items():
        if groups := [group for group in np.split(scores, cuts) if np.isfinite(group).all()]:
            statistics[name] = np.concatenate(groups).mean()
            statistics[name.replace("reward", "spread")] = np.mean([group.std() for group in groups])
    return {name: float(value) for name, value in statistics.items()}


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
            if self._steps[name] == STUCK_STEPS:
                rewards = {key: round(value, 3) for key, value in metrics.items() if key.startswith("reward/")}
                message = "Reward '%s' is stuck at %.3g for %d steps. Rewards: %s. Samples: %s"
                logging.warning(message, name, mean, STUCK_STEPS, rewards, self._samples)
