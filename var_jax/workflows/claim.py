"""Makes sure that a workdir is this run's: nobody else is in it, and what it holds came from the same inputs."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from var_jax import hosts
from var_jax.errors import require
from var_jax.storage import Path
from var_jax.training.checkpoints import saved_steps
from var_jax.training.logbook import METRICS
from var_jax.workflows import provenance
from var_jax.workflows import workdir as files
from var_jax.workflows.lock import LOCK, locked
from var_jax.workflows.settings import RunSettings

Digests = Mapping[str, Mapping[str, str]]  # For each stage, by the name of the model, data or function.

# These say how the work is laid out and saved, not what it is. They may change between the launches of a run.
_MAY_CHANGE = re.compile(
    r"config\.(mesh|checkpoints|recipe|sweep|judge\.(?!model).+|search\.(rows|rows_per_prompt|slice_tokens)"
    r"|evaluation\.(benchmarks|sources|images|baselines|table|endpoint)"  # Replies are kept by all that they came from.
    r"|\w+\.(row_tokens|rows_per_device|remat|remat_keeps))"
)


def _as_json(settings: RunSettings) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def essence(settings: RunSettings) -> dict[str, Any]:
    """Without those that may change."""

    def kept(group: dict[str, Any], prefix: str) -> dict[str, Any]:
        named = ((key, value, f"{prefix}.{key}") for key, value in group.items())
        return {
            key: kept(value, name) if isinstance(value, dict) else value
            for key, value, name in named
            if not _MAY_CHANGE.fullmatch(name)
        }

    return kept(_as_json(settings), "config")


def _differences(old: Any, new: Any, default: Any, name: str) -> list[str]:
    """A setting that is newer than the workdir stood at its default."""
    if _MAY_CHANGE.fullmatch(name):
        return []
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{name} was {old!r}, and is now {new!r}"]
    default = default or {}
    return [
        found
        for key in {**old, **new}
        for found in _differences(old.get(key, default.get(key)), new.get(key), default.get(key), f"{name}.{key}")
    ]


def check_free(workdir: Path, command: str, settings: RunSettings) -> None:
    """Refuses a folder that holds another run, or files that this run would overwrite."""
    if (workdir / files.CONFIG).exists():
        old, new = files.read_json(workdir / files.CONFIG), {"command": command, **_as_json(settings)}
        if command == old.get("command") == "sweep":  # Its jobs each have a folder for their own settings.
            return
        if command == "evaluate":  # There a judge shapes no weights, so one may be added or changed.
            old["judge"] = new["judge"]
        changes = _differences(old, new, _as_json(RunSettings()), "config")
        require(not changes, f"{workdir} holds another run ({'; '.join(changes[:3])}); choose another workdir")
    else:
        ours: tuple[str, ...] = (files.RESULTS, files.INPUTS, METRICS, "checkpoints", "models", "predictions", "tables")
        ours += (files.REPORT, files.PROVENANCE, "thumbnails")
        ours += ("runs",) if command == "sweep" else ()
        taken = [name for name in ours if (workdir / name).exists()]
        require(not taken, f"{workdir} already holds {', '.join(taken)}; choose another workdir")


@contextlib.contextmanager
def exclusive(workdir: Path, command: str, settings: RunSettings) -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def enter() -> None:
            check_free(workdir, command, settings)  # Before the lock leaves its file in a stranger's folder.
            stack.enter_context(locked(workdir))
            check_free(workdir, command, settings)

        hosts.on_first(enter)
        is_shared = all(hosts.gather((workdir / LOCK).exists()))
        require(is_shared, f"not all hosts see {workdir}; put it on a shared file system or under gs://")
        yield


def record(workdir: Path, command: str, settings: RunSettings, digests: Digests) -> None:
    """Writes down what the run is. Once a stage has saved anything, its inputs must stay as they were."""
    before = files.read_json(workdir / files.INPUTS) if (workdir / files.INPUTS).exists() else {}
    for stage, inputs in before.items():
        if files.is_finished(workdir, stage) or saved_steps(files.checkpoint_folder(workdir, stage)):
            changed = [name for name, digest in digests[stage].items() if inputs.get(name, digest) != digest]
            fix = "put it back, or choose another workdir"
            require(not changed, f"{' and '.join(changed)} has changed since {workdir} used it for {stage}; {fix}")
    write_config(workdir, command, settings)
    files.write_json(workdir / files.INPUTS, digests)
    provenance.record(workdir)


def write_config(workdir: Path, command: str, settings: RunSettings) -> None:
    files.write_json(workdir / files.CONFIG, {"command": command, **_as_json(settings)})
