"""Runs searches to their end: refill the rows, decode a slice, validate what closed, collect what finished."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from var_jax.data.prompts import Processor, Prompt
from var_jax.data.record import Record
from var_jax.errors import require
from var_jax.qwen.inputs import bucket
from var_jax.qwen.policy import Policy, for_decoding
from var_jax.search import rows as search_rows
from var_jax.search.engine import Engine
from var_jax.search.kernel import Rules
from var_jax.search.rows import Rows
from var_jax.search.scheduler import Job, Scheduler
from var_jax.search.settings import SearchSettings
from var_jax.search.transcript import Transcript
from var_jax.search.validators import Check, Tools, in_order
from var_jax.sharding import ways
from var_jax.trajectory import grammar
from var_jax.trajectory.reply import Rejection, Reply, ancestry

VERIFIER_TOKENS = 16


class Request(NamedTuple):
    prompt: Prompt
    seed: tuple[int, ...] = (0,)  # With the sample's number, it fixes all randomness of a search.
    labels: Record | None = None  # For the labelled validators, in training.


class _Running(NamedTuple):
    job: Job
    request: Request
    transcript: Transcript


def cache_shape(settings: SearchSettings, samples: int, replicas: int) -> tuple[int, int, int]:
    """Stored prompts, as many for each replica of the model; the rows under each; and the tokens that a row holds."""
    rows_per_slot = min(settings.rows_per_prompt, samples, settings.rows)
    slots = math.ceil(settings.rows // rows_per_slot / replicas) * replicas
    return slots, rows_per_slot, bucket(settings.max_tokens, VERIFIER_TOKENS)


def verifier_search(settings: SearchSettings) -> SearchSettings:
    return SearchSettings(plain=True, max_tokens=VERIFIER_TOKENS, rows=math.ceil(settings.rows / 4))


class Searcher:
    """Searches with one set of weights. All hosts make theirs together; then each searches alone."""

    def __init__(self, policy: Policy, settings: SearchSettings, engine: Callable[..., Engine] = Engine):
        require(
            settings.plain or policy.tokenizer.has_tags,
            "this model has not been cold-started, so it cannot search; decode it in plain mode",
        )
        self.policy = for_decoding(policy)
        self.processor, self.settings, self._engine = Processor.of(policy), settings, engine
        self._answers: dict[str, str] = {}

    def search(self, requests: Sequence[Request], samples: int = 1) -> list[list[Reply]]:
        """`samples` replies to each request."""
        return self._run(requests, samples, self.settings)

    def verify(self, questions: Sequence[str]) -> list[str]:
        """Short greedy answers to text-only questions. The validator and R_sem ask the same ones, so they are kept."""
        if fresh := [question for question in dict.fromkeys(questions) if question not in self._answers]:
            requests = [Request(self.processor.text_prompt(question)) for question in fresh]
            replies = self._run(requests, 1, verifier_search(self.settings))
            self._answers |= {question: reply.answer for question, (reply,) in zip(fresh, replies, strict=True)}
        return [self._answers[question] for question in questions]

    def _run(self, requests: Sequence[Request], samples: int, settings: SearchSettings) -> list[list[Reply]]:
        slots, rows_per_slot, capacity = cache_shape(settings, samples, ways(self.policy.mesh, "batch"))
        longest = max((len(request.prompt.tokens) for request in requests), default=0)
        rows = search_rows.idle_rows(slots * rows_per_slot, settings.max_depth, capacity)
        engine = self._engine(
            self.policy, slots=slots, rows=len(rows.phase), prompt_tokens=longest, path_tokens=capacity
        )
        scheduler = Scheduler(len(requests), samples, slots, rows_per_slot)
        running: dict[int, _Running] = {}
        replies: dict[Job, Reply] = {}

        while scheduler.unfinished:
            stored, started = scheduler.refill()
            engine.store([(slot, requests[index].prompt) for slot, index in stored.items()])
            for row, job in started.items():
                running[row] = self._start(rows, row, job, requests[job.prompt], settings)
            rows = engine.decode(rows, Rules.of(settings))
            _validate(rows, running, settings, self._tools(engine, rows))
            for row in [row for row in running if rows.phase[row] == grammar.END]:
                job, _, transcript = running.pop(row)
                replies[job] = transcript.reply(rows)
                scheduler.release(row)
        return [[replies[Job(index, sample)] for sample in range(samples)] for index in range(len(requests))]

    def _start(self, rows: Rows, row: int, job: Job, request: Request, settings: SearchSettings) -> _Running:
        prompt, phase = request.prompt, grammar.PLAIN if settings.plain else grammar.START
        seed = (*request.seed, job.sample)
        search_rows.start(rows, row, phase=phase, token=prompt.tokens[-1], images=len(prompt.frames), seed=seed)
        return _Running(job, request, Transcript(row, prompt.frames, self.policy.tokenizer, plain=settings.plain))

    def _tools(self, engine: Engine, rows: Rows) -> Tools:
        def follows(checks: Sequence[Check]) -> list[float]:
            return engine.follows(rows, [(check.row, len(check.path)) for check in checks])

        return Tools(self.verify, follows, self.settings.min_iou, self.settings.min_coherence)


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
        search_rows.reject(rows, row, depth, depth - 1 if rejection.back_to is None else rejection.back_to)
