"""Opens the models and the data that a run names."""

import dataclasses
from pathlib import Path

from var_jax.data.jsonl import read_records
from var_jax.data.prompts import Processor
from var_jax.data.record import Records, each
from var_jax.errors import located, require
from var_jax.qwen import checkpoint
from var_jax.qwen.policy import Policy, compute_dtype
from var_jax.rewards.answers import MAX_CLOSED_WORDS, closed_form
from var_jax.sharding import make_mesh
from var_jax.workflows import workdir as files
from var_jax.workflows.settings import SCENES, RunSettings


def processor_of(folder: Path, settings: RunSettings) -> Processor:
    """Checks a model's files without reading its weights."""
    files.read_stamp(folder)
    found = checkpoint.inspect(folder)
    return Processor(found.tokenizer, found.config.vision, settings.limits)


def load_policy(folder: Path, settings: RunSettings, *, to_train: bool = False) -> Policy:
    """A policy on the run's mesh and under its limits. Weights that will train are not rounded."""
    policy = checkpoint.load(folder, make_mesh(settings.mesh), compute_dtype(settings.dtype), as_stored=to_train)
    return dataclasses.replace(policy, limits=settings.limits)


def _is_scenes(source: str) -> bool:
    return source.startswith(f"{SCENES}/") and ":" in source


def require_exists(source: str) -> None:
    """A quick check, worth making before a model is downloaded."""
    require(_is_scenes(source) or Path(source).expanduser().is_file(), f"cannot read {source}: there is no such file")


def open_records(source: str, processor: Processor, workdir: Path) -> Records:
    """`source` is a JSON Lines file, or `scenes/LEVEL:SPLIT`."""
    if _is_scenes(source):
        from var_jax.data.scenes.builder import load_scenes  # TFDS is slow to import.

        level, _, split = source.removeprefix(f"{SCENES}/").partition(":")
        return load_scenes(level, split, workdir / "data")
    return read_records(Path(source).expanduser(), processor)


def require_gradable(records: Records) -> None:
    """Refuses gold that exact matching would score 0 whatever the reply."""
    for record in each(records):
        with located(record.query.name):
            cause = "is none of the options" if record.query.options else f"has over {MAX_CLOSED_WORDS} words"
            require(
                closed_form(record.answer, record.query.options),
                f"the answer {record.answer[:80]!r} {cause}, so exact matching cannot grade it",
            )
