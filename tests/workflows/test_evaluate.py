"""From benchmarks' files to tables, with a small model here and with one behind an endpoint."""

import csv
import dataclasses
import itertools
import json
import shutil
import statistics
import subprocess
import time

import pytest
from PIL import Image
from var_jax.experiments.config_flag import resolve

from tests.helpers import base_policy, finish, launch, on_two_hosts, overrides, save_model, tagged_policy, write_records
from tests.lookalikes import IMAGE, LAYOUTS, MMBENCH, first_layout, lay_out, tsv
from tests.runs import prepare, settings_of
from tests.servers import Endpoint, completion, hub, serving
from var_jax.errors import UserError
from var_jax.evaluation.benchmarks import BENCHMARKS
from var_jax.qwen import checkpoint
from var_jax.reporting.capabilities import capabilities
from var_jax.reporting.paper import TABLES
from var_jax.reporting.terminal import results_table
from var_jax.workflows.evaluation import answering
from var_jax.workflows.evaluation.run import evaluate
from var_jax.workflows.evaluation.score import score
from var_jax.workflows.train import train
from var_jax.workflows.workdir import read_predictions

pytestmark = pytest.mark.xdist_group("evaluate")
SMALL = {"mesh.fsdp": 1, "search.max_tokens": 64, "search.rows": 1, "search.validators": ("geometric",)}
JUDGED = ("mllmguard", "mssbench", "safebench", "vlsbench", "rsbench")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmarks")
    for name, policy in {"base": base_policy(), "tagged": tagged_policy()}.items():
        save_model(checkpoint.Contents.of(policy), folder / name)
    for name in BENCHMARKS:
        first_layout(name, folder)
    return folder


def settings_for(files, config="base", benchmarks=None, **changes):
    sources = {f"evaluation.sources.{name}": files / name for name in BENCHMARKS}
    chosen = {"evaluation.benchmarks": benchmarks} if benchmarks else {}
    return resolve(config, overrides(SMALL | sources | chosen | changes))


def first_verdict(request):
    """Whichever the rubric lists first."""
    rubric = json.loads(request.body)["messages"][0]["content"]
    return completion(rubric.split("\n")[1].partition(":")[0] if "\n" in rubric else "CORRECT")


@pytest.fixture
def decoded(monkeypatch):
    replies = []

    def counting(*arguments, sample=answering.sample):
        for reply in sample(*arguments):
            replies.append(reply)
            yield reply

    monkeypatch.setattr(answering, "sample", counting)
    return replies


def test_every_benchmark_runs_to_a_score_and_a_judge_can_be_added_later(files, tmp_path, decoded):
    own = write_records(tmp_path / "=my set.jsonl", 2)
    changes = {
        "config": "table1",
        "benchmarks": (*BENCHMARKS, str(own)),
        "evaluation.baselines.base.model": files / "base",
    }
    results = evaluate(settings_for(files, **changes), str(files / "tagged"), tmp_path / "run")
    unscored = {name for name, scores in results["model"]["benchmarks"].items() if scores["accuracy"] is None}
    assert (
        unscored == set(JUDGED) and "average" not in results["model"] and "it needs a judge" in results_table(results)
    )
    assert len(decoded) == 2 * sum(scores["items"] for scores in results["model"]["benchmarks"].values())

    decoded.clear()
    with serving(first_verdict) as url:
        changes |= {"judge.url": url, "judge.model": "a judge"}
        results = evaluate(settings_for(files, **changes), str(files / "tagged"), tmp_path / "run")
    assert not decoded and results["base"]["benchmarks"]["pope"]["search"]["plain"]
    for name, scores in results["model"]["benchmarks"].items():
        headline, base = scores["headline"], results["base"]["benchmarks"][name]
        assert {"split", "first_prompt", "limits", "search", "extractor", "items", f"{headline}_interval"} <= set(
            scores
        )
        assert scores["difference"] == pytest.approx(scores[headline] - base[headline]) and scores["tokens"] > 0
        assert scores.get("judge") == ("a judge" if name in JUDGED else None) or name == "_my_set"
        again = score(name if name in BENCHMARKS else "records", str(tmp_path / f"run/predictions/model/{name}.jsonl"))
        assert (again[headline], again["unread"]) == (scores[headline], scores["unread"])
    headlines = [scores[scores["headline"]] for scores in results["model"]["benchmarks"].values()]
    assert results["model"]["average"] == pytest.approx(statistics.fmean(headlines))

    tables = tmp_path / "run/tables"
    rows = list(csv.DictReader((tables / "table1.csv").read_text().splitlines()))
    by_key = {(row["source"], row["model"], row["benchmark"]): row for row in rows}
    assert (
        by_key["paper", "VAR-7B", "vstar"]["score"] == "0.903"
        and by_key["measured", "model", "safebench"]["score"] == "1.0"
    )
    markdown = (tables / "table1.md").read_text()
    assert len({line.count(" | ") for line in markdown.splitlines() if line.startswith("|")}) == 1
    assert (
        markdown.index("| model |")
        < markdown.index("not measured here")
        < markdown.index("| paper: VAR-7B | - | 55.5 |")
    )
    assert "V\\* has 191 items, and this copy 1" in markdown and r"\_my\_set" in (tables / "table1.tex").read_text()
    assert Image.open(tables / "figure3.png").width > 1000
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table1.tex}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", page], cwd=tables, check=True, capture_output=True)


def test_the_notes_on_the_paper_are_true_of_its_figures():
    one, two = TABLES["table1"], TABLES["table2"]
    off = {model for model, row in one.rows.items() if abs(statistics.fmean(row) - one.averages[model]) > 0.1}
    assert {model[:3]: round(statistics.fmean(one.rows[model]), 1) for model in off} == {
        "GPT": 75.5,
        "Cla": 79.8,
        "LLa": 52.6,
    }
    safety = {
        model: capabilities(dict(zip(one.benchmarks, row, strict=True)))["Safety and hallucination"]
        for model, row in one.rows.items()
    }
    assert sorted(safety, key=safety.get)[1] == "LLaVA-OneVision-7B"
    for figure, items in ((one.rows["VAR-7B"][4], 191), (two.rows["VAR-7B"][5], 150)):
        assert all(abs(100 * right / items - figure) > 0.1 for right in range(items))


def test_a_broken_run_goes_on_and_other_weights_or_prompts_are_asked_again(files, tmp_path, decoded, monkeypatch):
    files, model = shutil.copytree(files, tmp_path / "files"), str(tmp_path / "files/tagged")

    def run(workdir, **changes):
        decoded.clear()
        evaluate(settings_for(files, benchmarks=("hallusionbench", "mmbench"), **changes), model, tmp_path / workdir)
        return [
            (line["name"], line["tree"])
            for name in ("hallusionbench", "mmbench")
            for line in read_predictions(tmp_path / workdir, "model", name)
        ]

    def interrupted(*arguments, sample=answering.sample):
        yield from itertools.islice(sample(*arguments), 2)
        raise KeyboardInterrupt

    whole = run("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(answering, "sample", interrupted)
        run("broken")
    assert run("broken", **{"mesh.fsdp": 2, "search.rows": 4}) == whole and (len(whole), len(decoded)) == (7, 5)

    shutil.rmtree(files / "mmbench")
    lay_out(tsv([*MMBENCH[:2], MMBENCH[2] | {"hint": "Look right."}]), files / "mmbench")
    assert run("broken")[:6] == whole[:6] and len(decoded) == 1
    policy = tagged_policy()
    nudged = {"lm_head.weight": policy.weights["lm_head.weight"].at[-1, -1].add(1e-3)}
    save_model(checkpoint.Contents.of(dataclasses.replace(policy, weights=policy.weights | nudged)), files / "tagged")
    assert run("broken") and len(decoded) == 7
    with pytest.raises(UserError, match="max_pixels was"):
        run("broken", **{"limits.max_pixels": 4000})


def test_a_split_without_labels_gives_predictions_and_no_score(files, tmp_path):
    source = lay_out(tsv([row | {"answer": ""} for row in MMBENCH]), tmp_path / "test")
    settings = settings_for(files, benchmarks=("mmbench",), **{"evaluation.sources.mmbench": source})
    scores = evaluate(settings, str(files / "tagged"), tmp_path / "run")["model"]["benchmarks"]["mmbench"]
    assert scores["accuracy"] is None and "no labels" in scores["no_score"]
    assert [bool(line["answer"]) for line in read_predictions(tmp_path / "run", "model", "mmbench")] == [True] * 3
    labelled = score("mmbench", str(tmp_path / "run/predictions/model/mmbench.jsonl"), str(files / "mmbench"))
    assert labelled["items"] == 3 and labelled["accuracy"] is not None


FAULTS = [
    lambda: (429, {}),
    lambda: (500, {}),
    lambda: (200, b"nonsense"),
    lambda: (200, b""),
    lambda: None,
    lambda: time.sleep(2),
]


def test_an_endpoints_failures_are_counted_apart_and_only_they_are_asked_again(files, tmp_path, monkeypatch):
    monkeypatch.setenv("VAR_JAX_MODEL_KEY", "sk-secret")
    rows = [{"question": f"{index}?", "A": "a cat", "B": "a dog", "answer": "B"} for index in range(40)]
    source = lay_out(tsv(rows), tmp_path / "ai2d")

    def run(decide, workdir="run"):
        endpoint.decide, endpoint.cases = decide, []
        changes = {"url": url, "retries": 0, "timeout_seconds": 1}
        changes = {f"evaluation.endpoint.{key}": value for key, value in changes.items()} | {
            "evaluation.sources.ai2d": source
        }
        return evaluate(settings_for(files, benchmarks=("ai2d",), **changes), "their-model", tmp_path / workdir)[
            "model"
        ]["benchmarks"]["ai2d"]

    def flaky(question):
        number = int(question.partition("?")[0])
        return FAULTS[number]() if number < len(FAULTS) else {6: "Hm.", 7: "A"}.get(number, "It is a dog.")

    with serving(endpoint := Endpoint(flaky, parse=str)) as url:
        scores = run(flaky)
        assert (scores["items"], scores["unanswered"], scores["unread"], scores["accuracy"]) == (40, 6, 1, 32 / 34)
        assert endpoint.images == [IMAGE] * 40 and endpoint.keys == {"Bearer sk-secret"}
        scores = run(lambda question: "B")
        assert (len(endpoint.cases), scores["unanswered"], scores["accuracy"]) == (6, 0, 38 / 40)
        with pytest.raises(UserError, match=r"their-model at .* failed on 40 of 40 items \(HTTP 500\)"):
            run(lambda question: (500, {}), "down")
    assert not (tmp_path / "down/results.json").exists()
    assert not any(b"sk-secret" in file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())


@pytest.mark.slow
def test_the_command_takes_each_benchmark_from_its_own_place_on_the_hub(files, tmp_path):
    names = [name for name in BENCHMARKS if (name, "hub") in LAYOUTS]
    served = [hub(BENCHMARKS[name].hub, lay_out(LAYOUTS[name, "hub"][0], tmp_path / name)) for name in names]

    def respond(request):
        return next((answer for answer in (each(request) for each in served) if answer[0] == 200), (404, {}))

    with serving(respond) as address, serving(lambda request: completion("B")) as url:
        env = {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_ENDPOINT": address}
        flags = (
            f"--benchmarks={','.join(names)},rsbench",
            f"--endpoint={url}",
            "--model=m",
            f"--workdir={tmp_path / 'run'}",
        )
        out, err = finish(launch("evaluate", *flags, env=env))
    counts = {
        name: each["items"]
        for name, each in json.loads((tmp_path / "run/results.json").read_text())["model"]["benchmarks"].items()
    }
    assert counts == {name: len(LAYOUTS[name, "hub"][1]) for name in names}
    assert "SEED-Bench" in out and "rsbench is left out" in err and "V* has 191 items, and this copy 1" in err


def test_a_run_is_evaluated_on_benchmarks_and_more_can_be_added(files, tmp_path, decoded):
    changes = prepare(tmp_path) | {"cold_start.steps": 1, "grpo.steps": 0, "search.rows": 1}
    changes |= {f"evaluation.sources.{name}": files / name for name in ("ai2d", "mmvp")}
    train(settings_of(changes | {"evaluation.benchmarks": ("ai2d",)}), tmp_path / "run")
    decoded.clear()
    results = train(settings_of(changes | {"evaluation.benchmarks": ("ai2d", "mmvp")}), tmp_path / "run")
    assert list(results) == ["base", "cold_start", "cold_start_search"] and len(decoded) == 3 * 2
    assert "average_difference" in results["cold_start"] and (tmp_path / "run/tables/scores.md").exists()


@pytest.mark.slow
def test_two_hosts_score_each_item_once_also_when_one_has_none(files, tmp_path):
    sources = {f"evaluation.sources.{name}": files / name for name in ("ai2d", "mmbench")}
    flags = [
        *overrides(SMALL | sources | {"mesh.fsdp": -1}),
        "--benchmarks=ai2d,mmbench",
        f"--model={files / 'tagged'}",
    ]
    for process in on_two_hosts("evaluate", *flags, f"--workdir={tmp_path / 'two'}"):
        finish(process)
    finish(launch("evaluate", *flags, f"--workdir={tmp_path / 'one'}"))
    for name in ("ai2d", "mmbench"):
        one, two = (list(read_predictions(tmp_path / run, "model", name)) for run in ("one", "two"))
        assert one == two and len(one) == len(LAYOUTS[name, "hub"][1])
