"""Opens a run's judge."""

import pathlib

import jax

from var_jax import hosts, storage
from var_jax.rewards.grading import require_awake
from var_jax.rewards.judge import Judge, JudgeSettings
from var_jax.storage import Path


def open_judge(settings: JudgeSettings, workdir: Path | None) -> Judge | None:
    """None if the config names none. Verdicts are kept in a local workdir, in a file for each host."""
    if not settings.url:
        return None
    is_local = workdir and not storage.is_remote(workdir)
    judge = Judge(
        settings, pathlib.Path(str(workdir), "verdicts", f"{jax.process_index()}.jsonl") if is_local else None
    )
    hosts.on_first(require_awake, judge)
    return judge
