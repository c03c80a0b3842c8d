"""Results that were slow or dear to get, kept by a digest of what they came from."""

import contextlib
import hashlib
import json
import pathlib
import threading
import time
import uuid
from typing import Any

from var_jax import storage
from var_jax.errors import require
from var_jax.storage import Path

FORMAT_VERSION = 1
UPLOAD_SECONDS = 60


def key_of(*inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


class Journal:
    """A mapping that only grows. Each writer has files of its own in the folder, so hosts need not take turns.

    With no folder it lasts as long as the process.
    """

    def __init__(self, folder: Path | None):
        self._folder, self._lock, self._entries = folder, threading.RLock(), dict[str, Any]()
        self._name, self._unwritten, self._written = uuid.uuid4().hex, list[str](), time.monotonic()
        for file in sorted(folder.glob("*.jsonl")) if folder and folder.exists() else ():
            for line in file.read_bytes().splitlines():
                with contextlib.suppress(json.JSONDecodeError):  # A kill can cut the last line short.
                    version, key, value = json.loads(line)
                    require(version <= FORMAT_VERSION, f"{file} has format version {version}; upgrade var-jax")
                    self._entries[key] = value

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    def put(self, key: str, value: Any) -> None:
        """On a disk it is written at once, and in a bucket by the next `flush`."""
        with self._lock:
            self._entries[key] = value
            if self._folder:
                self._unwritten.append(json.dumps([FORMAT_VERSION, key, value]) + "\n")
                if not storage.is_remote(self._folder) or time.monotonic() - self._written > UPLOAD_SECONDS:
                    self.flush()

    def flush(self) -> None:
        with self._lock:
            if not (self._folder and self._unwritten):
                return
            if storage.is_remote(self._folder):  # A bucket's files cannot be appended to.
                (self._folder / f"{uuid.uuid4().hex}.jsonl").write_text("".join(self._unwritten))
            else:
                self._folder.mkdir(parents=True, exist_ok=True)
                with pathlib.Path(self._folder, f"{self._name}.jsonl").open("a") as lines:
                    lines.writelines(self._unwritten)
            self._unwritten, self._written = [], time.monotonic()
