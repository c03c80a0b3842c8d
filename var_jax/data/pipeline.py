"""Batches, prepared ahead of the device by Grain."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import grain

Example = TypeVar("Example")
Batch = TypeVar("Batch")

MAX_THREADS = 8


def epochs(source: Any, seed: int) -> grain.MapDataset[Any]:
    """The source again and again, reshuffled each time. What stands at a position depends on the seed alone."""
    return grain.MapDataset.source(source).seed(seed).shuffle().repeat()


def batches(
    examples: grain.MapDataset[Example], combine: Callable[[list[Example]], Batch], *, batch_size: int, steps: int
) -> grain.IterDataset[Batch]:
    """Up to `steps` batches. If the examples run out, the last is short."""
    grouped = examples[: steps * batch_size].batch(batch_size, batch_fn=list).map(combine)
    threads = min(max((os.cpu_count() or 1) - 1, 1), MAX_THREADS)
    return grouped.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1))
