"""Performs jobs on Slurm. All are queued at once, each behind the one that it needs, so they outlive this process."""

import pathlib
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence

import submitit

from var_jax import runtime, storage
from var_jax.errors import UserError, require
from var_jax.workflows.sweep.jobs import Job
from var_jax.workflows.sweep.launch import announce, attempt, failure_of, is_ready, record_failure
from var_jax.workflows.sweep.settings import SlurmSettings

POLL_SECONDS = 10
MAX_REQUEUES = 20


class _Work(submitit.helpers.Checkpointable):
    """Being checkpointable, it is queued again when it is preempted or runs out of time."""

    def __call__(self, job: Job) -> None:
        runtime.configure()
        if not attempt(job):
            sys.exit(1)  # Slurm then cancels the jobs behind it.


def require_usable(stages: storage.Path) -> None:
    require(shutil.which("sbatch"), "--slurm needs sbatch; run this on the cluster's login node")
    require(not storage.is_remote(stages), "on Slurm the stages must be on a file system that all nodes share")


def _folder(job: Job) -> pathlib.Path:
    return pathlib.Path(job.folder, "slurm")


def _queued() -> set[str] | None:
    """None if Slurm does not answer. It is asked by squeue, since not every cluster keeps accounts for sacct."""
    listed = subprocess.run(["squeue", "--me", "--noheader", "--format=%i"], capture_output=True, text=True)
    return None if listed.returncode else set(listed.stdout.split())


def _submit(job: Job, after: str | None, settings: SlurmSettings) -> str:
    executor = submitit.SlurmExecutor(_folder(job), max_num_timeout=MAX_REQUEUES)
    asked = {"partition": settings.partition, "account": settings.account, "dependency": after and f"afterok:{after}"}
    asked_for = {"gpus_per_node": settings.gpus, "cpus_per_task": settings.cpus}
    executor.update_parameters(
        **{name: value for name, value in (asked | asked_for).items() if value},
        **({"mem": f"{settings.memory_gb}G"} if settings.memory_gb else {}),
        job_name=f"var-jax-{job.stage}-{job.run}",
        time=settings.minutes,
        stderr_to_stdout=True,
        additional_parameters={"kill_on_invalid_dep": "yes"},
    )
    try:
        number = executor.submit(_Work(), job).job_id
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the {job}: {' '.join(str(error).split())}; see config.sweep.slurm") from error
    (_folder(job) / "job").write_text(number)
    return number


def on_slurm(jobs: Sequence[Job], settings: SlurmSettings) -> None:
    """Waits for them. A job that an earlier launch left in the queue is waited for, and not queued again."""
    queued, numbers = _queued(), dict[Job | None, str]()
    if queued is None:
        raise UserError("Slurm does not answer; try `squeue`")
    for job in jobs:
        earlier = (_folder(job) / "job").read_text() if (_folder(job) / "job").exists() else ""
        after = None if is_ready(job) else numbers[job.after]
        numbers[job] = earlier if earlier in queued else _submit(job, after, settings)
        announce(f"Slurm job {numbers[job]}: {job}")
    announce("The jobs go on if this command is stopped. Run it again to wait for them and write the table.")
    while (queued := _queued()) is None or queued & set(numbers.values()):
        time.sleep(POLL_SECONDS)
    for job in jobs:
        if is_ready(job) and not job.has_result and not failure_of(job):
            record_failure(job, f"Slurm job {numbers[job]} ended before it was done; see {_folder(job)}")
