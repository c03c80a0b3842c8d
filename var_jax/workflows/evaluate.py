"""Evaluates models on records, and writes their predictions and scores."""

import dataclasses
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import tqdm

from var_jax import hosts, storage
from var_jax.data.pipeline import mapped
from var_jax.data.prompts import Processor
from var_jax.data.record import Records, each, without_images
from var_jax.errors import require
from var_jax.evaluation.planted import Trial, backtrack_rates, trials
from var_jax.evaluation.predict import predict
from var_jax.evaluation.scores import grade, summarise
from var_jax.qwen.checkpoint import Contents
from var_jax.qwen.policy import Policy, compute_dtype
from var_jax.rewards.grading import Attempt, grades, require_gradable
from var_jax.rewards.judge import Judge
from var_jax.search.settings import SearchSettings
from var_jax.search.validators import in_order
from var_jax.sharding import decoding_mesh, make_mesh
from var_jax.storage import Path
from var_jax.training.trainer import Report, Trainer
from var_jax.workflows import claim, models
from var_jax.workflows import workdir as files
from var_jax.workflows.judging import open_judge
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.sources import open_source, require_exists

Line = dict[str, Any]


def _graded(
    policy: Policy, search: SearchSettings, records: Records, seed: int, judge: Judge | None, title: str | None = None
) -> list[Line]:
    """A line for each record, in order, on every host."""
    queries, shown = mapped(lambda record: record.query, records), title and hosts.is_first()
    replies = predict(policy, queries, search, seed)
    progress = tqdm.tqdm(replies, title, len(hosts.share(len(records))), unit="item", disable=not shown)
    own = {index: (without_images(records[index]), reply) for index, reply in progress}
    correct = grades([Attempt(record, reply.answer) for record, reply in own.values()], judge)
    graded = [(index, grade(*pair, verdict)) for (index, pair), verdict in zip(own.items(), correct, strict=True)]
    lines = dict(itertools.chain(*hosts.gather(graded)))
    return [lines[index] for index in range(len(records))]


def _require_verdicts(lines: list[Line], judge: Judge | None) -> None:
    if judge:
        judge.require_enough(sum(line["correct"] is None for line in lines), len(lines))


def _write_predictions(lines: list[Line], file: Path) -> None:
    with storage.atomically(file) as draft:
        draft.write_text("".join(json.dumps({"format_version": files.FORMAT_VERSION} | line) + "\n" for line in lines))


def read_predictions(workdir: str | os.PathLike[str], row: str) -> Iterator[Line]:
    with files.predictions_file(Path(workdir), row).open() as lines:
        yield from map(json.loads, lines)


def _planted(policy: Policy, records: Records, settings: RunSettings) -> Iterator[Trial]:
    return trials(records, settings.evaluation.planted, Processor.of(policy), settings.seed)


def evaluate_rows(
    model: Contents,
    searches: Mapping[str, SearchSettings],
    records: Records,
    settings: RunSettings,
    workdir: Path,
    judge: Judge | None,
) -> dict[str, Any]:
    """One model under each row's decoding. A model that has not been cold-started decodes in plain mode."""
    mesh = decoding_mesh(make_mesh(settings.mesh))
    policy, results = model._replace(limits=settings.limits).place(mesh, compute_dtype(settings.dtype)), {}
    planted = None
    for row, search in searches.items():
        search = search if policy.tokenizer.has_tags else dataclasses.replace(search, plain=True)
        lines = _graded(policy, search, records, settings.seed, judge, f"evaluate {row}")
        hosts.on_first(_write_predictions, lines, files.predictions_file(workdir, row))
        _require_verdicts(lines, judge)
        method = {"data": settings.evaluation.data, "search": dataclasses.asdict(search), "limits": vars(policy.limits)}
        results[row] = summarise(lines) | method | ({"judge": judge.settings.model} if judge else {})
        if settings.evaluation.planted and not search.plain:
            planted = planted or backtrack_rates(policy, _planted(policy, records, settings))
            results[row]["planted"] = planted
    return results


def validate(trainer: Trainer, records: Records | None, settings: RunSettings, judge: Judge | None) -> Report:
    """The scores on the held-out records, at the steps where they are due."""
    due = trainer.step % settings.validation.every_steps == 0 or not trainer.remaining
    if records is None or not due:
        return {}
    scores = summarise(_graded(trainer.policy, settings.search, records, settings.seed, judge))
    if scores["unjudged"] > settings.judge.max_failed * len(records):
        scores["accuracy"] = None  # That of the rest could pass for the best.
    names = ["accuracy", "iou", "tokens"] + ["unjudged"] * bool(judge)
    return {f"validation/{name}": scores[name] for name in names if scores[name] is not None}


def evaluate(settings: RunSettings, model: str, place: str | os.PathLike[str]) -> dict[str, Any]:
    """Scores `model` on the config's evaluation data, as the row "model"."""
    require(settings.evaluation.data, "there is nothing to evaluate on; set --config.evaluation.data")
    require_exists(settings.evaluation.data)
    make_mesh(settings.mesh)
    in_order(settings.search.active_validators)
    workdir, settings = storage.absolute(place), dataclasses.replace(settings, model=models.locate(model).name)
    with claim.exclusive(workdir, "evaluate", settings), models.opened(settings.model) as (_, contents, _):
        processor = Processor(contents.tokenizer, contents.config.vision, settings.limits)
        records = open_source(settings.evaluation.data, processor.ruler, workdir).records
        for record in each(records):
            require_gradable(record, has_judge=bool(settings.judge.url))
        judge = open_judge(settings.judge, workdir)
        hosts.on_first(claim.record, workdir, "evaluate", settings, {})
        results = evaluate_rows(contents, {"model": settings.search}, records, settings, workdir, judge)
        hosts.on_first(files.write_json, workdir / files.RESULTS, results)
    return results
