"""Evaluates models on tasks, and writes their predictions, scores and tables."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from var_jax import hosts, storage
from var_jax.data.prompts import Processor, with_options
from var_jax.errors import require
from var_jax.evaluation import saved
from var_jax.evaluation.benchmark import Said, gaps, marked, scored
from var_jax.evaluation.comparison import compared
from var_jax.evaluation.planted import backtrack_rates, trials
from var_jax.evaluation.scores import summarise
from var_jax.evaluation.tally import Estimate
from var_jax.journal import Journal
from var_jax.qwen import tensors
from var_jax.qwen.policy import compute_dtype
from var_jax.reporting import benchmark_tables
from var_jax.rewards.endpoint import Endpoint
from var_jax.rewards.judge import Judge
from var_jax.search.settings import SearchSettings
from var_jax.search.validators import in_order
from var_jax.sharding import decoding_mesh, make_mesh
from var_jax.storage import Path
from var_jax.training.trainer import Report, Trainer
from var_jax.workflows import claim, models, sources
from var_jax.workflows import workdir as files
from var_jax.workflows.evaluation import tasks, thumbnails
from var_jax.workflows.evaluation.answering import Answerer, Local, Remote, replies_to
from var_jax.workflows.evaluation.settings import ModelSettings
from var_jax.workflows.evaluation.tasks import DATA, Task
from var_jax.workflows.judging import open_judge
from var_jax.workflows.prepare import ruler_for
from var_jax.workflows.report import write_report
from var_jax.workflows.settings import RunSettings


class Entrant(NamedTuple):
    """A model, and the rows of the results that it gives under each way of decoding."""

    model: ModelSettings
    rows: Mapping[str, SearchSettings]


def _answerers(entrant: Entrant, settings: RunSettings) -> Iterator[tuple[str, Answerer]]:
    """A model that has not been cold-started decodes in plain mode."""
    if entrant.model.url:
        yield from ((row, Remote(Endpoint(entrant.model), search)) for row, search in entrant.rows.items())
        return
    with models.opened(entrant.model.model) as (_, contents, _):
        mesh, dtype = decoding_mesh(make_mesh(settings.mesh)), compute_dtype(settings.dtype)
        policy = functools.cache(lambda: contents._replace(limits=settings.limits).place(mesh, dtype))
        weights = hosts.on_first(tensors.digest, contents.tensors)
        for row, search in entrant.rows.items():
            search = search if contents.tokenizer.has_tags else dataclasses.replace(search, plain=True)
            method = {"limits": vars(settings.limits), "dtype": dtype.name}
            yield row, Local(policy, search, settings.seed, weights, settings.evaluation.votes, **method)
        policy.cache_clear()  # The next model needs the room.


@dataclasses.dataclass(frozen=True)
class _Scorer:
    workdir: Path
    judge: Judge | None
    benchmarks: int

    def __call__(
        self, row: str, name: str, task: Task, answerer: Answerer, replies: Sequence[Said]
    ) -> tuple[dict[str, Any], Estimate | None]:
        lines = marked(task.benchmark, task.items, replies, self.judge)
        with storage.atomically(files.predictions_file(self.workdir, row, name)) as draft, draft.open("w") as file:
            stamp = {"format_version": saved.FORMAT_VERSION, "benchmark": task.benchmark.title}
            for line in lines:
                suite = {"suite": line["facts"].get("category")} if name == DATA else {}
                print(json.dumps(stamp | line | suite), file=file)
        thumbnails.keep(task, lines, self.benchmarks, files.thumbnails_file(self.workdir, name))
        endpoints = {"model": answerer.endpoint if isinstance(answerer, Remote) else None, "judge": self.judge}
        for who, endpoint in endpoints.items():
            if endpoint:
                endpoint.require_enough(sum(line["failed"] == who for line in lines), len(lines))
        if name == DATA:
            judged = {"judge": self.judge.settings.model} if self.judge else {}
            return summarise(lines) | {"data": task.source} | answerer.method | judged, None
        scores, replicates = scored(task.benchmark, lines)
        first = task.prompt(0, plain=answerer.plain)
        method = {
            "data": task.source,
            "gaps": gaps(task.benchmark, task.items),
            "first_prompt": with_options(first.question, first.options),
        }
        return scores | method | answerer.method, replicates


def evaluate_all(
    entrants: Sequence[Entrant], asked: Mapping[str, Task], settings: RunSettings, workdir: Path, judge: Judge | None
) -> dict[str, Any]:
    """The config's baselines too. Every host calls this."""
    own_rows = {row for entrant in entrants for row in entrant.rows}
    others = {row: model for row, model in settings.evaluation.baselines.items() if row not in own_rows}
    baselines = [Entrant(model, {row: settings.search}) for row, model in others.items()]
    results, replicates = dict[str, Any](), dict[str, dict[str, Estimate]]()
    score = _Scorer(workdir, judge, len(asked))
    for entrant in (*baselines, *entrants):
        planted = None
        for row, answerer in _answerers(entrant, settings):
            results[row], replicates[row] = {}, {}
            for name, task in asked.items():
                journal = Journal(workdir / "replies" / row / (name or "data"))
                replies = replies_to(task, answerer, journal, f"evaluate {row} {name}".strip())
                scores, draws = hosts.on_first(score, row, name, task, answerer, replies)
                if name == DATA:
                    results[row] |= scores
                else:
                    results[row].setdefault("benchmarks", {})[name] = scores
                if draws is not None:
                    replicates[row][name] = draws
            if settings.evaluation.planted and isinstance(answerer, Local) and not answerer.search.plain:
                planted = planted or _planted(answerer, asked[DATA], settings)
                results[row]["planted"] = planted
    results = compared(results, replicates)
    hosts.on_first(benchmark_tables.write, results, settings.evaluation.table, workdir / "tables")
    hosts.on_first(files.write_json, workdir / files.RESULTS, results)
    return results


def _planted(answerer: Local, task: Task, settings: RunSettings) -> dict[str, Any]:
    policy = answerer.policy()
    return backtrack_rates(
        policy, trials(task.records, settings.evaluation.planted, Processor.of(policy), settings.seed)
    )


def validate(trainer: Trainer, task: Task | None, settings: RunSettings, judge: Judge | None) -> Report:
    """The scores on the held-out records, at the steps where they are due."""
    due = trainer.step % settings.validation.every_steps == 0 or not trainer.remaining
    if task is None or not due:
        return {}
    replies = replies_to(task, Local(lambda: trainer.policy, settings.search, settings.seed), Journal(None))
    scores = hosts.on_first(lambda: summarise(marked(task.benchmark, task.items, replies, judge)))
    if scores["unjudged"] > settings.judge.max_failed * len(task.items):
        scores["accuracy"] = None  # That of the rest could pass for the best.
    names = ["accuracy", "iou", "tokens"] + ["unjudged"] * bool(judge)
    return {f"validation/{name}": scores[name] for name in names if scores[name] is not None}


def evaluate(
    settings: RunSettings, model: str, place: str | os.PathLike[str], *, cache: Path | None = None
) -> dict[str, Any]:
    """Scores `model`, as the row "model". If the config names an endpoint, that is its name there."""
    evaluation = settings.evaluation
    require(evaluation.is_wanted, "there is nothing to evaluate on; give --benchmarks, or --config.evaluation.data")
    if evaluation.data:
        sources.require_exists(evaluation.data)
    tasks.fetch(evaluation)
    if not (evaluation.endpoint.url and all(baseline.url for baseline in evaluation.baselines.values())):
        make_mesh(settings.mesh)
    in_order(settings.search.active_validators)
    name = model if evaluation.endpoint.url else models.locate(model).name
    workdir, settings = storage.absolute(place), dataclasses.replace(settings, model=name)
    with claim.exclusive(workdir, "evaluate", settings):
        asked = tasks.open_tasks(
            settings, ruler_for("" if evaluation.endpoint.url else name, settings.limits), cache or workdir
        )
        require(asked, "none of these benchmarks has any data")
        judge = open_judge(settings.judge, cache or workdir)
        hosts.on_first(claim.record, workdir, "evaluate", settings, {})
        entrant = Entrant(dataclasses.replace(evaluation.endpoint, model=name), {"model": settings.search})
        results = evaluate_all([entrant], asked, settings, workdir, judge)
        hosts.on_first(write_report, workdir)
        return results
