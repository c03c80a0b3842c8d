"""Which sample of which prompt each row decodes. Host bookkeeping, with no arrays."""

import collections
from typing import NamedTuple


class Job(NamedTuple):
    prompt: int
    sample: int


class Scheduler:
    """The rows under a slot draw from its prompt's queue of samples. When all are done, it takes the next prompt."""

    def __init__(self, prompts: int, samples: int, slots: int, rows_per_slot: int):
        self._waiting = collections.deque(range(prompts))
        self._queues: list[list[Job]] = [[] for _ in range(slots)]
        self._samples, self._rows_per_slot = samples, rows_per_slot
        self._running: set[int] = set()

    @property
    def unfinished(self) -> bool:
        return bool(self._running or self._waiting or any(self._queues))

    def release(self, row: int) -> None:
        self._running.remove(row)

    def refill(self) -> tuple[dict[int, int], dict[int, Job]]:
        """The prompts to store, by slot, and the jobs to start, by row."""
        stored: dict[int, int] = {}
        started: dict[int, Job] = {}
        for slot, queue in enumerate(self._queues):
            rows = range(slot * self._rows_per_slot, (slot + 1) * self._rows_per_slot)
            idle = [row for row in rows if row not in self._running]
            if self._waiting and not queue and len(idle) == len(rows):
                stored[slot] = self._waiting.popleft()
                queue += [Job(stored[slot], sample) for sample in reversed(range(self._samples))]
            started |= {row: queue.pop() for row in idle[: len(queue)]}
        self._running |= started.keys()
        return stored, started
