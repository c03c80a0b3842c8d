"""Supervised training on token trees."""

import itertools
from collections.abc import Iterator

import grain

from var_jax.data.pipeline import batches
from var_jax.training.trainer import Report, Trainer
from var_jax.trajectory.packing import Group, Packed
from var_jax.trajectory.tree import Span


def sft_steps(trainer: Trainer, examples: grain.MapDataset[list[Span]]) -> Iterator[Report]:
    """Each example is the trees that one record teaches."""
    pack_groups = trainer.pack

    def pack(batch: list[list[Span]]) -> Packed:
        return pack_groups(list(map(Group.of, itertools.chain(*batch))))

    for batch in batches(examples, pack, batch_size=trainer.settings.batch_size, steps=trainer.remaining):
        yield trainer.update(batch)
