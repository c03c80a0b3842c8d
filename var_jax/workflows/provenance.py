"""Which code did a workdir's work: an entry for each commit and set of packages that ran in it."""

import contextlib
import functools
import importlib.metadata
import json
import pathlib
import platform
import subprocess
from typing import Any

from var_jax.storage import Path
from var_jax.workflows import workdir as files

_CHECKOUT = pathlib.Path(__file__).parents[2]


def _commit_at(folder: pathlib.Path) -> str | None:
    """It ends in -dirty if a tracked file has changed."""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    return None


def _own_commit() -> str | None:
    """That of a checkout or, as pip recorded it, of an install from git. A wheel has only its version."""
    if (_CHECKOUT / ".git").exists():
        return _commit_at(_CHECKOUT)
    origins = (each.read_text("direct_url.json") for each in importlib.metadata.distributions(name="var-jax"))
    return json.loads(next(filter(None, origins), "{}")).get("vcs_info", {}).get("commit_id")


@functools.cache
def current() -> dict[str, Any]:
    installed = (each.metadata for each in importlib.metadata.distributions())
    packages = {about["Name"]: about["Version"] for about in installed if "Name" in about}
    commits = {"commit": _own_commit(), "working_directory_commit": _commit_at(pathlib.Path.cwd())}
    return commits | {"python": platform.python_version(), "packages": dict(sorted(packages.items()))}


def read(workdir: Path) -> list[dict[str, Any]]:
    return files.read_json(workdir / files.PROVENANCE)["launches"] if (workdir / files.PROVENANCE).exists() else []


def record(workdir: Path) -> None:
    if current() not in (launches := read(workdir)):
        files.write_json(workdir / files.PROVENANCE, {"launches": [*launches, current()]})
