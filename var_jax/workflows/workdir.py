"""The files of a run.

config.json            the resolved settings
inputs.json            digests of the model, data and functions that each stage was given
provenance.json        the commits and package versions that ran in it
metrics.jsonl          a line a step; the same curves are under tensorboard/
checkpoints/STAGE/N/   the training state after step N
models/STAGE/          each finished stage's policy
predictions/ROW.jsonl  each evaluated reply, with its tree; a benchmark's are in ROW/NAME.jsonl
replies/, verdicts/    what models and the judge have said, so that none is asked twice
tables/                the benchmarks' scores as Markdown, LaTeX and CSV
thumbnails/            small copies of the images that the report shows
results.json           the scores
report.html            scores, curves and examples

A sweep keeps a workdir like this for each job in stages/STAGE/KEY/, and says in runs/NAME/run.json which are a run's.
"""

import json
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

from var_jax import storage
from var_jax.errors import located, require
from var_jax.qwen import checkpoint
from var_jax.storage import Path

FORMAT_VERSION = 1
MODELS = {"pretrain": "base", "cold_start": "cold_start", "grpo": "grpo"}  # What each stage's model is called.
CONFIG, INPUTS, RESULTS = "config.json", "inputs.json", "results.json"
PROVENANCE, REPORT = "provenance.json", "report.html"
RUN, RUNS = "run.json", "runs/index.json"  # The index lists those of the latest config.


def write_json(file: Path | pathlib.Path, content: Mapping[str, Any]) -> None:
    with storage.atomically(Path(file)) as draft:
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_json(file: Path | pathlib.Path) -> dict[str, Any]:
    with located(str(file.parent)):
        content = checkpoint.read_json(file)
    version = content.pop("format_version", None)
    require(version is not None, f"{file} was not written by var-jax; choose another workdir")
    require(version <= FORMAT_VERSION, f"{file} has format version {version}; upgrade var-jax to open it")
    return content


def model_folder(workdir: Path, stage: str) -> Path:
    return workdir / "models" / MODELS.get(stage, stage)


def checkpoint_folder(workdir: Path, stage: str) -> Path:
    return workdir / "checkpoints" / stage


def predictions_file(workdir: Path, row: str, benchmark: str = "") -> Path:
    return workdir / "predictions" / (f"{row}/{benchmark}.jsonl" if benchmark else f"{row}.jsonl")


def read_predictions(workdir: str | os.PathLike[str], row: str, benchmark: str = "") -> Iterator[dict[str, Any]]:
    with predictions_file(Path(workdir), row, benchmark).open() as lines:
        yield from map(json.loads, lines)


def thumbnails_file(workdir: Path, benchmark: str) -> Path:
    return workdir / "thumbnails" / f"{benchmark or 'data'}.json"


def run_file(workdir: Path, run: str) -> Path:
    return workdir / "runs" / run / RUN


def relative(place: str | os.PathLike[str], workdir: Path) -> str:
    """What lies in a workdir is named from there, so that the workdir can move."""
    return os.fspath(place).replace(f"{workdir}/", "./", 1) if Path(place).is_relative_to(workdir) else os.fspath(place)


def resolved(name: str, workdir: Path) -> str:
    return str(workdir / name.removeprefix("./")) if name.startswith("./") else name


def is_finished(workdir: Path, stage: str) -> bool:
    last = workdir / RESULTS if stage == "evaluation" else model_folder(workdir, stage) / storage.LAST_FILE
    return last.exists()
