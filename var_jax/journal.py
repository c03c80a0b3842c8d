"""Results that were slow or dear to get, kept by a digest of what they came from."""

import contextlib
import hashlib
import json
import pathlib
import threading
from typing import Any

from var_jax.errors import require

FORMAT_VERSION = 1


def key_of(*inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


class Journal:
    """A mapping that only grows, a line of a file for each entry. With no file it lasts as long as the process."""

    def __init__(self, file: pathlib.Path | None):
        self._file, self._lock, self._entries = file, threading.Lock(), dict[str, Any]()
        if file and file.exists():
            with file.open("rb") as lines:
                for line in lines:
                    with contextlib.suppress(json.JSONDecodeError):  # A kill can cut the last line short.
                        version, key, value = json.loads(line)
                        require(version <= FORMAT_VERSION, f"{file} has format version {version}; upgrade var-jax")
                        self._entries[key] = value

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    def put(self, key: str, value: Any) -> None:
        with self._lock:
            self._entries[key] = value
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with self._file.open("a") as lines:  # The line end comes first, and so closes a line that was cut.
                    lines.write("\n" + json.dumps([FORMAT_VERSION, key, value]))
