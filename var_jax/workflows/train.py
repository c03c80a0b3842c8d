"""A run: pre-training (for the scenes model only), the cold start, GRPO and evaluation, in that order.

Each stage reads the policy that the last one saved, so a run that goes on after a break sees the same weights.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any

from var_jax import hosts, storage
from var_jax.qwen.checkpoint import Contents
from var_jax.storage import Path
from var_jax.training import loop
from var_jax.training.checkpoints import Checkpoints, saved_steps
from var_jax.training.logbook import Logbook
from var_jax.workflows import claim, models, stages
from var_jax.workflows import workdir as files
from var_jax.workflows.evaluation import tasks
from var_jax.workflows.evaluation.run import Entrant, evaluate_all, validate
from var_jax.workflows.evaluation.settings import ModelSettings
from var_jax.workflows.preflight import Inputs, digests, preflight
from var_jax.workflows.report import write_report
from var_jax.workflows.settings import RunSettings


def train(settings: RunSettings, place: str | os.PathLike[str], *, cache: Path | None = None) -> dict[str, Any]:
    """Does what the workdir at `place` does not yet hold. Returns the scores, if the config evaluates.

    Runs may share a `cache`, for the scenes and the judge's verdicts.
    """
    workdir = storage.absolute(place)
    with claim.exclusive(workdir, "train", settings):
        inputs = preflight(settings, workdir, cache or workdir)
        hosts.on_first(lambda: claim.record(workdir, "train", settings, digests(settings, inputs)))
        made = {"pretrain": settings.model}
        latest = settings.model
        for name in settings.stages:
            if not files.is_finished(workdir, name):
                _run_stage(name, latest, inputs, settings, workdir)
            made[name] = latest = str(files.model_folder(workdir, name))
        results = _evaluate(made, inputs, settings, workdir) if settings.evaluation.is_wanted else {}
        hosts.on_first(write_report, workdir)
        return results


def _run_stage(name: str, model: str, inputs: Inputs, settings: RunSettings, workdir: Path) -> None:
    if name == "pretrain":
        (trainer, steps), origin = stages.pretrain(settings), None
    else:
        with models.opened(model) as base:
            trainer, steps = stages.from_a_model(name, base.contents, inputs.data[name], settings, inputs.judge)
            origin = models.origin(base, workdir)
    whole = models.stamp_of(trainer.policy, settings.search)
    partial, folder = whole | {"trained_from": origin}, files.checkpoint_folder(workdir, name)
    if hosts.on_first(_clear_if_unsaved, folder) and origin:
        models.save(Contents.of(trainer.policy), partial, folder, trained=[])  # What makes a checkpoint a model.

    task = tasks.of_records("", inputs.data["validation"]) if origin and "validation" in inputs.data else None
    held_out = functools.partial(validate, task=task, settings=settings, judge=inputs.judge)
    with loop.deferring_sigterm() as told_to_stop:
        with contextlib.closing(Checkpoints(folder, settings.checkpoints)) as checkpoints:
            loop.resume(trainer, checkpoints)
            with Logbook(workdir, name, trainer.remaining) as logbook:
                loop.run(trainer, steps, logbook, checkpoints, held_out, told_to_stop)
        contents, folder = Contents.of(trainer.policy), files.model_folder(workdir, name)
        if trainer.settings.lora.rank:
            models.save(contents, partial, folder, trained=list(trainer.state.weights))
        else:
            models.save(contents, whole, folder)


def _clear_if_unsaved(folder: Path) -> bool:
    """Until a stage has saved a step it may be given another model, so nothing of an earlier launch is kept."""
    if is_new := not saved_steps(folder):
        folder.rmtree(missing_ok=True)
    return is_new


def _evaluate(made: Mapping[str, str], inputs: Inputs, settings: RunSettings, workdir: Path) -> dict[str, Any]:
    earlier = files.read_json(workdir / files.RESULTS) if files.is_finished(workdir, "evaluation") else {}
    # Benchmarks may have been added, and verdicts may have failed. No reply is decoded twice.
    if earlier and not settings.evaluation.benchmarks and not any(row.get("unjudged") for row in earlier.values()):
        return earlier
    rows = {
        "base": ("pretrain", settings.search),
        "cold_start": ("cold_start", dataclasses.replace(settings.search, backtrack=False)),
        "cold_start_search": ("cold_start", settings.search),
        "var": ("grpo", settings.search),
    }
    entrants = [
        Entrant(ModelSettings(model=model), {row: search for row, (after, search) in rows.items() if after == stage})
        for stage, model in made.items()
    ]
    return evaluate_all(entrants, inputs.tasks, settings, workdir, inputs.judge)
