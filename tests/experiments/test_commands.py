"""The commands as users run them, on one finished run of the smoke config."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from var_jax.experiments.config_flag import SHIPPED, resolve

import var_jax
from var_jax.data.scenes.suites import scene_record
from var_jax.errors import UserError
from var_jax.workflows.evaluation.run import evaluate
from var_jax.workflows.train import train
from var_jax.workflows.workdir import read_predictions

pytestmark = pytest.mark.xdist_group("smoke")
QUESTION = "What colour is the small ring?"


def command(*arguments, check=True):
    program = [Path(sys.executable).with_name("var-jax"), *arguments]
    done = subprocess.run(program, capture_output=True, text=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"})
    assert (done.returncode == 0) == check and "Traceback" not in done.stderr, done.stderr
    return done


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("smoke")
    assert "cold start with search" in command("demo", "--config=smoke", f"--workdir={workdir}").stdout
    return workdir


def test_a_run_leaves_results_metrics_and_curves(workdir):
    results = json.loads((workdir / "results.json").read_text())
    for row in ("base", "cold_start", "cold_start_search", "var"):
        assert 0 <= results[row]["accuracy"] <= 1 and 0 <= results[row]["iou"] <= 1
        assert results[row]["items"] == len(lines(workdir / "predictions" / f"{row}.jsonl")) == 8
    assert results["base"]["search"]["plain"] and not results["cold_start"]["backtracked"]
    assert results["var"]["search"] == results["cold_start_search"]["search"]
    metrics = lines(workdir / "metrics.jsonl")
    assert [line["stage"] for line in metrics] == ["pretrain"] * 4 + ["cold_start"] * 4 + ["grpo"] * 2
    assert all({"step", "loss", "tokens_per_second"} <= line.keys() for line in metrics)
    assert len(list(workdir.glob("tensorboard/*/events.*"))) == 3


def test_the_same_command_goes_on_after_the_last_finished_stage(workdir, tmp_path):
    broken = shutil.copytree(workdir, tmp_path / "broken")
    (broken / "models/grpo").rename(broken / "models/grpo.partial")
    (broken / "results.json").unlink()
    with (broken / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "gr')
    command("train", "--config=smoke", f"--workdir={broken}")
    for name in ("results.json", "models/grpo/model-00001-of-00001.safetensors"):
        assert (broken / name).read_bytes() == (workdir / name).read_bytes()
    assert (
        lines(broken / "metrics.jsonl")[:8] == lines(workdir / "metrics.jsonl")[:8]
        and len(lines(broken / "metrics.jsonl")) == 10
    )


def test_another_run_cannot_take_over_a_workdir(workdir):
    before = (workdir / "results.json").read_bytes()
    with pytest.raises(UserError, match=r"config.grpo.clip was 0.2, and is now 0.3"):
        train(resolve("smoke", ["--config.grpo.clip=0.3"]), workdir)
    with pytest.raises(UserError, match="holds another run"):
        evaluate(resolve("smoke", []), str(workdir), workdir)
    assert (workdir / "results.json").read_bytes() == before


def test_ask_prints_what_load_returns(workdir, tmp_path):
    image = tmp_path / "large.png"
    scene_record("easy", "test", 0).query.images[0].resize((150, 100)).save(image)
    printed = json.loads(
        command("ask", f"--model={workdir}:cold_start", f"--image={image}", f"--question={QUESTION}", "--json").stdout
    )
    reply = var_jax.load(f"{workdir}:cold_start").ask(QUESTION, images=[image])
    assert printed.keys() >= {"answer", "boxes", "text", "tree", "prompt_ids", "token_ids", "logprobs"}
    assert (printed["text"], printed["token_ids"]) == (reply.text, reply.token_ids) and var_jax.rewards.well_formed(
        reply.text
    )
    assert printed["logprobs"] == pytest.approx(reply.logprobs, abs=1e-4)


def test_evaluation_gives_the_same_replies_with_the_labels_scrambled(workdir, tmp_path):
    records = [scene_record("easy", "test", index) for index in range(8)]
    labels = [{"answer": r.answer, "boxes": [box.to_list() for box in r.boxes], "trace": r.trace} for r in records]
    found = []
    for name, assigned in {"true": labels, "scrambled": random.Random(0).sample(labels, 8)}.items():
        with (tmp_path / f"{name}.jsonl").open("w") as file:
            for index, (record, label) in enumerate(zip(records, assigned, strict=True)):
                record.query.images[0].save(tmp_path / f"{index}.png")
                print(json.dumps({"images": [f"{index}.png"], "question": record.query.question, **label}), file=file)
        flags = [f"--model={workdir}", f"--workdir={tmp_path / name}", f"--config.evaluation.data={file.name}"]
        command("evaluate", "--config=smoke", "--config.grpo.labelled_validators", *flags)
        found.append(list(read_predictions(tmp_path / name, "model")))
    true, scrambled = found
    assert [line["gold"] for line in true] != [line["gold"] for line in scrambled]
    assert [line["tree"] for line in true] == [line["tree"] for line in scrambled]
    assert [line["tree"] for line in true] == [line["tree"] for line in read_predictions(workdir, "var")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--config=smoke", "--config.grpo.grup_size=4"], "group_size"),
        (["train", "--config=smoke", "--config.evaluation.data=gone.jsonl"], "cannot read gone.jsonl"),
        (["train", "--confg=smoke"], "--config"),
        (["train", "--config=smoke", "--config.grpo.data=s3://lab/a.jsonl"], "neither a local path nor under gs://"),
        (["fly"], "no command 'fly'"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_run_behind(arguments, message, tmp_path):
    stderr = command(*arguments, f"--workdir={tmp_path}", check=False).stderr
    assert stderr.startswith("error: ") and message in stderr
    assert not (tmp_path / "config.json").exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("config = base.get_config(); config.search.max_token = 9", "max_tokens"),
        ("config = base.get_config().unlock(); config.grpo.rewards.goe = 2.0", "did you mean 'geo'"),
        ("config = ConfigDict({'grpo': {'steps': 'ten'}})", "config.grpo.steps must be of type int"),
        ("config = base.get_config(); config.search.validators = ('geo',)", "config.search: validators"),
    ],
)
def test_a_misspelt_key_in_a_config_file(body, message, tmp_path):
    head = "from ml_collections import ConfigDict\nfrom var_jax.configs import base\n"
    (tmp_path / "mine.py").write_text(f"{head}def get_config():\n    {body}\n    return config\n")
    with pytest.raises(UserError, match=message) as raised:
        resolve(str(tmp_path / "mine.py"), [])
    assert "Traceback" not in str(raised.value)


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_config_resolves_and_takes_overrides(name):
    settings = resolve(
        name, ["--config.grpo.rewards.geo=0", "--config.search.validators=('semantic',)", "--config.seed", "3"]
    )
    assert (settings.grpo.rewards["geo"], settings.search.validators, settings.seed) == (0, ("semantic",), 3)


def test_importing_the_package_starts_no_device():
    code = "import var_jax.workflows.demo, jax._src.xla_bridge as b; assert not b.backends_are_initialized()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
