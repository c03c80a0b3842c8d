"""Which sample of which prompt each row decodes, and where that prompt is stored. Host bookkeeping."""

import math
from typing import NamedTuple

import numpy as np

from var_jax.kernels.attention import Seating
from var_jax.search.settings import SearchSettings

# A prompt stays stored until its longest reply ends, which is about three times its mean one. By then its other rows
# have moved on, so they need so many more slots than they would fill.
SPARE_SLOTS = 4


class Job(NamedTuple):
    prompt: int
    sample: int


class Room(NamedTuple):
    """Each replica of the model has an equal share of the rows and of the slots."""

    rows: int
    slots: int  # Stored prompts.
    seats: int  # The most rows that read one of them at once.
    replicas: int

    @classmethod
    def for_search(cls, settings: SearchSettings, prompts: int, samples: int, replicas: int) -> "Room":
        rows = math.ceil(settings.rows / replicas)
        seats = min(settings.rows_per_prompt, samples, rows)
        filled = math.ceil(rows / seats)
        slots = max(min(math.ceil(prompts / replicas), SPARE_SLOTS * filled, rows), filled)
        return cls(rows * replicas, slots * replicas, seats, replicas)


class Scheduler:
    """An idle row takes the next sample of a stored prompt or, if there is none, has the next prompt stored."""

    def __init__(self, prompts: int, samples: int, room: Room):
        self._prompts, self._samples, self._room, self._admitted = prompts, samples, room, 0
        self._queues: dict[int, list[Job]] = {}  # By slot, while it has samples to start.
        self._occupant = np.full((room.slots, room.seats), -1, np.int32)
        self._seat = np.full(room.rows, -1, np.int32)

    @property
    def prompts_wait(self) -> bool:
        return self._admitted < self._prompts

    @property
    def unfinished(self) -> bool:
        return self.prompts_wait or bool(self._queues) or bool((self._seat >= 0).any())

    def seating(self, lengths: np.ndarray) -> Seating:
        """Given the length of the prompt in each slot."""
        read = (self._occupant >= 0).any(1)
        return Seating._make([self._seat.clip(0), self._occupant.clip(0).ravel(), lengths * read])

    def slot_of(self, row: int) -> int:
        return int(self._seat[row]) // self._room.seats

    def release(self, rows: list[int]) -> None:
        self._occupant.flat[self._seat[rows]] = -1
        self._seat[rows] = -1

    def refill(self) -> tuple[dict[int, int], dict[int, Job]]:
        """The prompts to store, by slot and in their order, and the jobs to start, by row."""
        stored: dict[int, int] = {}
        started: dict[int, Job] = {}
        rows, slots = self._room.rows // self._room.replicas, self._room.slots // self._room.replicas
        # The replicas take turns, so that a few prompts spread over them all.
        for row in sorted(np.flatnonzero(self._seat < 0).tolist(), key=lambda row: row % rows):
            own = range(row // rows * slots, (row // rows + 1) * slots)
            slot = next((slot for slot in self._queues if slot in own and self._occupant[slot].min() < 0), None)
            if slot is None and self.prompts_wait:
                empty = (self._occupant[own.start : own.stop] < 0).all(1)
                if empty.any():
                    slot = own[empty.argmax()]
                    stored[slot], self._admitted = self._admitted, self._admitted + 1
                    self._queues[slot] = [Job(stored[slot], sample) for sample in reversed(range(self._samples))]
            if slot is not None:
                seat = slot * self._room.seats + self._occupant[slot].argmin()
                started[row], self._seat[row], self._occupant.flat[seat] = self._queues[slot].pop(), seat, row
                if not self._queues[slot]:
                    del self._queues[slot]
        return stored, started
