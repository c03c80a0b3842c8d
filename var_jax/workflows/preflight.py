"""Checks a run's settings, model, data and disk, so that a mistake shows before any weight is read or compiled."""

import hashlib
import pathlib
import shutil
from collections.abc import Callable
from typing import NamedTuple

from var_jax import functions, hosts, storage
from var_jax.data.prompts import Processor
from var_jax.data.record import Records, each
from var_jax.data.scenes import model as scenes_model
from var_jax.data.scenes.suites import LEVELS
from var_jax.errors import located, require
from var_jax.qwen import tensors
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.policy import compute_dtype
from var_jax.rewards.grading import require_gradable
from var_jax.rewards.judge import Judge
from var_jax.sharding import make_mesh
from var_jax.storage import Path
from var_jax.training.cold_start import demonstration
from var_jax.workflows import footprint, models
from var_jax.workflows import workdir as files
from var_jax.workflows.claim import Digests
from var_jax.workflows.evaluation import tasks
from var_jax.workflows.evaluation.tasks import Task
from var_jax.workflows.judging import open_judge
from var_jax.workflows.settings import SCENES, RunSettings
from var_jax.workflows.sources import identity, open_source, require_exists


class Inputs(NamedTuple):
    config: QwenConfig
    fingerprint: str  # Of the model.
    data: dict[str, Records]  # By the group of settings that names it.
    digests: dict[str, str]  # By the data's own name.
    judge: Judge | None
    tasks: dict[str, Task]  # Of the evaluation.


def preflight(settings: RunSettings, workdir: Path, cache: Path | None) -> Inputs:
    """For the hosts that will do the work."""
    make_mesh(settings.mesh)  # It refuses too few devices.
    return open_inputs(
        settings, cache, lambda config: hosts.on_first(_check_disk, footprint.disk(settings, config), workdir)
    )


def open_inputs(
    settings: RunSettings, cache: Path | None, check_room: Callable[[QwenConfig], None] = lambda _: None
) -> Inputs:
    """`cache` keeps the scenes and the judge's verdicts. `check_room` comes before the data, which is slow to read."""
    _check_settings(settings)
    if settings.model == SCENES:
        config, tokenizer, fingerprint = (
            scenes_model.SIZES[settings.pretrain.size],
            scenes_model.make_tokenizer(),
            SCENES,
        )
    else:
        with models.opened(settings.model) as (_, contents, _):
            config, tokenizer, fingerprint = contents.config, contents.tokenizer, tensors.fingerprint(contents.tensors)
    sources = settings.sources
    require(
        "grpo" not in sources or "cold_start" in sources or settings.search.plain or tokenizer.has_tags,
        "GRPO with the search needs a cold start or a cold-started model; without one, set --config.search.plain",
    )
    check_room(config)

    ruler = Processor(tokenizer, config.vision, settings.limits).ruler
    judge = open_judge(settings.judge, cache)
    opened = {source: open_source(source, ruler, cache) for source in dict.fromkeys(sources.values())}
    for source in dict.fromkeys(sources[name] for name in ("grpo", "validation") if name in sources):
        for record in each(opened[source].records):
            require_gradable(record, has_judge=bool(judge))
    for record in each(opened[sources["cold_start"]].records) if "cold_start" in sources else ():
        with located(record.query.name):
            demonstration(record)
    data = {name: opened[source].records for name, source in sources.items()}
    digests = {source: each.digest for source, each in opened.items()}
    return Inputs(config, fingerprint, data, digests, judge, tasks.open_tasks(settings, ruler, cache, opened))


def _check_settings(settings: RunSettings) -> None:
    compute_dtype(settings.dtype)  # It refuses an unknown one.
    require(
        (settings.model == SCENES) == ("pretrain" in settings.stages),
        f"--config.pretrain.steps must be above 0 for the model '{SCENES}', and 0 for any other",
    )
    require(settings.pretrain.level in LEVELS, f"--config.pretrain.level must be one of {list(LEVELS)}")
    require(
        settings.pretrain.size in scenes_model.SIZES,
        f"--config.pretrain.size must be one of {list(scenes_model.SIZES)}",
    )
    for name, source in settings.sources.items():
        require(
            source,
            f"set --config.{name}.data to a file or a prepared data set, or skip it with --config.{name}.steps=0",
        )
        is_made = settings.recipe.sources and source.startswith(settings.recipe.folder)
        with located("first run `var-jax prepare` with this config" if is_made else ""):
            require_exists(source)
        leaks = name in settings.stages and identity(source) == identity(settings.validation.data)
        require(not leaks, f"--config.validation.data must be held out, but {name} trains on {source}")
    for name in settings.sources:
        for reference in settings.functions_of(name):
            functions.load(reference)
    tasks.fetch(settings.evaluation)


def _check_disk(needs: dict[str, footprint.Disk], workdir: Path) -> None:
    if storage.is_remote(workdir):
        return

    def still_needed(stage: str) -> footprint.Disk:
        folder = pathlib.Path(files.checkpoint_folder(workdir, stage))
        written = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        return footprint.Disk(needs[stage].peak - written, needs[stage].kept - written)

    peak = footprint.disk_peak(still_needed(stage) for stage in needs if not files.is_finished(workdir, stage))
    free = shutil.disk_usage(next(folder for folder in (workdir, *workdir.parents) if folder.exists())).free
    require(
        peak <= free,
        f"checkpoints and models need {peak / 1e9:.1f} GB, but {workdir} has {free / 1e9:.1f} GB free; choose another "
        "workdir, or keep fewer with --config.checkpoints.keep_last, keep_every or every_steps=0",
    )


def digests(settings: RunSettings, inputs: Inputs) -> Digests:
    """What each stage's result depends on, besides the settings."""

    def of(*names: str) -> dict[str, str]:
        named = [name for name in names if name in settings.sources]
        references = [reference for name in named for reference in settings.functions_of(name)]
        found = {reference: hashlib.sha256(functions.source(reference)).hexdigest() for reference in references}
        return found | {settings.sources[name]: inputs.digests[settings.sources[name]] for name in named}

    model = {settings.model: inputs.fingerprint}
    return {name: model | of(name, "validation") for name in ("cold_start", "grpo")} | {
        "evaluation": model | of("evaluation")
    }
