"""Finds, opens and saves models.

A model is a whole Hugging Face folder, or else only the weights that trained, with a stamp that names the model they
were trained from. A LoRA stage and a checkpoint are of the second kind.
"""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from var_jax import functions, hosts, storage
from var_jax.errors import located, require
from var_jax.qwen import checkpoint, tensors
from var_jax.qwen.checkpoint import Contents
from var_jax.qwen.policy import Policy
from var_jax.search.settings import SearchSettings
from var_jax.storage import Path
from var_jax.training import checkpoints
from var_jax.training.logbook import read_metrics
from var_jax.training.loop import VALIDATION_ACCURACY
from var_jax.workflows import workdir as files

STAMP = "var_jax.json"
TRAINED = "trained.safetensors"  # Not a name that transformers would mistake for a whole model.
_PART_OF_A_RUN = re.compile(r"(?P<workdir>.+?):(?!//)(?P<which>\w+(:\d+)?)")


class Location(NamedTuple):
    name: str  # Finds the same model again, from anywhere.
    folder: Path
    step: int | None = None


class Model(NamedTuple):
    location: Location
    contents: Contents
    stamp: dict[str, Any]  # The settings that it was trained under; none for a model from elsewhere.


def locate(model: str, *, weights: bool = True) -> Location:
    """A hub id, a Hugging Face folder, a workdir's last finished stage, or `W:STAGE`, `W:best` or `W:[STAGE:]STEP`."""
    parts = _PART_OF_A_RUN.fullmatch(model)
    if parts and not Path(model).exists():
        return _in_run(storage.absolute(parts["workdir"]), parts["which"])
    place = storage.absolute(model)
    if (place / files.RUN).exists():  # A sweep's run.
        made = files.resolved(files.read_json(place / files.RUN)["model"], place.parent.parent)
        require(Path(made).exists() or not Path(made).is_absolute(), f"the run {place} has not made its model yet")
        return locate(made, weights=weights)
    require(not (place / files.RUNS).exists(), f"{place} holds a sweep; name one of its runs, in {place / 'runs'}")
    if (place / files.INPUTS).exists() or any(files.is_finished(place, stage) for stage in files.MODELS):
        return _in_run(place, "")
    if storage.is_remote(place) or place.is_dir():
        require(place.is_dir(), f"there is no model at {place}")
        return Location(str(place), place)
    return Location(model, Path(checkpoint.find(model, weights=weights)))


def _in_run(workdir: Path, which: str) -> Location:
    finished = [name for stage, name in files.MODELS.items() if files.is_finished(workdir, stage)]
    if finished and which in ("", *finished):
        folder = files.model_folder(workdir, which or finished[-1])
        return Location(str(folder), folder)
    folders = {stage: files.checkpoint_folder(workdir, stage) for stage in ("cold_start", "grpo")}
    saved = {
        f"{stage}:{step}": Location(f"{workdir}:{stage}:{step}", folder, step)
        for stage, folder in folders.items()
        for step in checkpoints.saved_steps(folder)
    }
    lines = {f"{line['stage']}:{line['step']}": line for line in read_metrics(workdir)} if which == "best" else {}
    scores = {name: lines[name][VALIDATION_ACCURACY] for name in saved if VALIDATION_ACCURACY in lines.get(name, ())}
    require(scores or which != "best", f"{workdir} has no best model; train with --config.validation.data")
    found = sorted(scores, key=scores.__getitem__) or [name for name in saved if which in (name, name.split(":")[1])]
    wanted = f"model '{which}'" if which else "finished stage"
    require(found, f"{workdir} has no {wanted}; it has {', '.join([*finished, *saved]) or 'none'}")
    return saved[found[-1]]


def read_stamp(folder: Path) -> dict[str, Any]:
    stamp = files.read_json(folder / STAMP) if (folder / STAMP).exists() else {}
    if "validators" in stamp.get("search", {}):  # Opening a model must never run code that it names.
        stamp["search"]["validators"] = [v for v in stamp["search"]["validators"] if not functions.is_reference(v)]
    return stamp


@contextlib.contextmanager
def opened(model: str) -> Iterator[Model]:
    """A model, checked. Its weights can be read until this ends."""
    location = locate(model)
    stamp, stored = read_stamp(location.folder), None
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(storage.fetched(location.folder))
        if origin := stamp.get("trained_from"):
            name = origin.get("model") or str(files.model_folder(location.folder.parent.parent, origin["stage"]))
            with located(f"{location.folder / STAMP} names the model that it was trained from"):
                base = stack.enter_context(opened(name)).contents.tensors
                require(tensors.fingerprint(base) == origin["fingerprint"], f"{name} has changed since")
            if location.step is None:
                trained = tensors.in_file(folder / TRAINED)
            else:
                trained = checkpoints.trained_tensors(location.folder, location.step)
            stored = tensors.inherited(base, checkpoint.read_config(folder)[0]) | trained
        yield Model(location, checkpoint.inspect(folder, stored), stamp)


def origin(model: Model, workdir: Path) -> dict[str, str]:
    """How a stamp names the model that was trained from. A stage of the same run goes by name, so a run can move."""
    folder = model.location.folder
    where = {"stage": folder.name} if folder.parent == workdir / "models" else {"model": model.location.name}
    return where | {"fingerprint": tensors.fingerprint(model.contents.tensors)}


def stamp_of(policy: Policy, search: SearchSettings) -> dict[str, Any]:
    settings = {"search": dataclasses.asdict(search), "limits": dataclasses.asdict(policy.limits)}
    return settings | {"dtype": policy.dtype.name}


def save(contents: Contents, stamp: dict[str, Any], folder: Path, trained: list[str] | None = None) -> None:
    """All the weights or, if `stamp` says what the model was trained from, only the `trained` ones.

    Every host calls this, because a weight may have to be gathered from them all.
    """
    kept = contents.tensors if trained is None else {name: contents.tensors[name] for name in trained}
    if hosts.is_first():
        with storage.atomically(folder) as draft:
            checkpoint.describe(contents, draft)
            files.write_json(draft / STAMP, stamp)
            if trained is None:
                tensors.write_folder(kept, draft)
            elif trained:
                tensors.write_file(kept, draft / TRAINED)
    else:
        for tensor in kept.values():
            tensor.read()
    hosts.gather(None)  # No host goes on before the folder is there.
