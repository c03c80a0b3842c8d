"""`prepare --config`: the recipe's steps in order. A step whose inputs have not changed is not done again.

sources/NAME/    each source, checked
grounded/NAME/   the same, with boxes from the grounding model
rl/              the RL set, with its validation split
cold_start/      the cold-start set
replies/         what the models said, and in verdicts/ what the judge said
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from absl import logging

from var_jax import storage
from var_jax.data.prompts import Processor
from var_jax.data.readers.source import Reader, ReadSettings
from var_jax.data.splitting import TRAIN, Splitter
from var_jax.errors import UserError, located, require
from var_jax.journal import key_of
from var_jax.qwen.checkpoint import Contents
from var_jax.rewards.grading import HOW_TO_JUDGE, require_an_option
from var_jax.storage import Path
from var_jax.workflows import models, prepared, sources
from var_jax.workflows.evaluation import tasks
from var_jax.workflows.judging import open_judge
from var_jax.workflows.lock import locked
from var_jax.workflows.prepare import write_source
from var_jax.workflows.prepared import Summary
from var_jax.workflows.recipe.grounding import grounded
from var_jax.workflows.recipe.harvest import Harvest
from var_jax.workflows.recipe.pool import Pool, placed, rl_set
from var_jax.workflows.recipe.replies import Replies
from var_jax.workflows.recipe.settings import SourceSettings
from var_jax.workflows.settings import RunSettings


class Step(NamedTuple):
    folder: Path
    summary: Summary | None  # None for a source that the user has not supplied.
    note: str = ""


def _supplied(settings: RunSettings, images: str) -> dict[str, SourceSettings]:
    """`images` is for the sources that come without theirs or, if none says so, for all."""
    given = {name: source for name, source in sorted(settings.recipe.sources.items()) if source.source}
    require(given, "this config's recipe has no source; give --source, or a config such as table3")
    lacking = [name for name, source in given.items() if source.if_no_images] or list(given)
    given |= {name: dataclasses.replace(given[name], images=given[name].images or images) for name in lacking}
    for source in given.values():
        require(source.images or not source.if_no_images, f"give --images: {source.if_no_images}")
    return given


def _done_once(folder: Path, key: str, write: Callable[[], Summary], *, may_replace: bool = True) -> Step:
    if prepared.is_prepared(folder):
        if (summary := prepared.read_summary(folder)).get("key") == key:
            return Step(folder, summary, "unchanged")
        fix = "choose another --config.recipe.folder, or replace it with --overwrite"
        require(may_replace, f"{folder} was made from other data or settings, and a run may need it; {fix}")
    return Step(folder, write())


def follow(settings: RunSettings, images: str = "", *, overwrite: bool = False) -> Iterator[Step]:
    """Each step as it ends. All that must be downloaded is fetched before a model has to run."""
    recipe, given, folder = settings.recipe, _supplied(settings, images), storage.absolute(settings.recipe.folder)
    require(not storage.is_remote(folder), "a recipe works in a local folder; copy its results to the bucket after")
    yield from (
        Step(folder / "sources" / name, None, s.if_no_source) for name, s in recipe.sources.items() if not s.source
    )
    for source in given.values():
        with located(source.if_no_images and f"--images must name {source.if_no_images}"):
            require(storage.absolute(source.images).is_dir(), f"there is no folder {source.images}")
    with locked(folder), contextlib.ExitStack() as stack:
        model = stack.enter_context(models.opened(settings.model)).contents
        grounder = (
            stack.enter_context(models.opened(recipe.grounding_model)).contents if recipe.grounding_model else model
        )
        if settings.evaluation.data and not sources.identity(settings.evaluation.data).startswith(str(folder)):
            sources.require_exists(settings.evaluation.data)
        tasks.fetch(settings.evaluation)
        try:
            tasks.fetch(settings.swept_evaluation)
        except UserError as error:  # Neither the recipe nor `train` needs them.
            logging.warning("A sweep will need a benchmark that is not at hand. %s", error)
        steps, read = _Steps(settings, folder, model, overwrite), {}
        for name, source in given.items():
            yield (step := steps.read(name, source))
            read[name] = step.folder
        for name in (name for name, source in given.items() if source.ground):
            yield (step := steps.ground(read[name], grounder))
            read[name] = step.folder
        yield from steps.sets({name: sources.open_prepared(place) for name, place in read.items()})


@dataclasses.dataclass(frozen=True)
class _Steps:
    settings: RunSettings
    folder: Path
    model: Contents
    overwrite: bool

    def _processor(self, model: Contents) -> Processor:
        return Processor(model.tokenizer, model.config.vision, self.settings.limits)

    def _replies(self, model: Contents, purpose: str, **decoding: Any) -> Replies:
        return Replies(model, self.settings, self.folder / "replies" / purpose, **decoding)

    def read(self, name: str, source: SourceSettings) -> Step:
        out, ruler = self.folder / "sources" / name, self._processor(self.model).ruler
        reading = {field.name: getattr(source, field.name) for field in dataclasses.fields(ReadSettings)}
        reader = Reader(ReadSettings(**reading), ruler, require_an_option)
        key = key_of(reader.fingerprint(), reading | {"source": "", "images": ""}, vars(ruler.limits))
        return _done_once(out, key, lambda: write_source(reader, out, Splitter(0), overwrite=True, key=key))

    def ground(self, source: Path, grounder: Contents) -> Step:
        out, (records, digest) = self.folder / "grounded" / source.name, sources.open_prepared(source)
        replies = self._replies(grounder, "grounding", temperature=0.0, samples=1)
        ruler = self._processor(grounder).ruler
        key, name = key_of(digest, replies.key), self.settings.recipe.grounding_model or self.settings.model
        labelled = (placed(TRAIN, record, ruler) for record in grounded(records, replies, ruler, name))
        return _done_once(out, key, lambda: prepared.write(labelled, out, overwrite=True, facts=lambda: {"key": key}))

    def sets(self, opened: dict[str, sources.Source]) -> Iterator[Step]:
        settings, recipe = self.settings, self.settings.recipe
        records = {name: source.records for name, source in opened.items()}
        pool = functools.cache(lambda: Pool(records, recipe, settings.seed))  # Reads every record, so only if needed.
        shared = (
            {n: s.digest for n, s in opened.items()},
            settings.seed,
            recipe.validation,
            recipe.split_by,
            recipe.exact_only,
        )
        mix = {name: (source.min_boxes, source.count, source.weight) for name, source in recipe.sources.items()}
        key = key_of(shared, mix, recipe.rl_records)
        yield _done_once(self.folder / "rl", key, lambda: self._rl(pool(), key), may_replace=self.overwrite)

        if drawn_on := [name for name in opened if recipe.sources[name].cold_start]:
            harvest = recipe.cold_start
            replies = self._replies(self.model, "sampling", temperature=harvest.temperature, samples=harvest.samples)
            key = key_of(shared, drawn_on, vars(harvest), replies.key, settings.search.max_depth, settings.judge.model)
            write = functools.partial(self._cold_start, pool, replies, key)
            yield _done_once(self.folder / "cold_start", key, write, may_replace=self.overwrite)

    def _rl(self, pool: Pool, key: str) -> Summary:
        (entries, counts), ruler = rl_set(pool, self.settings.recipe), self._processor(self.model).ruler
        facts = {"key": key, "mix": counts, "wanted": self.settings.recipe.rl_records}
        records = (placed(entry.split or TRAIN, pool.record(entry), ruler) for entry in entries)
        return prepared.write(records, self.folder / "rl", overwrite=True, facts=lambda: facts)

    def _cold_start(self, pooled: Callable[[], Pool], replies: Replies, key: str) -> Summary:
        recipe, pool = self.settings.recipe, pooled()
        entries = [entry for entry in pool.entries if entry.split == TRAIN and recipe.sources[entry.source].cold_start]
        entries = [entry for entry in entries if entry.is_exact or not recipe.exact_only]
        entries = pool.some(entries, recipe.cold_start.records or len(entries))
        free, is_sampled = sum(not entry.is_exact for entry in entries), bool(recipe.cold_start.samples)
        require(
            not (free and is_sampled) or self.settings.judge.url,
            f"{free:,} of the cold start's {len(entries):,} answers are free text, which exact matching cannot grade; "
            f"{HOW_TO_JUDGE}, or leave them out with --config.recipe.exact_only, as table3_judge_free does. "
            "All else is downloaded and read",
        )
        judge = open_judge(self.settings.judge, self.folder) if is_sampled else None
        harvest = Harvest(pool, self._processor(self.model), self.settings, replies, judge)
        out = self.folder / "cold_start"
        return prepared.write(
            harvest.records(entries), out, overwrite=True, facts=lambda: harvest.facts() | {"key": key}
        )
