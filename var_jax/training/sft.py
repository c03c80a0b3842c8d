"""Supervised training on token trees."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from var_jax.data.pipeline import batches
from var_jax.training.logbook import Log
from var_jax.training.packing import Batch
from var_jax.training.trainer import Trainer
from var_jax.trajectory.tree import Span


def run_sft(
    trainer: Trainer, source: Any, teach: Callable[[Any, np.random.Generator], list[Span]], seed: int, log: Log
) -> None:
    """`teach` turns each item of `source` into the trees to learn."""

    def pack(examples: list[list[Span]]) -> Batch:
        return trainer.pack(list(itertools.chain(*examples)))

    settings = trainer.settings
    for batch in batches(source, teach, pack, batch_size=settings.batch_size, steps=settings.steps, seed=seed):
        log(trainer.update(batch))
