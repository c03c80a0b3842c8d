"""One live run to a workdir. A dead run's lock does not block."""

import contextlib
import fcntl
import os
import pathlib
import sys
import threading
import time
import uuid
from collections.abc import Iterator

from var_jax import storage
from var_jax.errors import UserError, require
from var_jax.storage import Path

LOCK = ".lock"
RENEWAL_SECONDS = 5.0
SILENT_RENEWALS = 6  # A lease that misses so many is a dead run's.


def locked(workdir: Path) -> contextlib.AbstractContextManager[None]:
    refusal = f"a live run is using {workdir}; stop it, or choose another workdir"
    return (_leased if storage.is_remote(workdir) else flocked)(workdir / LOCK, refusal)


@contextlib.contextmanager
def flocked(file: Path, refusal: str) -> Iterator[None]:
    """The kernel drops this lock when its process ends, however that happens."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with pathlib.Path(file).open("a") as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(refusal) from None
        yield


def _holder(file: Path) -> str:
    try:
        return file.read_text()
    except FileNotFoundError:
        return ""


@contextlib.contextmanager
def _leased(file: Path, refusal: str) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file. Only change is watched: clocks need not agree."""
    seen, token, released = _holder(file), uuid.uuid4().hex, threading.Event()
    for _ in range(SILENT_RENEWALS if seen else 0):
        time.sleep(RENEWAL_SECONDS)
        require(_holder(file) in (seen, ""), refusal)
    file.write_text(token)
    time.sleep(RENEWAL_SECONDS)  # Of two runs that start together, the one that wrote last goes on.
    require(_holder(file) == token, refusal)

    def renew() -> None:
        while True:
            with contextlib.suppress(OSError):  # The next renewal may get through.
                if not (_holder(file) or token).startswith(token):
                    print(f"error: this run fell silent, and {refusal}", file=sys.stderr)
                    os._exit(1)  # At once: anything more that it wrote would harm the other run.
                file.write_text(f"{token} {time.time()}")
            if released.wait(RENEWAL_SECONDS):
                return

    (renewer := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        file.unlink(missing_ok=True)
