"""Supervised training on token trees."""

import itertools

import grain

from var_jax.data.pipeline import batches
from var_jax.training.logbook import Log
from var_jax.training.packing import Batch
from var_jax.training.trainer import Trainer
from var_jax.trajectory.tree import Span


def run_sft(trainer: Trainer, examples: grain.MapDataset[list[Span]], log: Log) -> None:
    """Each example is the trees that one record teaches."""

    def pack(batch: list[list[Span]]) -> Batch:
        return trainer.pack(list(itertools.chain(*batch)))

    for batch in batches(examples, pack, batch_size=trainer.settings.batch_size, steps=trainer.settings.steps):
        log(trainer.update(batch))
