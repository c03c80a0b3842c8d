"""A run: pre-training (for the scenes model only), the cold start, GRPO and evaluation, in that order.

Each stage reads the policy that the last one saved, so a run that goes on after a break sees the same weights.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grain

from var_jax.data.pipeline import epochs
from var_jax.data.record import Records
from var_jax.data.scenes.lessons import lesson
from var_jax.data.scenes.model import untrained_policy
from var_jax.qwen.policy import Policy, compute_dtype, with_tags
from var_jax.sharding import make_mesh
from var_jax.training import grpo, losses
from var_jax.training.cold_start import cold_start_trees
from var_jax.training.logbook import logbook
from var_jax.training.sft import run_sft
from var_jax.training.trainer import Trainer
from var_jax.workflows import workdir as files
from var_jax.workflows.evaluate import evaluate_row
from var_jax.workflows.preflight import preflight
from var_jax.workflows.settings import SCENES, RunSettings
from var_jax.workflows.sources import load_policy


def train(settings: RunSettings, workdir: Path) -> dict[str, Any]:
    """Runs the stages that `workdir` does not yet hold. Returns the scores, if the config evaluates."""
    run = {"command": "train", **dataclasses.asdict(settings)}
    files.check_free(workdir, run)
    data = preflight(settings, workdir)
    files.claim(workdir, run)

    def stage(name: str, trained: Callable[..., Policy], *inputs: Any) -> Path:
        folder = files.model_folder(workdir, name)
        if not folder.exists():
            files.save_model(trained(*inputs, settings, workdir), settings.search, folder)
        return folder

    latest = stage("base", _pretrain) if settings.model == SCENES else files.find_model(settings.model)
    rows = {"base": (latest, settings.search)}
    if "cold_start" in data:
        latest = stage("cold_start", _cold_start, latest, data["cold_start"])
        rows["cold_start"] = latest, dataclasses.replace(settings.search, backtrack=False)
        rows["cold_start_search"] = latest, settings.search
    if "grpo" in data:
        rows["var"] = stage("grpo", _grpo, latest, data["grpo"]), settings.search
    if "evaluation" not in data:
        return {}

    if not (workdir / files.RESULTS).exists():
        results = {
            row: evaluate_row(row, load_policy(folder, settings), search, data["evaluation"], settings, workdir)
            for row, (folder, search) in rows.items()
        }
        files.write_json(workdir / files.RESULTS, results)
    return files.read_json(workdir / files.RESULTS)


def _pretrain(settings: RunSettings, workdir: Path) -> Policy:
    stage = settings.pretrain
    policy = untrained_policy(settings.limits, make_mesh(settings.mesh), compute_dtype(settings.dtype), settings.seed)
    trainer = Trainer(policy, stage, losses.cross_entropy)
    lessons = stage.steps * stage.batch_size
    teach = functools.partial(lesson, stage.level, lessons=lessons, processor=trainer.processor)
    with logbook(workdir, "pretrain", stage.steps) as log:
        run_sft(trainer, grain.MapDataset.range(lessons).map(teach), log)
    return trainer.policy


def _cold_start(model: Path, records: Records, settings: RunSettings, workdir: Path) -> Policy:
    stage = settings.cold_start
    trainer = Trainer(with_tags(load_policy(model, settings, to_train=True)), stage, losses.cross_entropy)
    teach = functools.partial(cold_start_trees, records=records, processor=trainer.processor, settings=stage)
    with logbook(workdir, "cold_start", stage.steps) as log:
        run_sft(trainer, epochs(records, settings.seed).random_map(teach), log)
    return trainer.policy


def _grpo(model: Path, records: Records, settings: RunSettings, workdir: Path) -> Policy:
    trainer = grpo.make_trainer(load_policy(model, settings, to_train=True), settings.grpo)
    with logbook(workdir, "grpo", settings.grpo.steps) as log:
        grpo.run_grpo(trainer, records, settings.grpo, settings.search, settings.seed, log)
    return trainer.policy
