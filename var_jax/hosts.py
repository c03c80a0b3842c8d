"""Several hosts: joining them, sharing work out, and telling each other things. One host is the plain case of each.

Every host must reach `gather` and `on_first` in the same order.
"""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from var_jax.errors import UserError, require

Value = TypeVar("Value")


def join(coordinator: str, count: int | None, index: int | None) -> None:
    """Before any device is used. With the coordinator "auto", JAX asks the TPU slice or the cluster."""
    # A stage answers SIGTERM itself, by saving and stopping.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator == "auto":
        jax.distributed.initialize()
    else:
        require(":" in coordinator, f"--coordinator is HOST:PORT of the first host, or auto; not '{coordinator}'")
        require(index in range(count or 0), "--coordinator=HOST:PORT needs --hosts=N, and --host from 0 to N - 1")
        # Left to detect Slurm, JAX would give each process one GPU.
        jax.distributed.initialize(coordinator, count, index, cluster_detection_method="deactivate")


def is_first() -> bool:
    return jax.process_index() == 0


def share(items: int) -> range:
    """The positions that this host works on."""
    return range(jax.process_index(), items, jax.process_count())


def gather(value: Value) -> list[Value]:
    """Every host's value, in the hosts' order."""
    if jax.process_count() == 1:
        return [value]
    packed = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(packed))).max())
    room = 1 << max(longest.bit_length(), 12)  # Each size is compiled, so there are few.
    padded = multihost_utils.process_allgather(np.pad(packed, (0, room - len(packed))))
    return [pickle.loads(row.tobytes()) for row in padded]


def on_first(act: Callable[..., Value], *arguments: Any) -> Value:
    """The first host acts while the others wait. All get its result, or all raise its refusal."""
    outcome: Any = None
    if is_first():
        try:
            outcome = act(*arguments)
        except (UserError, OSError) as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
