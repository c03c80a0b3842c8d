"""Per-token losses. The update weighs and averages them, over the whole batch."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from var_jax.kernels.logprobs import PerToken
from var_jax.trajectory.tree import Targets

MAX_LOG_RATIO = 20.0
MAX_KL = 10.0


class Scores(NamedTuple):
    logprobs: PerToken
    entropy: PerToken
    reference: PerToken | None  # The reference policy's log-probs, if there is one.


# Gives each token's loss, and other per-token values to log.
Loss = Callable[[Scores, Targets], tuple[PerToken, dict[str, PerToken]]]


def cross_entropy(scores: Scores, targets: Targets) -> tuple[PerToken, dict[str, PerToken]]:
    return -scores.logprobs, {"entropy": scores.entropy}


def clipped_surrogate(log_ratio: PerToken, advantage: PerToken, clip: float) -> PerToken:
    """PPO's loss, `-min(ratio A, clip(ratio, 1 - clip, 1 + clip) A)` (Schulman et al., 2017)."""
    ratio = jnp.exp(log_ratio.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
    return -jnp.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage)


def k3(logprobs: PerToken, reference: PerToken) -> PerToken:
    """The estimate `exp(d) - d - 1` of the KL to the reference, with `d = reference - logprobs`."""
    difference = (reference - logprobs).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    return jnp.minimum(jnp.expm1(difference) - difference, MAX_KL)


def grpo(scores: Scores, targets: Targets, *, clip: float, kl_weight: float) -> tuple[PerToken, dict[str, PerToken]]:
    """GRPO (Shao et al., 2024). The ratio is to the log-probs that the sampler really drew from."""
    log_ratio = scores.logprobs - targets.sampler_logprob
    loss = clipped_surrogate(log_ratio, targets.advantage, clip)
    logged = {"entropy": scores.entropy, "logprob_gap": jnp.abs(log_ratio)}
    if scores.reference is None:
        return loss, logged
    kl = k3(scores.logprobs, scores.reference)
    return loss + kl_weight * kl, logged | {"kl": kl}
