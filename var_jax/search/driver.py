"""Runs searches to their end: refill the rows, decode a slice, validate what closed, collect what finished."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from var_jax import meter
from var_jax.data.prompts import Processor, Prompt
from var_jax.data.record import Record
from var_jax.errors import require
from var_jax.qwen.policy import Policy, for_decoding
from var_jax.qwen.sight import seen
from var_jax.rewards.semantic import BRIEF_TOKENS
from var_jax.search import rows as search_rows
from var_jax.search.engine import Engine
from var_jax.search.kernel import Rules
from var_jax.search.rows import Rows
from var_jax.search.scheduler import Job, Room, Scheduler
from var_jax.search.settings import SearchSettings
from var_jax.search.transcript import Transcript
from var_jax.search.validators import Check, Tools, in_order
from var_jax.sharding import ways
from var_jax.trajectory import grammar
from var_jax.trajectory.packing import SHORTEST_ROW, bucket
from var_jax.trajectory.reply import Rejection, Reply, ancestry


class Request(NamedTuple):
    prompt: Prompt
    seed: tuple[int, ...] = (0,)  # With the sample's number, it fixes all randomness of a search.
    labels: Record | None = None  # For the labelled validators, in training.


class _Running(NamedTuple):
    job: Job
    request: Request
    transcript: Transcript


def path_room(settings: SearchSettings) -> int:
    return bucket(settings.max_tokens, BRIEF_TOKENS)


def prompt_room(prompts: Sequence[Prompt]) -> int:
    """Each length is compiled. Text alone is short and varies much, as the verifier's does, so it gets fewer."""
    steps = 4 if any(prompt.frames for prompt in prompts) else 1
    return bucket(max(len(prompt.tokens) for prompt in prompts), SHORTEST_ROW, steps=steps)


def verifier_search(settings: SearchSettings, tokens: int = BRIEF_TOKENS) -> SearchSettings:
    return SearchSettings(plain=True, max_tokens=tokens, rows=math.ceil(settings.rows / 4))


class Searcher:
    """Searches with one set of weights. All hosts make theirs together; then each searches alone."""

    def __init__(self, policy: Policy, settings: SearchSettings, engine: Callable[..., Engine] = Engine):
        require(
            settings.plain or policy.tokenizer.has_tags,
            "this model has not been cold-started, so it cannot search; decode it in plain mode",
        )
        self.policy = for_decoding(policy)
        self.processor, self.settings, self._engine = Processor.of(policy, settings.instruction), settings, engine
        self._answers: dict[int, dict[str, str]] = collections.defaultdict(dict)

    def see(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """With features in place of pixels. A search does this itself; a caller may, to keep them."""
        rows = seen(self.policy, [prompt.spans for prompt in prompts])
        return [dataclasses.replace(prompt, spans=tuple(spans)) for prompt, spans in zip(prompts, rows, strict=True)]

    def search(self, requests: Sequence[Request], samples: int = 1) -> list[list[Reply]]:
        """`samples` replies to each request."""
        replies = dict(self.stream([requests], len(requests), samples))
        return [[replies[Job(index, sample)] for sample in range(samples)] for index in range(len(requests))]

    def stream(self, batches: Iterable[Sequence[Request]], count: int, samples: int = 1) -> Iterator[tuple[Job, Reply]]:
        """Replies as they end, to `count` requests in all. A batch is read once there is room for its first."""
        return self._run(batches, count, samples, self.settings)

    def verify(self, questions: Sequence[str], tokens: int = BRIEF_TOKENS) -> list[str]:
        """Short greedy answers to text-only questions. The validator and R_sem ask the same ones, so they are kept."""
        answers = self._answers[tokens]
        if fresh := [question for question in dict.fromkeys(questions) if question not in answers]:
            requests = [Request(self.processor.text_prompt(question)) for question in fresh]
            replies = self._run([requests], len(requests), 1, verifier_search(self.settings, tokens))
            answers |= {fresh[job.prompt]: reply.answer for job, reply in replies}
        return [answers[question] for question in questions]

    def _run(
        self, batches: Iterable[Sequence[Request]], count: int, samples: int, settings: SearchSettings
    ) -> Iterator[tuple[Job, Reply]]:
        room = Room.for_search(settings, count, samples, ways(self.policy.mesh, "batch"))
        rows = search_rows.idle_rows(room.rows, settings.max_depth, path_room(settings))
        engine, scheduler = self._engine(self.policy, room, path_room(settings)), Scheduler(count, samples, room)
        upcoming = itertools.chain.from_iterable(self._readied(batch, engine) for batch in batches if batch)
        in_slot: dict[int, Request] = {}
        running: dict[int, _Running] = {}

        while scheduler.unfinished:
            with meter.phase("search"):
                to_store, started = scheduler.refill()
                in_slot |= {slot: next(upcoming) for slot in to_store}
                engine.store({slot: in_slot[slot].prompt for slot in to_store})
                for row, job in started.items():
                    running[row] = self._start(rows, row, job, in_slot[scheduler.slot_of(row)], settings)
                rows = engine.decode(rows, Rules.of(settings), scheduler)
                _validate(rows, running, settings, self._tools(engine, rows))
                ended = {row: running.pop(row) for row in list(running) if rows.phase[row] == grammar.END}
                replies = [(job, transcript.reply(rows)) for job, _, transcript in ended.values()]
                scheduler.release(list(ended))
            yield from replies

    def _readied(self, requests: Sequence[Request], engine: Engine) -> list[Request]:
        prompts = self.see([request.prompt for request in requests])
        engine.reserve(prompt_room(prompts))
        return [request._replace(prompt=prompt) for request, prompt in zip(requests, prompts, strict=True)]

    def _start(self, rows: Rows, row: int, job: Job, request: Request, settings: SearchSettings) -> _Running:
        prompt, phase = request.prompt, grammar.PLAIN if settings.plain else grammar.START
        seed = (*request.seed, job.sample)
        search_rows.start(rows, row, phase=phase, token=prompt.tokens[-1], images=len(prompt.frames), seed=seed)
        return _Running(job, request, Transcript(row, prompt.frames, self.policy.tokenizer, plain=settings.plain))

    def _tools(self, engine: Engine, rows: Rows) -> Tools:
        def follows(checks: Sequence[Check]) -> list[float]:
            return engine.follows(rows, [(check.row, len(check.path)) for check in checks])

        return Tools(
            self.verify, follows, self.settings.min_iou, self.settings.min_coherence, self.settings.max_overlap
        )


def _validate(rows: Rows, running: dict[int, _Running], settings: SearchSettings, tools: Tools) -> None:
    """Judges every pending vertex. In each row the earliest rejection wins, and undoes what came after it."""
    numbers: dict[Check, int] = {}
    for row in np.flatnonzero(rows.path.pending.any(1)).tolist():
        _, request, transcript = running[row]
        depths = np.flatnonzero(rows.path.pending[row])
        transcript.read(rows, rows.path.spent[row, depths[-1]])
        line = ancestry(transcript.vertices, len(transcript.vertices) - 1)
        path = [transcript.vertices[number] for number in line]
        numbers |= {Check(request.prompt, path[:depth], request.labels, row): line[depth - 1] for depth in depths}
    rows.path.pending[:] = False

    checks, earliest = list(numbers), dict[int, tuple[Check, Rejection]]()
    for validator in in_order(settings.active_validators):
        rejections = validator(checks, tools)
        earliest |= {check.row: (check, rejections[check]) for check in reversed(checks) if check in rejections}
        checks = [c for c in checks if c.row not in earliest or len(c.path) < len(earliest[c.row][0].path)]

    for row, (check, rejection) in earliest.items():
        depth = len(check.path)
        running[row].transcript.reject(numbers[check], rejection)
        if settings.fork_retries and settings.temperature == 0:
            running[row].transcript.set_forks(rows)
        search_rows.reject(rows, row, depth, depth - 1 if rejection.back_to is None else rejection.back_to)
