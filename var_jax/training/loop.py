"""Runs a stage's steps so that it survives: resume, log, validate, save, and stop when told to."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from var_jax import hosts
from var_jax.errors import Stopped
from var_jax.rewards.endpoint import EndpointFailed
from var_jax.training.checkpoints import Checkpoints
from var_jax.training.logbook import Logbook
from var_jax.training.trainer import Report, Trainer

VALIDATION_ACCURACY = "validation/accuracy"


@contextlib.contextmanager
def deferring_sigterm() -> Iterator[threading.Event]:
    """Within this, SIGTERM only sets the event. It takes effect at the end, if nothing has answered it."""
    told = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: told.set()))
        yield told
    if any(hosts.gather(told.is_set())):
        raise Stopped("after a stage")


def resume(trainer: Trainer, checkpoints: Checkpoints) -> None:
    """A step's data, randomness and learning rate follow from its number, so the state is all there is to restore."""
    if checkpoints.latest:
        trainer.state, trainer.step = checkpoints.restore(trainer.state), checkpoints.latest


def _saving_if_the_judge_fails(
    steps: Iterator[Report], trainer: Trainer, logbook: Logbook, checkpoints: Checkpoints
) -> Iterator[Report]:
    try:
        yield from steps
    except EndpointFailed as error:  # All hosts raise it together, before the step's update.
        logbook.flush()
        checkpoints.wait()
        if trainer.step > checkpoints.latest:
            checkpoints.save(trainer.step, trainer.state, None)
            checkpoints.wait()
        raise EndpointFailed(f"{error}; it will go on after step {trainer.step} of {logbook.stage}") from error


def run(
    trainer: Trainer,
    steps: Iterator[Report],
    logbook: Logbook,
    checkpoints: Checkpoints,
    validate: Callable[[Trainer], Report],
    told_to_stop: threading.Event,
) -> None:
    """`steps` advances the trainer. `validate` reports nothing at steps where it is not due."""
    for report in _saving_if_the_judge_fails(steps, trainer, logbook, checkpoints):
        validation = validate(trainer)
        logbook.write(report | validation)
        stopping = any(hosts.gather(told_to_stop.is_set()))
        if stopping or validation or checkpoints.settings.due(trainer.step):
            logbook.flush()  # First, so that the log never lacks a step that was saved.
            checkpoints.save(trainer.step, trainer.state, validation.get(VALIDATION_ACCURACY))
        if stopping:
            checkpoints.wait()
            raise Stopped(f"after step {trainer.step} of {logbook.stage}, which is saved")
        checkpoints.check()
