"""Opens a run's judge."""

from var_jax import hosts
from var_jax.rewards.grading import require_awake
from var_jax.rewards.judge import Judge, JudgeSettings
from var_jax.storage import Path


def open_judge(settings: JudgeSettings, workdir: Path | None) -> Judge | None:
    """None if the config names none."""
    if not settings.url:
        return None
    judge = Judge(settings, workdir and workdir / "verdicts")
    hosts.on_first(require_awake, judge)
    return judge
