"""A stage's log: `metrics.jsonl`, TensorBoard and a progress bar."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorboardX
import tqdm

# Takes one step's numbers, and under "samples" perhaps a list of replies.
Log = Callable[[Mapping[str, Any]], None]

METRICS = "metrics.jsonl"
_ON_THE_BAR = ("loss", "reward", "kl")


def _forget(file: Path, stage: str) -> None:
    """Drops what a broken run of this stage wrote, down to a half-written line."""
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    draft = file.with_suffix(".partial")
    draft.write_text("".join(line for line in lines if line.endswith("\n") and json.loads(line)["stage"] != stage))
    draft.replace(file)


@contextlib.contextmanager
def logbook(workdir: Path, stage: str, steps: int) -> Iterator[Log]:
    _forget(workdir / METRICS, stage)
    with (
        (workdir / METRICS).open("a", buffering=1) as file,
        tensorboardX.SummaryWriter(str(workdir / "tensorboard" / stage), purge_step=0) as board,
        tqdm.tqdm(total=steps, desc=stage, unit="step", mininterval=1) as bar,
    ):
        step, clock = 0, time.perf_counter()

        def log(metrics: Mapping[str, Any]) -> None:
            nonlocal step, clock
            seconds = time.perf_counter() - clock
            step, clock = step + 1, clock + seconds
            timed = {**metrics, "seconds": seconds, "tokens_per_second": metrics["tokens"] / seconds}
            line = {"stage": stage, "step": step}
            for name, value in timed.items():
                if name == "samples":
                    line[name] = value
                    # Indented, a reply is shown as text and not rendered as Markdown.
                    board.add_text(name, "\n\n".join(f"    {json.dumps(sample)}" for sample in value), step)
                elif math.isfinite(value):
                    line[name] = value
                    board.add_scalar(name, value, step)
                else:
                    line[name] = None
            file.write(json.dumps(line) + "\n")
            bar.set_postfix({name: f"{metrics[name]:.3f}" for name in _ON_THE_BAR if name in metrics}, refresh=False)
            bar.update()

        yield log
