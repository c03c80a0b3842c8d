"""Keeps small copies of the images that a report will show, so that it needs no data set."""

import concurrent.futures
from collections.abc import Sequence

from var_jax.data.readers.source import MAX_THREADS
from var_jax.evaluation.tally import Line
from var_jax.journal import key_of
from var_jax.reporting import examples
from var_jax.storage import Path
from var_jax.workflows import workdir as files
from var_jax.workflows.evaluation.tasks import Task


def keep(task: Task, lines: Sequence[Line], benchmarks: int, file: Path) -> None:
    """By the item's place. The rows share the file, and each adds what its own sample lacks."""
    sources = {str(at): key_of(digest, task.items[at].name) for at, digest in enumerate(task.digests)}
    held = files.read_json(file) if file.exists() else {}
    kept = {at: each for at, each in held.items() if each["of"] == sources.get(at)}
    missing = [at for at in examples.sample(lines, benchmarks) if str(at) not in kept]
    with concurrent.futures.ThreadPoolExecutor(MAX_THREADS) as pool:
        made = pool.map(lambda at: list(map(examples.thumbnail, task.images_of(at))), missing)
        kept |= {str(at): {"of": sources[str(at)], "images": images} for at, images in zip(missing, made, strict=True)}
    if kept != held:
        files.write_json(file, kept)
