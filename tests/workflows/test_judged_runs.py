"""GRPO and evaluation on free-text answers."""

import json

import pytest

from tests.runs import assert_same_weights, metrics_of, prepare, settings_of
from tests.servers import Endpoint, serving
from tests.sources import write
from var_jax.errors import UserError
from var_jax.rewards.judge import KEY_VARIABLE, Judge, JudgeSettings
from var_jax.training.checkpoints import saved_steps
from var_jax.training.monitoring import DROPPED, DroppedGroups
from var_jax.workflows.train import train

pytestmark = pytest.mark.xdist_group("judged")


def by_length(case):
    return "CORRECT" if len(case["candidate"]) % 2 else "INCORRECT"


@pytest.fixture
def changes(tmp_path):
    rows = [
        {"images": [], "question": f"Why {index}?", "answer": f"It is so for reason {index}."} for index in range(6)
    ]
    data = write(tmp_path / "free.jsonl", rows)
    own = {
        "cold_start.steps": 0,
        "grpo.data": data,
        "grpo.steps": 3,
        "grpo.reward_functions": (),
        "grpo.rewards.sem": 1,
    }
    return prepare(tmp_path) | own | {"checkpoints.every_steps": 0, "evaluation.data": data}


def judged(changes, endpoint, workdir):
    with serving(endpoint) as url:
        return train(settings_of(changes | {"judge.url": url, "judge.model": "judge", "judge.retries": 0}), workdir)


def test_free_text_is_refused_without_a_judge(changes, tmp_path):
    with pytest.raises(UserError, match=r"free\.jsonl, line 1: .* is free text"):
        train(settings_of(changes), tmp_path / "run")


@pytest.mark.slow
def test_an_outage_stops_the_run_at_a_checkpoint_and_it_ends_as_an_unbroken_one(changes, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv(KEY_VARIABLE, "sk-secret")
    results, broken = judged(changes, Endpoint(by_length), tmp_path / "unbroken"), tmp_path / "broken"
    assert (results["var"]["judge"], results["var"]["unjudged"]) == ("judge", 0)
    assert all(line["spread/acc"] > 0 == line["dropped_groups"] for line in metrics_of(tmp_path / "unbroken"))

    def until_step_3(case):
        is_down = (broken / "metrics.jsonl").exists() and len(metrics_of(broken)) == 2
        return (503, {"error": "sk-secret is over its quota"}) if is_down else by_length(case)

    with pytest.raises(UserError, match=r"HTTP 503.*go on after step 2 of grpo") as stop:
        judged(changes, Endpoint(until_step_3), broken)
    assert saved_steps(broken / "checkpoints/grpo") == [2]
    assert judged(changes, Endpoint(by_length), broken)["var"]["accuracy"] == results["var"]["accuracy"]
    assert_same_weights(broken, tmp_path / "unbroken")
    written = [file.read_bytes() for file in broken.rglob("*") if file.is_file()]
    assert not any(
        b"sk-secret" in each for each in [*written, str(stop.value).encode(), str(capfd.readouterr()).encode()]
    )


def test_a_failed_verdict_drops_its_group_and_is_counted_apart_in_evaluation(changes, tmp_path):
    changes |= {"grpo.minibatches": 2, "grpo.batch_size": 6, "grpo.steps": 1}
    judged(changes, Endpoint(by_length), tmp_path / "whole")
    endpoint = Endpoint(lambda case: "Hm." if case["question"] == "Why 3?" else by_length(case))
    results = judged(changes, endpoint, tmp_path / "run")
    (whole,), (line,) = metrics_of(tmp_path / "whole"), metrics_of(tmp_path / "run")
    assert line["dropped_groups"] == pytest.approx(1 / 6) and 0.6 < line["tokens"] / whole["tokens"] < 0.95
    lines = map(json.loads, (tmp_path / "run/predictions/var.jsonl").read_text().splitlines())
    assert [each["correct"] is None for each in lines] == [index == 3 for index in range(6)]
    assert (results["var"]["items"], results["var"]["unjudged"]) == (6, 1)


def test_steady_failures_stop_a_run_even_if_few_records_need_the_judge():
    guard, step = DroppedGroups(Judge(JudgeSettings("http://127.0.0.1:1", "judge"))), [{DROPPED: 1}, *[{}] * 99]
    for _ in range(3):
        guard.observe(step)
    with pytest.raises(UserError, match="4 of the last 4 groups"):
        guard.observe(step)
