"""Per-token losses. The update weighs and averages them, over the whole batch."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from var_jax.errors import require
from var_jax.kernels.logprobs import PerToken
from var_jax.trajectory.tree import Targets

MAX_LOG_RATIO = 20.0
MAX_KL = 10.0


class Scores(NamedTuple):
    logprobs: PerToken
    entropy: PerToken
    reference: PerToken | None  # The reference policy's log-probs, if there is one.


# Each token's loss, and other per-token values to log.
Losses = tuple[PerToken, dict[str, PerToken]]
Loss = Callable[[Scores, Targets], Losses]


def cross_entropy(scores: Scores, targets: Targets) -> Losses:
    return -scores.logprobs, {"entropy": scores.entropy}


def token_log_ratio(scores: Scores, targets: Targets) -> PerToken:
    """To the log-probs that the sampler really drew from."""
    return scores.logprobs - targets.sampler_logprob


def sequence_log_ratio(scores: Scores, targets: Targets) -> PerToken:
    """GSPO's (Zheng et al., 2025): its value is the reply's mean, and its gradient the token's own."""
    log_ratio, sampled = token_log_ratio(scores, targets), targets.weight != 0
    # A reply's tokens lie together in one row.
    runs = jnp.cumsum(targets.reply != jnp.roll(targets.reply, 1, axis=1), axis=1)

    @jax.vmap
    def run_sums(values: PerToken, runs: jax.Array) -> PerToken:
        return jax.ops.segment_sum(values, runs, len(runs) + 1)[runs]

    means = run_sums(sampled * log_ratio, runs) / jnp.maximum(run_sums(sampled * 1.0, runs), 1)
    return log_ratio + jax.lax.stop_gradient(means - log_ratio)


LOG_RATIOS = {"grpo": token_log_ratio, "gspo": sequence_log_ratio}


def surrogate(
    scores: Scores, targets: Targets, *, log_ratio: Callable[[Scores, Targets], PerToken], clip: tuple[float, float]
) -> Losses:
    """PPO's loss, `-min(ratio A, clip(ratio, 1 - low, 1 + high) A)` (Schulman et al., 2017)."""
    ratio = jnp.exp(log_ratio(scores, targets).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
    free, clipped = ratio * targets.advantage, ratio.clip(1 - clip[0], 1 + clip[1]) * targets.advantage
    return -jnp.minimum(free, clipped), {"clipped": clipped < free}


def users(function: Callable[[Scores, Targets], PerToken], scores: Scores, targets: Targets) -> Losses:
    loss = function(scores, targets)
    per_token = getattr(loss, "shape", None) == scores.logprobs.shape
    require(per_token, "a loss must return an array with the shape of `scores.logprobs`: one value for each token")
    return loss, {}


def k3(logprobs: PerToken, reference: PerToken) -> PerToken:
    """The estimate `exp(d) - d - 1` of the KL to the reference, with `d = reference - logprobs`."""
    difference = (reference - logprobs).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    return jnp.minimum(jnp.expm1(difference) - difference, MAX_KL)


def regularised(scores: Scores, targets: Targets, *, policy_loss: Loss, kl_weight: float) -> Losses:
    """GRPO's loss (Shao et al., 2024): the policy's, and a KL to the reference if there is one."""
    loss, logged = policy_loss(scores, targets)
    logged |= {"entropy": scores.entropy, "logprob_gap": jnp.abs(token_log_ratio(scores, targets))}
    if scores.reference is None:
        return loss, logged
    kl = k3(scores.logprobs, scores.reference)
    return loss + kl_weight * kl, logged | {"kl": kl}
