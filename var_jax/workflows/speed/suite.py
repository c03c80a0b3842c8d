"""Runs workloads one after another, each in a new process, and gathers their figures."""

import concurrent.futures
import dataclasses
import importlib.metadata
import json
import math
import multiprocessing
import os
import platform
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from var_jax import runtime, storage
from var_jax.errors import UserError, require
from var_jax.qwen.config import to_json
from var_jax.qwen.policy import compute_dtype
from var_jax.workflows.settings import read_settings
from var_jax.workflows.speed import jobs
from var_jax.workflows.speed.jobs import Figures
from var_jax.workflows.speed.workloads import MODELS, SUITES, Workload
from var_jax.workflows.workdir import write_json


class Request(NamedTuple):
    workloads: Sequence[str]
    size: str | None
    changes: str  # To every workload, as JSON.
    minutes: float
    peer: str
    profile: str


def _hardware() -> Figures:
    device = jax.devices()[0]
    return {
        "platform": device.platform,
        "device": device.device_kind,
        "dtype": compute_dtype().name,
        "host": f"{platform.machine()}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in ("jax", "flax")},
    }


def _start_process(cache: str) -> None:
    jax.config.update("jax_compilation_cache_dir", cache)
    runtime.configure()


def _in_a_process(
    cache: str, function: Callable[..., Figures], *arguments: Any, seconds: float | None = None
) -> Figures:
    """This process never takes the device, so each of the others has all of it."""
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn, _start_process, (cache,)) as pool:
        try:
            return pool.submit(function, *arguments).result(seconds)
        finally:
            for child in multiprocessing.active_children():
                child.kill()


def _peer(command: str, workload: Workload, *, seconds: float) -> Figures:
    described = dataclasses.asdict(workload) | {"config": to_json(MODELS[workload.model], {})}
    ran = subprocess.run(
        [*shlex.split(command), json.dumps(described)], capture_output=True, text=True, timeout=seconds
    )
    require(ran.returncode == 0, f"the peer failed: {ran.stderr[-1000:]}")
    return json.loads(ran.stdout.splitlines()[-1])


def _attempt(deadline: float, measure: Callable[..., Figures], *arguments: Any) -> Figures:
    """One workload that fails, as for lack of memory, must not cost the figures of the others."""
    try:
        if (seconds := deadline - time.monotonic()) > 0:
            return measure(*arguments, seconds=seconds)
    except (TimeoutError, subprocess.TimeoutExpired):
        pass
    except Exception as error:
        return {"failed": f"{type(error).__name__}: {error}"}
    return {"out_of_time": True}


def _headlines(hardware: Figures, is_reference: bool, found: dict[str, Figures]) -> dict[str, float]:
    """Only those that were measured."""
    lora, full = found.get("lora_step", {}), found.get("full_step", {})
    figures = {}
    if is_reference:
        figures = {"step_7b_s": lora.get("seconds"), "step_3b_s": full.get("seconds")}
        figures["decode_7b_ms"] = lora.get("decode_ms")
    if "seconds" in lora and "seconds" in lora.get("peer", {}):
        figures[f"{hardware['platform']}_speedup_over_trl"] = lora["peer"]["seconds"] / lora["seconds"]
    if "seconds" in lora and "seconds" in found.get("var_step", {}):
        whole, plain = (each["seconds"] / each["reply_tokens"] for each in (found["var_step"], lora))
        figures["var_over_plain_step"] = whole / plain
    return {name: value for name, value in figures.items() if value is not None}


def faulty(figures: Figures) -> list[str]:
    """The workloads that raised an error, or whose fast routes disagree with the plain ones."""
    found = figures["workloads"].items()
    return [name for name, one in found if "failed" in one | one.get("peer", {}) or one.get("agree") is False]


def _chosen(request: Request, suite: dict[str, Workload]) -> dict[str, Workload]:
    for name in request.workloads:
        require(name in suite, f"there is no workload '{name}'; there are {', '.join(suite)}")
    try:
        changes = dict(json.loads(request.changes or "{}"))
    except (TypeError, ValueError):
        raise UserError("""--changes must be a JSON object, such as '{"prompts": 8}'""") from None
    return {name: read_settings(suite[name], changes, "--changes") for name in request.workloads or suite}


def run(request: Request, out: str) -> Iterator[tuple[str, Figures]]:
    """After each workload, its name and all figures so far. They share a compilation cache that starts empty."""
    require(0 < request.minutes < math.inf, "--minutes must be positive")
    file, deadline = storage.absolute(out), time.monotonic() + 60 * request.minutes
    require(file.parent.is_dir() and not file.is_dir(), f"--out must be a file in a folder that exists, not {file}")
    with tempfile.TemporaryDirectory() as cache:
        hardware, found = _in_a_process(cache, _hardware), {}
        size = request.size or ("small" if hardware["platform"] == "cpu" else "real")
        suite = {name: dataclasses.replace(each, dtype=hardware["dtype"]) for name, each in SUITES[size].items()}
        for name, workload in _chosen(request, suite).items():
            profile = request.profile and str(storage.absolute(request.profile) / name)
            figures = _attempt(deadline, _in_a_process, cache, jobs.run, workload, time.time(), profile)
            if request.peer and workload.has_peer:
                figures["peer"] = _attempt(deadline, _peer, request.peer, workload)
            found[name] = figures | {"workload": dataclasses.asdict(workload)}
            whole: Figures = _headlines(hardware, size == "real" and not request.changes, found)
            whole |= {"hardware": hardware, "workloads": found}
            write_json(file, whole)
            yield name, whole
