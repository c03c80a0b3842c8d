"""A user's reward, validator, advantage and loss, from a file outside the package and through the config alone."""

import json

import pytest
from var_jax.experiments.config_flag import resolve

import var_jax
from tests.helpers import overrides
from tests.runs import metrics_of, prepare, settings_of
from var_jax.errors import UserError
from var_jax.workflows.train import train
from var_jax.workflows.workdir import read_predictions

MINE = """
from var_jax.search import Rejection

def width(record, images, reply):
    return images[0].width + len(record.answer) + bool(reply.answer)

def no_nodes(checks, tools):
    return {check: Rejection("mine", "no nodes") for check in checks if check.path[-1].role == "node"}

def constant(rewards):
    return 0 * rewards + 3

def doubled(scores, targets):
    return 2 * targets.advantage + 0 * scores.logprobs

def wordy(*arguments):
    return "good"
"""
CONFIG = """
from var_jax.configs import base

def get_config():
    config = base.get_config()
    base.add_reward(config, "mine.py:width", 0.5)
    config.search.validators += ("mine.py:no_nodes",)
    config.grpo.update(advantage="mine.py:constant", loss="mine.py:doubled", kl_weight=0.0)
    return config
"""


@pytest.fixture
def changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    changes = prepare(tmp_path) | {"cold_start.steps": 0, "grpo.steps": 1, "search.max_tokens": 96}
    return changes | {f"grpo.rewards.{name}": 0 for name in ("acc", "geo")}


def test_each_takes_effect_and_none_runs_when_the_model_is_opened(changes, tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    del changes["search.validators"], changes["grpo.reward_functions"]
    changes |= {"grpo.rewards.width": 2.0, "grpo.rewards.fmt": 0, "evaluation.data": changes["grpo.data"]}
    settings = resolve("config.py", overrides(changes))
    train(settings, "run")
    (step,) = metrics_of(tmp_path / "run")
    assert (step["reward/width"], step["reward"], step["loss"]) == pytest.approx((60, 120, 6))
    rejections = [vertex["rejection"] for line in read_predictions("run", "var") for vertex in line["tree"]]
    assert "mine" in {rejection["validator"] for rejection in rejections if rejection}

    assert "mine.py" in json.dumps(json.loads((tmp_path / "run/models/grpo/var_jax.json").read_text()))
    assert var_jax.load("run").settings.validators == ("geometric", "semantic", "coherence")
    (tmp_path / "mine.py").write_text(MINE.replace("+ 3", "+ 4"))
    with pytest.raises(UserError, match=r"mine.py:constant .*has changed"):
        train(settings, "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grpo.loss": "gone.py:loss"}, "cannot load gone.py:loss: FileNotFoundError"),
        ({"grpo.loss": "mine.py:dubled"}, "no function 'dubled'"),
        ({"grpo.loss": "dapo"}, r"loss must be of \['grpo', 'gspo'\], or FILE.py:FUNCTION"),
        ({"grpo.loss": "mine.py:wordy"}, "one value for each token"),
        ({"grpo.advantage": "mine.py:wordy"}, "one advantage for each"),
        ({"grpo.reward_functions": ("mine.py:wordy",)}, "must return a number or None: 'good'"),
        ({"grpo.reward_functions": ("mine.py:geo",)}, "two rewards have the same name"),
        ({"search.validators": ("mine.py:wordy",)}, "must return a dict"),
    ],
)
def test_a_mistake_in_one_is_named(changes, change, message):
    with pytest.raises(UserError, match=message):
        train(settings_of(changes | change), "run")
