"""A stage's log: `metrics.jsonl`, TensorBoard and a progress bar. Only the first host writes."""

import contextlib
import json
import math
import pathlib
import tempfile
import time
from collections.abc import Mapping
from typing import Any

import tqdm

from var_jax import hosts, storage
from var_jax.storage import Path

METRICS = "metrics.jsonl"
FLUSH_SECONDS = 60
_ON_THE_BAR = ("loss", "reward", "kl")


def read_metrics(workdir: Path) -> list[dict[str, Any]]:
    """Without the half-written line that a broken run may have left."""
    text = (workdir / METRICS).read_text() if (workdir / METRICS).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Logbook(contextlib.ExitStack):
    def __init__(self, workdir: Path, stage: str, steps: range):
        """Forgets what a broken run logged of these `steps`, which count from 0."""
        super().__init__()
        self.stage, self._workdir, self._step = stage, workdir, steps.start
        self._clock = self._flushed = time.perf_counter()
        if not hosts.is_first():
            return
        from var_jax.training.curves import Curves  # Takes a second to import.

        # A bucket's files cannot be appended to, so they are written here and sent whole.
        remote = storage.is_remote(workdir)
        self._local = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()) if remote else workdir)
        kept = [line for line in read_metrics(workdir) if line["stage"] != stage or line["step"] <= steps.start]
        with storage.atomically(Path(self._local) / METRICS) as draft:
            draft.write_text("".join(json.dumps(line) + "\n" for line in kept))
        self._file = self.enter_context((self._local / METRICS).open("a", buffering=1))
        curves = Curves(self._local / "tensorboard" / stage, steps.start + 1)
        self._curves = self.enter_context(contextlib.closing(curves))
        self.callback(self.flush)
        self._bar = self.enter_context(
            tqdm.tqdm(None, stage, steps.stop, unit="step", mininterval=1, initial=steps.start)
        )

    def write(self, report: Mapping[str, Any]) -> None:
        """One step's numbers, and under "samples" perhaps a list of replies."""
        if not hosts.is_first():
            return
        seconds = time.perf_counter() - self._clock
        self._step, self._clock = self._step + 1, self._clock + seconds
        timed = {**report, "seconds": seconds, "tokens_per_second": report["tokens"] / seconds}
        finite = {name: value for name, value in timed.items() if name == "samples" or math.isfinite(value)}
        self._curves.draw(self._step, finite)
        self._file.write(json.dumps({"stage": self.stage, "step": self._step} | dict.fromkeys(timed) | finite) + "\n")
        self._bar.set_postfix({name: f"{report[name]:.3f}" for name in _ON_THE_BAR if name in report}, refresh=False)
        self._bar.update()
        if self._clock - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._flushed = time.perf_counter()
        if hosts.is_first():
            self._curves.flush()
            if storage.is_remote(self._workdir):
                storage.upload(self._local, self._workdir)
