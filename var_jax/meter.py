"""Where the time goes. The code marks its phases and counts its work; `var-jax speed` and profilers listen."""

import collections
import contextlib
import contextvars
import dataclasses
import time
from collections.abc import Iterator
from typing import SupportsFloat

import jax

HOST_PHASES = ("input", "search", "rewards", "packing", "other")  # The device waits in these, and the host in the rest.


@dataclasses.dataclass
class Reading:
    """A phase's seconds do not include those of the phases within it."""

    seconds: dict[str, float] = dataclasses.field(default_factory=lambda: collections.defaultdict(float))
    counts: dict[str, float] = dataclasses.field(default_factory=lambda: collections.defaultdict(float))


_reading = contextvars.ContextVar[Reading | None]("reading", default=None)
_within = contextvars.ContextVar("within", default="")


@contextlib.contextmanager
def reading() -> Iterator[Reading]:
    """Of this thread. What other threads do behind its back costs it nothing."""
    token = _reading.set(found := Reading())
    try:
        with phase("other"):
            yield found
    finally:
        _reading.reset(token)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    outer, token, started = _within.get(), _within.set(name), time.perf_counter()
    try:
        with jax.profiler.TraceAnnotation(name):
            yield
    finally:
        _within.reset(token)
        if found := _reading.get():
            elapsed = time.perf_counter() - started
            found.seconds[name] += elapsed
            if outer:
                found.seconds[outer] -= elapsed


def count(**amounts: SupportsFloat) -> None:
    if found := _reading.get():
        for name, amount in amounts.items():
            found.counts[name] += float(amount)
