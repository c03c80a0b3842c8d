import dataclasses
import itertools
import logging

import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import base_policy, tagged_policy
from var_jax import meter
from var_jax.data.prompts import Processor
from var_jax.data.scenes.suites import scene_record
from var_jax.errors import UserError
from var_jax.search.driver import Searcher
from var_jax.search.settings import SearchSettings
from var_jax.training import grpo, monitoring
from var_jax.training.credit import abandoned, abandoned_tokens, attempts, credited
from var_jax.training.grpo_settings import GrpoSettings
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import Trainer
from var_jax.trajectory.kinds import ANY, Kind, bits
from var_jax.trajectory.reply import ROOT, Role, Stop, Vertex
from var_jax.trajectory.text import reply_at
from var_jax.trajectory.tree import lay_out

RECORDS = [scene_record("easy", "train", index) for index in range(6)]
SEARCH = SearchSettings(max_tokens=96, max_depth=4, rows=8, rows_per_prompt=4)
SETTINGS = GrpoSettings(
    steps=20,
    batch_size=2,
    group_size=8,
    temperature=0.6,
    optimizer=OptimizerSettings(1e-2),
    row_tokens=192,
    rows_per_device=16,
    remat=False,
)
ONE_STEP = dataclasses.replace(SETTINGS, steps=1, kl_weight=0.0, reward_functions=(f"{__file__}:short",))


def train(policy, settings, search):
    return list(grpo.grpo_steps(grpo.make_trainer(policy, settings, search), RECORDS, settings, search, seed=0))


def short(record, images, reply):
    return -reply.tokens_spent / 96


@pytest.fixture(scope="module")
def log():
    """A run that is paid for trees with few tokens."""
    rewards = {"reward_functions": (f"{__file__}:short",), "rewards": SETTINGS.rewards | {"short": 5.0}}
    return train(tagged_policy(), dataclasses.replace(SETTINGS, **rewards), SEARCH)


def test_sampler_and_trainer_agree_at_every_step_at_temperature_06_with_masks_and_backtracks(log):
    assert log[0]["backtracks"] > 0 and log[0]["rejections"] > 0
    assert max(step["logprob_gap"] for step in log) < 1e-5


def test_the_reference_is_the_policy_that_grpo_began_with(log):
    assert log[0]["kl"] < 1e-10 and log[-1]["kl"] > 1e-3


def test_the_policy_learns_what_is_rewarded(log):
    # The semantic validator makes a random policy try 3 times, and the shortest attempt has 10 tokens.
    assert log[0]["reply_tokens"] > 40 and log[-1]["reply_tokens"] < 32


def test_what_a_step_logs(log):
    rewards = {f"{kind}/{name}" for kind in ("reward", "spread") for name in ("acc", "fmt", "sem", "geo")}
    others = {"entropy", "equal_reward_groups", "decoded_tokens_per_second", "samples", "sem/without_question"}
    assert rewards | others <= log[0].keys()
    assert sum(log[0][f"stop/{stop}"] for stop in Stop) == pytest.approx(1)


def test_plain_mode_trains_a_model_that_has_no_tags():
    (step,) = train(
        base_policy(), dataclasses.replace(SETTINGS, steps=1, kl_weight=0.0), SearchSettings(plain=True, max_tokens=16)
    )
    assert step["logprob_gap"] < 1e-5 and "kl" not in step


@pytest.mark.slow
def test_a_step_in_bfloat16_keeps_the_sampler_and_the_trainer_close():
    policy = dataclasses.replace(tagged_policy(), dtype=jnp.dtype("bfloat16"))
    (step,) = train(policy, dataclasses.replace(SETTINGS, steps=1), SEARCH)
    assert step["logprob_gap"] < 0.02 and step["kl"] < 1e-3 and step["skipped_steps"] == 0


@pytest.mark.parametrize("labelled", [False, True])
def test_only_labelled_validators_see_gold(labelled):
    searcher = Searcher(tagged_policy(), dataclasses.replace(SEARCH, temperature=1.0, validators=("geometric",)))
    settings, prompt = (
        dataclasses.replace(SETTINGS, labelled_validators=labelled),
        Processor.of(tagged_policy()).prompt(RECORDS[0].query),
    )

    def sampled(record):
        (rollout,) = grpo.rollouts(searcher, [grpo.Item(0, record, prompt)], settings, (0,))
        return [lay_out(reply).tokens.tolist() for reply in rollout.group.replies]

    assert (sampled(RECORDS[0]) != sampled(dataclasses.replace(RECORDS[0], boxes=()))) == labelled


def test_credit_reaches_abandoned_tokens_and_spares_forced_ones():
    def vertex(role, parent, depth, text):
        return Vertex(role, parent, depth, (text,), [1, 2], [bits([Kind.THINK]), ANY], [0.0, -1.0])

    looks = [
        vertex(Role.PERCEPTION, 0, 1, "dog"),
        vertex(Role.BACKTRACK, 1, 2, "00"),
        vertex(Role.PERCEPTION, 0, 1, "cat"),
    ]
    reply = reply_at([ROOT, *looks, vertex(Role.ANSWER, 3, 2, "yes")], 4, Stop.DONE)
    targets = lay_out(credited(reply, [0.5])).targets
    assert targets.weight.tolist() == [0, 1] * 4 and targets.advantage.tolist() == [0.5] * 8

    assert [(attempt.perception, attempt.answer) for attempt in attempts(reply)] == [(("dog",), ""), (("cat",), "yes")]
    assert lay_out(credited(reply, [-1.0, 1.0])).targets.advantage.tolist() == [-1] * 4 + [1] * 4

    assert (abandoned([reply]), abandoned(attempts(reply)), abandoned_tokens(reply)) == ({1}, set(), 4)
    assert lay_out(credited(reply, [0.5], capped={1})).targets.advantage.tolist() == [0] * 2 + [0.5] * 6
    assert lay_out(credited(reply, [-0.5], capped={1})).targets.advantage.tolist() == [-0.5] * 8


def test_each_credit_rule_changes_the_advantages_of_the_same_searches():
    searcher = Searcher(tagged_policy(), grpo.rollout_search(SETTINGS, SEARCH, 2))
    items = [grpo.Item(at, record, searcher.processor.prompt(record.query)) for at, record in enumerate(RECORDS[:2])]

    def advantages(**changes):
        settings = dataclasses.replace(ONE_STEP, rewards=SETTINGS.rewards | {"sem": 0}, **changes)
        groups = [each.group for each in grpo.rollouts(searcher, items, settings, (0,))]
        return lay_out([span for group in groups for reply in group.replies for span in reply]).targets.advantage

    shared, no_gain = advantages(), advantages(credit="no_gain")
    changed = shared != no_gain
    assert changed.any() and (shared[changed] > 0).all() and not no_gain[changed].any()
    assert not np.allclose(advantages(abandoned_token_cost=0.1), shared)


def test_a_group_of_one_is_refused():
    with pytest.raises(UserError, match="group_size"):
        GrpoSettings(group_size=1)


def test_a_stuck_reward_warns_but_a_perfect_format_does_not(caplog):
    watch = monitoring.StuckRewards()
    terms = {"acc": np.zeros(4), "fmt": np.ones(4), "geo": np.array([0, 1, 1, 1.0])}
    groups = [{name: term[part] for name, term in terms.items()} for part in (slice(2), slice(2, 4))]
    statistics = monitoring.mean_report([monitoring.reward_report(sum(group.values()), group) for group in groups])
    assert (statistics["equal_reward_groups"], statistics["reward/geo"], statistics["spread/geo"]) == (0.5, 0.75, 0.25)
    with caplog.at_level(logging.WARNING):
        for _ in range(2 * monitoring.STUCK_STEPS):
            watch.observe(statistics | {"samples": [{"reply": "always this"}]})
    (message,) = caplog.messages
    assert "'acc'" in message and "always this" in message


@pytest.fixture(scope="module")
def sampled():
    """The first step's targets under the default settings."""
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Trainer, "update", lambda _, batch: seen.append(lay_out(list(itertools.chain(*batch.rows))).targets) or {}
        )
        train(tagged_policy(), dataclasses.replace(ONE_STEP, batch_size=1, advantage="centred"), SEARCH)
    return seen[0]


@pytest.mark.parametrize("average", ["tokens", "replies", "budget"])
def test_each_average_by_hand(sampled, average):
    """On the sampler's own weights the ratio is 1, so a token's loss is minus its advantage."""
    lengths = np.array([sampled.weight[sampled.reply == reply].sum() for reply in range(8)])
    advantages = np.array([sampled.advantage[sampled.reply == reply][0] for reply in range(8)])
    total = -(lengths * advantages).sum()
    expected = {"tokens": total / lengths.sum(), "replies": -advantages.mean(), "budget": total / (8 * 96)}
    settings = dataclasses.replace(ONE_STEP, batch_size=1, advantage="centred", average=average)
    assert train(tagged_policy(), settings, SEARCH)[0]["loss"] == pytest.approx(expected[average], abs=1e-6)
    assert min(abs(a - b) for a, b in itertools.combinations(expected.values(), 2)) > 1e-4


def test_several_updates_from_one_rollout_batch_move_the_ratio_into_the_clip(log):
    settings = dataclasses.replace(ONE_STEP, minibatches=2, passes=2, loss="gspo", clip=0.01)
    trainer = grpo.make_trainer(tagged_policy(), settings, SEARCH)
    with meter.reading() as once:
        train(tagged_policy(), ONE_STEP, SEARCH)
    with meter.reading() as reading:
        (step,) = grpo.grpo_steps(trainer, RECORDS, settings, SEARCH, seed=0)
    assert (trainer.step, trainer.state.optimizer[1][0].count) == (1, 4)
    assert step["clipped"] > 0 == log[0]["clipped"]
    assert reading.counts["trained_tokens"] == 2 * once.counts["trained_tokens"]
