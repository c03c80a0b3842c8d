import jax
import jax.numpy as jnp
import numpy as np
import pytest

import var_jax
from var_jax.errors import UserError
from var_jax.training import grpo, losses
from var_jax.training.advantages import centred
from var_jax.training.grpo_settings import GrpoSettings
from var_jax.training.optimizer import OptimizerSettings, learning_rate
from var_jax.trajectory.tree import Targets

group_advantages = var_jax.training.group_advantages


def test_advantages_by_hand():
    np.testing.assert_allclose(
        group_advantages([[1, 2, 3], [0, 0, 3]]), [[-1, 0, 1], np.array([-1, -1, 2]) / 3**0.5], atol=1e-5
    )


@pytest.mark.parametrize("value", [0.1, 1 / 3, 1e8 + 0.1])
def test_equal_rewards_give_exactly_0(value):
    assert not group_advantages([value] * 7).any()


def test_a_nan_spoils_no_other_reply():
    advantages = group_advantages([[1, np.nan, 2, 3], [np.nan] * 4, [np.inf, 1, 1, 1]])
    np.testing.assert_allclose(advantages, [[-1, 0, 0, 1], [0] * 4, [0] * 4], atol=1e-5)


def test_a_group_of_one_is_refused():
    with pytest.raises(UserError, match="at least 2"):
        group_advantages([[1.0], [2.0]])


def loss_of(**changes):
    return grpo.make_loss(GrpoSettings(**changes))


@pytest.mark.parametrize(("clip_high", "first"), [(0.0, -1.2), (0.28, -1.28)])
def test_the_clipped_surrogate_and_k3_by_hand(clip_high, first):
    ratio, advantage = np.array([1.5, 1.5, 0.5, 0.5, 1.1]), np.array([1.0, -1.0, 1.0, -1.0, 2.0])
    loss, logged = loss_of(clip_high=clip_high)(losses.Scores(np.log(ratio), 0, None), Targets(1, 0, advantage, 0))
    np.testing.assert_allclose(loss, [first, 1.5, -0.5, 0.8, -2.2], rtol=1e-6)
    assert logged["clipped"].tolist() == [True, False, False, True, False]
    np.testing.assert_allclose(losses.k3(np.log([0.2, 0.3]), np.log([0.4, 0.3])), [1 - np.log(2), 0], atol=1e-6)


@pytest.mark.parametrize("weight", [0.0, 1.0])
@pytest.mark.parametrize("advantage", [-1.0, 1.0])
def test_a_log_ratio_of_100_keeps_loss_and_gradient_finite(weight, advantage):
    def total(logprobs):
        old = jnp.array([-100.0, 0.0])
        per_token, _ = loss_of()(losses.Scores(logprobs, old, old), Targets(weight, 0, advantage, old))
        return (weight * per_token).sum()

    assert all(np.isfinite(x).all() for x in jax.value_and_grad(total)(jnp.array([0.0, -100.0])))


def test_gspo_has_the_value_and_the_gradient_of_the_papers_formula():
    # A prompt, two replies of which one has a forced token, then another prompt whose first reply is number 0 again.
    reply, sampled = np.array([[-1, 0, 0, 0, 1, 1, -1, 0]]), np.array([[0, 1, 0, 1, 1, 1, 0, 1]])
    replies = {(1, 3): 1.0, (4, 5): -2.0, (7,): 0.5}
    weight, advantage = sampled / np.array([1, 2, 2, 2, 2, 2, 1, 1]), np.array([[0, 1, 1, 1, -2, -2, 0, 0.5]])

    def ours(log_ratio):
        targets = Targets(weight, 0, advantage, 0, reply)
        return (weight * loss_of(loss="gspo", clip=0.1)(losses.Scores(log_ratio, 0, None), targets)[0]).sum()

    def papers(log_ratio):
        ratios = {tokens: jnp.exp(log_ratio[0, np.array(tokens)].mean()) for tokens in replies}
        return -sum(jnp.minimum(ratios[t] * a, ratios[t].clip(0.9, 1.1) * a) for t, a in replies.items())

    log_ratio = jnp.array([[9, 0.5, 9, -0.4, 0.3, 0.1, 9, 0.2]])
    for found, expected in zip(*(jax.value_and_grad(each)(log_ratio) for each in (ours, papers)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_dr_grpo_does_not_divide_by_the_spread():
    np.testing.assert_allclose(centred([[0, 0, 0.3], [0, np.nan, 4]]), [[-0.1, -0.1, 0.2], [-2, 0, 2]])


def test_the_cosine_schedule_warms_up_and_decays():
    settings = OptimizerSettings(2.0, schedule="cosine", warmup=0.1)
    assert [learning_rate(settings, step, 20) for step in (0, 1, 2, 11)] == pytest.approx([1, 2, 2, 1])
