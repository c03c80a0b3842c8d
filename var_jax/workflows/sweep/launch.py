"""Performs jobs on this host: in this process, or side by side in processes of their own.

Jobs come in an order in which each follows the one that it needs. A failure is written down, and the rest go on.
"""

import gc
import multiprocessing
import multiprocessing.connection
import os
import pathlib
import sys
import traceback
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from var_jax import hosts, runtime, storage
from var_jax.errors import Stopped, UserError, require
from var_jax.training.loop import deferring_sigterm
from var_jax.workflows.sweep.jobs import Job

FAILURE, LOG = "failure.txt", "log.txt"
POLL_SECONDS = 1.0


def announce(news: str) -> None:
    if hosts.is_first():
        print(news, file=sys.stderr, flush=True)


def is_ready(job: Job) -> bool:
    return job.after is None or job.after.has_result


def record_failure(job: Job, cause: str) -> None:
    """The first line is the cause."""
    job.folder.mkdir(parents=True, exist_ok=True)
    (job.folder / FAILURE).write_text(cause)


def failure_of(job: Job) -> str:
    """Empty if another sweep has done the job since."""
    file = job.folder / FAILURE
    return file.read_text().partition("\n")[0] if file.exists() and job.is_due else ""


def attempt(job: Job) -> bool:
    try:
        job.perform()
    except Stopped:
        raise
    except Exception as error:
        if jax.process_count() > 1:  # The other hosts may be waiting for this one.
            raise
        cause = str(error) if isinstance(error, UserError | OSError) else f"{type(error).__name__}: {error}"
        record_failure(job, f"{cause}\n\n{traceback.format_exc()}")
        return False
    return True


def in_place(jobs: Sequence[Job]) -> None:
    for number, job in enumerate(jobs, start=1):
        if hosts.on_first(is_ready, job):
            announce(f"[{number}/{len(jobs)}] {job}")
            if not attempt(job):
                announce(f"The {job} failed: {failure_of(job)}")
            gc.collect()  # A failure's traceback held its arrays.


class Share(NamedTuple):
    cores: list[int]
    gpus: list[str]


def shares(ways: int) -> list[Share]:
    """This host's cores and GPUs, dealt out."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    gpus = runtime.nvidia_cards()
    require(len(gpus) % ways == 0, f"--parallel={ways} does not divide this host's {len(gpus)} GPUs")
    require(not cores or ways <= len(cores), f"--parallel={ways} is more than this host's {len(cores)} cores")
    return [Share(*(np.array_split(each, ways)[index].tolist() for each in (cores, gpus))) for index in range(ways)]


def _work(job: Job, share: Share, log: pathlib.Path) -> None:
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if share.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
    if share.cores:
        os.sched_setaffinity(0, share.cores)
    runtime.configure()
    attempt(job)


def _start(job: Job, share: Share) -> tuple[multiprocessing.process.BaseProcess, pathlib.Path]:
    log = storage.scratch() / job.folder.name if storage.is_remote(job.folder) else pathlib.Path(job.folder, LOG)
    log.parent.mkdir(parents=True, exist_ok=True)
    process = multiprocessing.get_context("spawn").Process(target=_work, args=(job, share, log))
    process.start()
    return process, log


def side_by_side(jobs: Sequence[Job], free: list[Share]) -> None:
    """SIGTERM goes on to the jobs, which save and stop."""
    waiting, running = dict.fromkeys(jobs), dict[Job, tuple[multiprocessing.process.BaseProcess, Share]]()
    with deferring_sigterm() as told_to_stop:
        try:
            while (waiting or running) and not told_to_stop.is_set():
                unblocked = [job for job in waiting if job.after not in running and job.after not in waiting]
                for job in unblocked[: len(free)]:
                    del waiting[job]
                    if is_ready(job):
                        process, log = _start(job, share := free.pop())
                        running[job] = process, share
                        announce(f"[{len(jobs) - len(waiting)}/{len(jobs)}] {job}, logging to {log}")
                if running:
                    multiprocessing.connection.wait([process.sentinel for process, _ in running.values()], POLL_SECONDS)
                for job in [job for job, (process, _) in running.items() if not process.is_alive()]:
                    process, share = running.pop(job)
                    free.append(share)
                    if process.exitcode:
                        record_failure(job, f"its process ended with status {process.exitcode}; see its log")
                    if failure_of(job):
                        announce(f"The {job} failed: {failure_of(job)}")
        finally:
            for process, _ in running.values():
                process.terminate()
            for process, _ in running.values():
                process.join()
