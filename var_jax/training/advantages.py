"""GRPO's advantages."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from var_jax.errors import require


def group_advantages(rewards: ArrayLike) -> Float[np.ndarray, "*groups replies"]:
    """`(r - mean) / (sample standard deviation + 1e-6)` over the last axis.

    Equal rewards give exactly 0. A reward that is not finite gets 0 and is left out of its group's statistics.
    """
    rewards = np.asarray(rewards, np.float64)
    require(rewards.ndim and rewards.shape[-1] > 1, "a group needs at least 2 replies to compare")
    valid = np.isfinite(rewards)
    count = valid.sum(-1, keepdims=True)
    # Measured from the group's best, equal rewards are 0 before any rounding.
    gaps = np.subtract(
        rewards, rewards.max(-1, keepdims=True, where=valid, initial=-np.inf), where=valid, out=np.zeros_like(rewards)
    )
    centred = np.where(valid, gaps - gaps.sum(-1, keepdims=True) / np.maximum(count, 1), 0)
    deviation = np.sqrt(np.square(centred).sum(-1, keepdims=True) / np.maximum(count - 1, 1))
    return centred / (deviation + 1e-6)
