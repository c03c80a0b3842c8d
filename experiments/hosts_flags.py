"""The flags that join one command on several hosts into one run."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator

from absl import flags

from var_jax import hosts
from var_jax.errors import Stopped, UserError, require

COORDINATOR = flags.DEFINE_string("coordinator", None, "On several hosts: HOST:PORT of the first, or auto on TPUs.")
HOSTS = flags.DEFINE_integer("hosts", None, "How many hosts there are.")
HOST = flags.DEFINE_integer("host", None, "Which of them this is, from 0.")


@contextlib.contextmanager
def joined() -> Iterator[None]:
    if not COORDINATOR.value:
        require(HOSTS.value in (None, 1), "--hosts needs --coordinator=HOST:PORT")
        yield
        return
    hosts.join(COORDINATOR.value, HOSTS.value, HOST.value)
    try:
        yield
    except Stopped:
        raise
    except Exception as error:
        # An ordinary exit would wait minutes for the other hosts, while they wait for this one.
        print(f"error: {error}" if isinstance(error, UserError | OSError) else traceback.format_exc(), file=sys.stderr)
        os._exit(1)
