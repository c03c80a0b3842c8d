"""Batches, prepared ahead of the device by Grain."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import grain
import numpy as np

Example = TypeVar("Example")
Batch = TypeVar("Batch")

MAX_THREADS = 8


def batches(
    source: Any,
    prepare: Callable[[Any, np.random.Generator], Example],
    combine: Callable[[list[Example]], Batch],
    *,
    batch_size: int,
    steps: int,
    seed: int,
) -> grain.IterDataset[Batch]:
    """Epoch after epoch. The batch of any step depends only on the source, the seed and that step's number."""
    examples = grain.MapDataset.source(source).seed(seed).shuffle().repeat().random_map(prepare)
    return _prefetched(examples[: steps * batch_size].batch(batch_size, batch_fn=list).map(combine))


def in_order(source: Any, prepare: Callable[[int, Any], Example], *, batch_size: int) -> grain.IterDataset[list[Example]]:
    """One pass, unshuffled. The last batch may be short."""
    return _prefetched(grain.MapDataset.source(source).map_with_index(prepare)).batch(batch_size, batch_fn=list)


def _prefetched(dataset: grain.MapDataset[Batch]) -> grain.IterDataset[Batch]:
    threads = min(max((os.cpu_count() or 1) - 1, 1), MAX_THREADS)
    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1))
