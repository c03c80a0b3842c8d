"""The cold-start set: the base model's right replies, with its failures beside them, and other traces for the rest."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from var_jax.data.conventions import PIXELS, to_pixels
from var_jax.data.images import Frame
from var_jax.data.prompts import Processor, with_options
from var_jax.data.record import LETTERS, Query, Record, without_images
from var_jax.data.splitting import TRAIN
from var_jax.data.traces import boxes_in, from_reply, move_boxes
from var_jax.errors import UserError, require
from var_jax.journal import key_of
from var_jax.rewards.answers import chosen_option, normalise
from var_jax.rewards.grading import Attempt, grades
from var_jax.rewards.judge import Judge
from var_jax.training.cold_start import demonstration, tokens_of
from var_jax.trajectory.text import block, read_trace, well_formed
from var_jax.workflows.prepared import Placed
from var_jax.workflows.recipe.pool import Entry, Pool, placed
from var_jax.workflows.recipe.replies import Replies
from var_jax.workflows.settings import RunSettings

ROUND = 2048  # Records that are sampled and graded together. A model that yields nothing is given up after the first.
SHOWN_ANSWERS = 10
_REMEDIES = {
    "cut off": "raise --config.search.max_tokens",
    "too long": "raise --config.search.max_tokens or max_depth",
    "malformed": "use a model that follows instructions, or reword --config.recipe.cold_start.instruction",
    "bad boxes": "use a model that can ground",
    "wrong": "check the gold answers, or use a stronger model",
}


def _answer_of(record: Record) -> str:
    chosen = chosen_option(record.answer, record.query.options)
    return str(normalise(record.answer))[:40] if chosen is None else LETTERS[chosen]


class Harvest:
    def __init__(self, pool: Pool, processor: Processor, settings: RunSettings, replies: Replies, judge: Judge | None):
        self._pool, self._ruler, self._tokenizer = pool, processor.ruler, processor.tokenizer.with_tags()
        self._settings = settings.recipe.cold_start
        self._search = settings.search
        self._replies = replies
        self._judge = judge
        self._outcomes, self._example = collections.Counter[str](), ""
        self._yields: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self._too_long = 0

    def records(self, entries: Sequence[Entry]) -> Iterator[Placed]:
        for start in range(0, len(entries), ROUND):
            some = entries[start : start + ROUND]
            for entry, (right, wrong) in zip(some, self._sampled(some), strict=True):
                split, record, frames = placed(TRAIN, self._pool.record(entry), self._ruler)
                origin, trace = self._best(record, right, frames)
                self._yields[_answer_of(record)][origin] += 1
                if origin != "none":
                    extras, wrong = {**record.extras, "trace_from": origin}, wrong[: self._settings.failures]
                    kept = (*record.wrong_traces, *wrong)
                    yield split, dataclasses.replace(record, trace=trace, wrong_traces=kept, extras=extras), frames
        require(
            any(set(each) - {"none"} for each in self._yields.values()),
            f"the cold start has no record: of {len(entries)}, {self._too_long} have a trace beyond "
            "search.max_tokens or max_depth, and the others have none that recipe.cold_start allows",
        )

    def facts(self) -> dict[str, Any]:
        """The yield for the commonest answers, and how well the model did beside always giving the commonest."""
        by_size = sorted(self._yields, key=lambda answer: -self._yields[answer].total())
        shown = {answer: self._yields[answer] for answer in by_size[:SHOWN_ANSWERS]}
        others = sum((self._yields[answer] for answer in by_size[SHOWN_ANSWERS:]), collections.Counter[str]())
        majority = shown[by_size[0]].total() / sum(each.total() for each in self._yields.values())
        yields = shown | ({"(others)": others} if others else {})
        return {"yields": yields, "majority": majority, "replies": self._outcomes, "too_long": self._too_long}

    def _best(self, record: Record, right: Sequence[str], frames: Sequence[Frame]) -> tuple[str, str | None]:
        if right:
            return "sampled", right[0]
        if self._settings.given_traces and record.trace:
            if self._fits(record, frames):
                return "given", record.trace
            self._too_long += 1
        bare = dataclasses.replace(record, trace=None)
        is_usable = self._settings.gold_boxes and record.boxes is not None and self._fits(bare, frames)
        return "gold boxes" if is_usable else "none", None

    def _fits(self, record: Record, frames: Sequence[Frame]) -> bool:
        """A trace that the search could never finish would teach replies that it has to cut."""
        vertices = demonstration(record)[1:]
        tokens = sum(len(tokens_of(vertex, frames, self._tokenizer)) for vertex in vertices)
        return tokens <= self._search.max_tokens and vertices[-1].depth <= self._search.max_depth + 1

    def _request(self, entry: Entry) -> Query:
        query = self._pool.record(entry).query
        question = with_options(query.question, query.options) + self._settings.instruction
        return dataclasses.replace(query, question=question, options=())

    def _sampled(self, entries: Sequence[Entry]) -> list[tuple[list[str], list[str]]]:
        """Each record's right and wrong traces."""
        traces: list[tuple[list[str], list[str]]] = [([], []) for _ in entries]
        if not self._settings.samples:
            return traces
        digests = [key_of(entry.digest, self._settings.instruction) for entry in entries]
        requests = {digest: functools.partial(self._request, e) for digest, e in zip(digests, entries, strict=True)}
        said, usable = self._replies.to(requests, "sampling"), []
        for index, (entry, digest) in enumerate(zip(entries, digests, strict=True)):
            _, record, frames = placed(TRAIN, self._pool.record(entry), self._ruler)
            converted = filter(None, (self._converted(text, record, frames) for text in said[digest]))
            usable += [(index, without_images(record), trace) for trace in converted]
        attempts = [Attempt(record, block(trace, "answer") or "") for _, record, trace in usable]
        verdicts = list(grades(attempts, self._judge))
        for (index, _, trace), verdict in zip(usable, verdicts, strict=True):
            self._outcomes[{True: "right", False: "wrong", None: "unjudged"}[verdict]] += 1
            if verdict is not None:
                traces[index][not verdict].append(trace)
        if self._judge:
            self._judge.require_enough(verdicts.count(None), len(verdicts))
        if not self._outcomes["right"] and not self._settings.gold_boxes:
            raise UserError(self._why_nothing())
        return traces

    def _converted(self, text: str | None, record: Record, frames: Sequence[Frame]) -> str | None:
        """The reply as a trace. If it cannot be one, the reason is counted."""
        self._example, outcome = self._example or text or "", "cut off" if text is None else "malformed"
        if text and well_formed(text):
            try:
                read_trace(trace := from_reply(text))
                outcome = "bad boxes"
                trace = move_boxes(trace, functools.partial(to_pixels, convention=PIXELS, frames=frames))
                require(boxes_in(block(trace, "visual_perception") or "") or not record.boxes, "it has none")
                outcome = "too long"
                if self._fits(dataclasses.replace(record, trace=trace), frames):
                    return trace
            except UserError:
                pass
        self._outcomes[outcome] += 1
        return None

    def _why_nothing(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self._outcomes.most_common())
        remedy = _REMEDIES.get(self._outcomes.most_common(1)[0][0], "check the judge")
        example = f" One reads {self._example[:200]!r}." * bool(self._example)
        return (
            f"the cold start yields nothing: no reply of the model was well-formed and right ({counts}).{example} "
            f"To mend that, {remedy}. To do without its replies, set --config.recipe.cold_start.samples=0 for "
            "the given traces, or --config.recipe.cold_start.gold_boxes for perceptions built from the gold boxes"
        )
