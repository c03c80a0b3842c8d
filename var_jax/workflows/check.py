"""`train --check`: every check of a run, then two real steps of each stage. It writes nothing to the workdir."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from var_jax import hosts, storage
from var_jax.qwen.checkpoint import Contents
from var_jax.workflows import claim, models, stages
from var_jax.workflows.preflight import preflight
from var_jax.workflows.settings import RunSettings

STEPS = 2


class Trial(NamedTuple):
    steps: int  # Of the whole stage.
    compile_seconds: float
    step_seconds: float  # Of the last step tried, without any compilation in it.
    peak_bytes: int | None  # On one device, up to the end of this stage. A CPU does not say.

    @property
    def hours(self) -> float:
        return (self.compile_seconds + self.steps * self.step_seconds) / 3600


def check(settings: RunSettings, place: str | os.PathLike[str]) -> dict[str, Trial]:
    """Each stage starts from the config's model, since two steps of the one before would change next to nothing."""
    workdir = storage.absolute(place)
    hosts.on_first(claim.check_free, workdir, "train", settings)
    inputs, trials = preflight(settings, workdir, cache=None), {}
    with contextlib.ExitStack() as stack:
        if "pretrain" in settings.stages:
            stage = stages.pretrain(settings)
            trials["pretrain"], model = _try(stage), Contents.of(stage.trainer.policy)
        else:
            model = stack.enter_context(models.opened(settings.model)).contents
        for name in settings.stages:
            if name != "pretrain":
                trials[name] = _try(stages.from_a_model(name, model, inputs.data[name], settings, inputs.judge))
    return trials


def _try(stage: stages.Stage) -> Trial:
    with _compilations() as spans:
        clock = [time.time(), *(time.time() for _ in itertools.islice(stage.steps, STEPS))]
    step = clock[-1] - clock[-2] - _covered([span for span in spans if span[0] >= clock[-2]])
    peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return Trial(stage.trainer.settings.steps, _covered(spans), step, peak)


@contextlib.contextmanager
def _compilations() -> Iterator[list[tuple[float, float]]]:
    """When JAX began and ended each tracing, lowering and compilation."""
    spans = []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        yield spans
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of their union: one tracing can lie inside another."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total
