"""GRPO's advantages."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from var_jax import functions
from var_jax.errors import require

Advantages = Float[np.ndarray, "*groups replies"]


def centred(rewards: ArrayLike) -> Advantages:
    """`r - mean` over the last axis, as in Dr. GRPO (Liu et al., 2025).

    Equal rewards give exactly 0. A reward that is not finite gets 0 and is left out of its group's statistics.
    """
    rewards = np.asarray(rewards, np.float64)
    require(rewards.ndim and rewards.shape[-1] > 1, "a group needs at least 2 replies to compare")
    valid = np.isfinite(rewards)
    # Measured from the group's best, equal rewards are 0 before any rounding.
    best = rewards.max(-1, keepdims=True, where=valid, initial=-np.inf)
    gaps = np.subtract(rewards, best, where=valid, out=np.zeros_like(rewards))
    return np.where(valid, gaps - gaps.sum(-1, keepdims=True) / np.maximum(valid.sum(-1, keepdims=True), 1), 0)


def group_advantages(rewards: ArrayLike) -> Advantages:
    """`(r - mean) / (sample standard deviation + 1e-6)` over the last axis, with the same care as `centred`."""
    gaps, count = centred(rewards), np.isfinite(np.asarray(rewards, np.float64)).sum(-1, keepdims=True)
    return gaps / (np.sqrt(np.square(gaps).sum(-1, keepdims=True) / np.maximum(count - 1, 1)) + 1e-6)


ADVANTAGES = {"standardised": group_advantages, "centred": centred}


def advantages_by(rule: str, rewards: Float[np.ndarray, " replies"]) -> Advantages:
    advantages = np.asarray((ADVANTAGES.get(rule) or functions.load(rule))(rewards))
    require(advantages.shape == rewards.shape, f"{rule} must return one advantage for each of a group's rewards")
    return advantages
