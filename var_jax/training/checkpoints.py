"""A stage's state on disk, through Orbax: written in the background, and whole or absent."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from var_jax.errors import UserError, require
from var_jax.qwen.tensors import Tensor, Tensors
from var_jax.storage import Path
from var_jax.training.step import TrainState

RESTORE_GB = 1  # Read from disk at a time.
_WEIGHTS = "weights."


@dataclasses.dataclass(frozen=True)
class CheckpointSettings:
    every_steps: int = 25  # 0 saves only on SIGTERM and after a validation.
    keep_last: int = 1
    keep_every: int = 0  # Steps that are multiples of this are saved and never deleted.

    def __post_init__(self) -> None:
        require(self.keep_last >= 1, "keep_last must be at least 1")
        require(min(self.every_steps, self.keep_every) >= 0, "every_steps and keep_every must not be negative")

    def due(self, step: int) -> bool:
        return any(period and step % period == 0 for period in (self.every_steps, self.keep_every))


def _by_name(state: TrainState) -> dict[str, Any]:
    """Flat, so that a checkpoint does not depend on the classes that Optax wraps its state in."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


class Checkpoints:
    """Keeps the latest steps, the best validated one, and those that the settings ask for."""

    def __init__(self, folder: Path, settings: CheckpointSettings):
        self.settings, self._folder, policies = settings, folder, ocp.checkpoint_managers
        kept = [policies.LatestN(settings.keep_last), policies.BestN(get_metric_fn=_accuracy, n=1)]
        kept += [policies.EveryNSteps(settings.keep_every)] if settings.keep_every else []
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(kept), best_fn=_accuracy, cleanup_tmp_directories=True
        )
        handler = ocp.StandardCheckpointHandler(restore_concurrent_gb=RESTORE_GB)
        self._manager = ocp.CheckpointManager(folder, options=options, item_handlers=handler)

    @property
    def latest(self) -> int:
        """0 if there is none."""
        return self._manager.latest_step() or 0

    def restore(self, state: TrainState) -> TrainState:
        """The latest state, sharded as `state` is. That is freed first, since two would not fit."""
        like = jax.tree.map(ocp.utils.to_shape_dtype_struct, _by_name(state))
        for leaf in jax.tree.leaves(state):
            leaf.delete()
        restored = self._manager.restore(self.latest, args=ocp.args.StandardRestore(like))
        return jax.tree.unflatten(jax.tree.structure(state), [restored[name] for name in _by_name(state)])

    def save(self, step: int, state: TrainState, accuracy: float | None) -> None:
        """Returns once the state is on the host, so that the next update may consume it."""
        metrics = {"accuracy": -1.0 if accuracy is None else accuracy}
        with self._explained():
            self._manager.save(step, args=ocp.args.StandardSave(_by_name(state)), metrics=metrics, force=True)

    def check(self) -> None:
        """Raises if a save has failed in the background."""
        if not self._manager.is_saving_in_progress():
            self.wait()

    def wait(self) -> None:
        with self._explained():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._explained():
            self._manager.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            code = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(code[1])) if code else str(error).partition(" [")[0]
            fix = "Earlier checkpoints are whole; mend that and run the same command again"
            raise UserError(f"cannot save a checkpoint in {self._folder}: {cause}. {fix}") from error


def _accuracy(metrics: dict[str, float]) -> float:
    return metrics["accuracy"]


def saved_steps(folder: Path) -> list[int]:
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


def trained_tensors(folder: Path, step: int) -> Tensors:
    """The weights that were training, as they stood after `step`."""
    item, handler = folder / str(step) / "default", ocp.PyTreeCheckpointHandler()

    def read(key: str) -> np.ndarray:
        as_array = {key: ocp.RestoreArgs(restore_type=np.ndarray)}
        return handler.restore(item, args=ocp.args.PyTreeRestore({key: 0}, as_array, partial_restore=True))[key]

    return {
        key.removeprefix(_WEIGHTS): Tensor.computed(tuple(leaf.shape), leaf.dtype, functools.partial(read, key))
        for key, leaf in handler.metadata(item).tree.items()
        if key.startswith(_WEIGHTS)
    }
