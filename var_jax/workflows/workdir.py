"""The files of a run.

config.json            the resolved settings
metrics.jsonl          a line a step; the same curves are under tensorboard/
models/STAGE/          each finished stage's policy, as a Hugging Face folder
predictions/ROW.jsonl  each evaluated reply, with its tree
results.json           the scores
"""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from var_jax.errors import located, require
from var_jax.qwen import checkpoint
from var_jax.qwen.policy import Policy
from var_jax.search.settings import SearchSettings
from var_jax.training.logbook import METRICS

FORMAT_VERSION = 1
STAGES = ("base", "cold_start", "grpo")
CONFIG, RESULTS, STAMP = "config.json", "results.json", "var_jax.json"


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which takes the name `path` only once it is whole."""
    draft = path.with_name(f"{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(draft, ignore_errors=True)
    yield draft
    draft.replace(path)


def write_json(file: Path, content: Mapping[str, Any]) -> None:
    with atomically(file) as draft:
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_json(file: Path) -> dict[str, Any]:
    with located(str(file.parent)):
        content = checkpoint.read_json(file)
    version = content.pop("format_version", None)
    require(version is not None, f"{file} was not written by var-jax; choose another workdir")
    require(version <= FORMAT_VERSION, f"{file} has format version {version}; upgrade var-jax to open it")
    return content


def _differences(old: Any, new: Any, name: str) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [found for key in old if key in new for found in _differences(old[key], new[key], f"{name}.{key}")]
    return [] if old == new else [f"{name} was {old!r}, and is now {new!r}"]


def check_free(workdir: Path, run: Mapping[str, Any]) -> None:
    """Refuses a folder that holds another run, or files that this run would overwrite."""
    if (workdir / CONFIG).exists():
        changes = _differences(read_json(workdir / CONFIG), json.loads(json.dumps(run)), "config")
        require(not changes, f"{workdir} holds another run ({'; '.join(changes[:3])}); choose another workdir")
    else:
        taken = [name for name in (RESULTS, METRICS, "models", "predictions") if (workdir / name).exists()]
        require(not taken, f"{workdir} already holds {', '.join(taken)}; choose another workdir")


def claim(workdir: Path, run: Mapping[str, Any]) -> None:
    if not (workdir / CONFIG).exists():
        write_json(workdir / CONFIG, run)


def model_folder(workdir: Path, stage: str) -> Path:
    return workdir / "models" / stage


def predictions_file(workdir: Path, row: str) -> Path:
    return workdir / "predictions" / f"{row}.jsonl"


def save_model(policy: Policy, search: SearchSettings, folder: Path) -> None:
    with atomically(folder) as draft:
        checkpoint.save(policy, draft)
        write_json(draft / STAMP, {"search": dataclasses.asdict(search), "limits": dataclasses.asdict(policy.limits)})


def read_stamp(folder: Path) -> dict[str, Any]:
    """The settings that a model was trained under; none for a model from elsewhere."""
    return read_json(folder / STAMP) if (folder / STAMP).exists() else {}


def find_model(model: str) -> Path:
    """The folder of a hub id, a Hugging Face folder, a workdir's last finished stage, or `WORKDIR:STAGE`."""
    name, _, stage = (model, "", "") if Path(model).exists() or ":" not in model else model.rpartition(":")
    workdir = Path(name).expanduser()
    finished = [stage for stage in STAGES if model_folder(workdir, stage).is_dir()]
    if stage:
        require(stage in finished, f"{workdir} has no finished stage '{stage}'; it has {finished or 'none'}")
    return model_folder(workdir, stage or finished[-1]) if finished else checkpoint.find(model)
