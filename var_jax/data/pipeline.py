"""Batches, prepared ahead of the device by Grain."""

import os
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import grain

from var_jax import hosts, meter

Example = TypeVar("Example")
Batch = TypeVar("Batch")

MAX_THREADS = 8


def epochs(source: Any, seed: int) -> grain.MapDataset[Any]:
    """The source again and again, reshuffled each time. What stands at a position depends on the seed alone."""
    return grain.MapDataset.source(source).seed(seed).shuffle().repeat()


def mapped(change: Callable[[Any], Example], items: Any) -> Sequence[Example]:
    """A view that reads and changes an item only when it is asked for, so that images need not all be in memory."""
    return typing.cast(Sequence[Example], grain.MapDataset.source(items).map(change))


def batches(
    examples: grain.MapDataset[Example], combine: Callable[[list[Example]], Batch], *, batch_size: int, steps: range
) -> Iterator[Batch]:
    """This host's share of each step's batch. No other example is read. If they run out, the last batch is short."""
    share = hosts.share(batch_size)

    def batch(step: int) -> Batch:
        places: list[Any] = [step * batch_size + place for place in share]
        return combine([examples[place] for place in places if place < len(examples)])

    grouped = grain.MapDataset.source(steps).map(batch)
    threads = min(max((os.cpu_count() or 1) - 1, 1), MAX_THREADS)
    ahead = iter(grouped.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)))
    for _ in steps:
        with meter.phase("input"):
            ready = next(ahead)
        yield ready
