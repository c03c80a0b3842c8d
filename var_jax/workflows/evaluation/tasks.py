"""What a model is asked: each benchmark, or a user's records, opened and checked."""

import concurrent.futures
import dataclasses
import difflib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from absl import logging

from var_jax import hosts, storage
from var_jax.data.conventions import Convention
from var_jax.data.prompts import Ruler
from var_jax.data.readers import files
from var_jax.data.readers.checks import Checker
from var_jax.data.readers.draft import Draft
from var_jax.data.readers.source import MAX_THREADS
from var_jax.data.record import Query, Record, Records, each
from var_jax.errors import UserError, located
from var_jax.evaluation import loading
from var_jax.evaluation.benchmark import Benchmark, Item, gaps
from var_jax.evaluation.benchmarks import BENCHMARKS, RECORDS, known_as
from var_jax.evaluation.benchmarks.records import item_of
from var_jax.journal import key_of
from var_jax.rewards.grading import require_gradable
from var_jax.storage import Path
from var_jax.training.cold_start import demonstration
from var_jax.workflows import models, sources
from var_jax.workflows.evaluation.settings import EvaluationSettings, task_name
from var_jax.workflows.settings import RunSettings

DATA = ""  # The name of the task that `evaluation.data` makes.


class Task(NamedTuple):
    benchmark: Benchmark
    source: str
    items: Sequence[Item]
    images_of: Callable[[int], tuple[Any, ...]]
    digests: Sequence[str]  # Of each item's images.
    records: Records = ()

    @property
    def digest(self) -> str:
        """Of all that is asked and graded, wherever it lies."""
        return key_of([repr(item._replace(name="", images=())) for item in self.items], self.digests)

    def query(self, index: int, *, plain: bool) -> Query:
        return self.benchmark.query(self.items[index], self.images_of(index), plain=plain)

    def prompt(self, index: int, *, plain: bool) -> Query:
        """Without its images, which may be slow to read."""
        return self.benchmark.query(self.items[index], (), plain=plain)


def of_records(source: str, records: Records, digest: str = "", title: str = RECORDS.title) -> Task:
    items = [item_of(record, record.query.name) for record in each(records)]
    benchmark = dataclasses.replace(RECORDS, title=title)
    return Task(benchmark, source, items, lambda index: records[index].query.images, [digest] * len(items), records)


def source_of(name: str, settings: EvaluationSettings) -> str:
    hub = BENCHMARKS[name].hub
    return settings.sources[name] or (hub and f"{files.HUB}{hub}")


def fetch(settings: EvaluationSettings) -> None:
    """Finds or downloads each benchmark's files and each baseline, so that a wrong name shows before any work."""
    for benchmark in settings.benchmarks:
        if name := known_as(benchmark):
            if source := source_of(name, settings):
                with located(f"{BENCHMARKS[name].title} (--config.evaluation.sources.{name})"):
                    loading.find(BENCHMARKS[name], source, with_images=not settings.images[name])
        elif "." not in benchmark and "/" not in benchmark and not storage.absolute(benchmark).exists():
            guess = difflib.get_close_matches(benchmark.lower(), BENCHMARKS, n=1) or BENCHMARKS
            raise UserError(f"there is no benchmark or file '{benchmark}'; try {', '.join(guess)}")
        else:
            sources.require_exists(benchmark)
    for baseline in settings.baselines.values():
        if not baseline.url:
            models.locate(baseline.model)


def _of_benchmark(benchmark: Benchmark, source: str, images: str, ruler: Ruler) -> Task:
    items, rows = loading.load(benchmark, source, images)
    check = Checker(ruler, storage.absolute("."), Convention())

    def digest(item: Item, place: str) -> str:
        with located(place):
            record = Record(benchmark.query(item, item.images, plain=True), "")
            return key_of([each.hex() for each in check(Draft(benchmark.title, record, Convention())).digests])

    with concurrent.futures.ThreadPoolExecutor(MAX_THREADS) as pool:
        digests = list(pool.map(digest, items, (row.place for row in rows)))
    for gap in gaps(benchmark, items) if hosts.is_first() else ():
        logging.warning("%s.", gap)
    return Task(benchmark, source, items, lambda index: items[index].images, digests)


def open_tasks(
    settings: RunSettings, ruler: Ruler, workdir: Path | None, opened: dict[str, sources.Source] | None = None
) -> dict[str, Task]:
    """`opened` has sources that need not be read again."""
    evaluation, tasks = settings.evaluation, {}
    open_source = functools.partial(sources.open_source, ruler=ruler, workdir=workdir)

    def own(source: str, title: str) -> Task:
        records, digest = (opened or {}).get(source) or open_source(source)
        for record in each(records):
            require_gradable(record, has_judge=bool(settings.judge.url))
            if evaluation.planted and source == evaluation.data:
                with located(record.query.name):
                    demonstration(record)
        return of_records(source, records, digest, title)

    if evaluation.data:
        tasks[DATA] = own(evaluation.data, RECORDS.title)
    for benchmark in evaluation.benchmarks:
        if (name := task_name(benchmark)) != known_as(benchmark):
            tasks[name] = own(benchmark, name)
        elif source := source_of(name, evaluation):
            tasks[name] = _of_benchmark(BENCHMARKS[name], source, evaluation.images[name], ruler)
        elif hosts.is_first():
            logging.warning("%s is left out: it has no public data. Give --config.evaluation.sources.%s.", name, name)
    return tasks
