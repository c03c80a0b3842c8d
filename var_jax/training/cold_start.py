"""Cold-start trees: a record's trace, with the wrong turns and side questions that a search needs.

    prompt ┬ perception ┬ node ┬ answer
           │            │      └ probe → yes
           │            └ (wrong node) ┬ <backtrack> 01
           │                           └ probe → no
           ├ (wrong perception) ─ <backtrack> 00
           └ (a failed reply's perception) ─ (its nodes) ─ <backtrack> 00

Whatever is abandoned, in brackets here, is context and gets no loss.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from var_jax.data.images import Frame, to_model
from var_jax.data.prompts import PROBE, PROBE_NO, PROBE_YES, Processor
from var_jax.data.record import LETTERS, Record, Records
from var_jax.errors import require
from var_jax.qwen.tokenizer import Tokenizer
from var_jax.rewards.answers import chosen_option
from var_jax.rewards.semantic import quiz
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import TrainSettings
from var_jax.training.wrong_turns import Corrupter, departure
from var_jax.trajectory.reply import ROOT, Evidence, Role, Vertex, ancestry, map_boxes, surviving
from var_jax.trajectory.text import read_trace
from var_jax.trajectory.tokens import write_tokens
from var_jax.trajectory.tree import CONTEXT, LEARNT, Span, chain


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColdStartSettings(TrainSettings):
    """The paper's SFT settings: one epoch of its 35K records."""

    data: str = ""
    steps: int = 140
    batch_size: int = 256
    optimizer: OptimizerSettings = OptimizerSettings(5e-6, tag_learning_rate=1e-3, schedule="cosine", warmup=0.1)
    wrong_branch_rate: float = 0.25  # For each perception and node, the chance of a wrong twin beside it.
    verifier_rate: float = 0.5  # The share of records that also teach the text-only question of R_sem.


def demonstration(record: Record) -> list[Vertex]:
    """The record's trace or, if it has none, its gold boxes followed by its answer."""
    if record.trace:
        return read_trace(record.trace)
    require(record.boxes is not None, "the cold start needs a `trace` or `boxes`, and this record has neither")
    chosen = chosen_option(record.answer, record.query.options)
    answer = record.answer if chosen is None else LETTERS[chosen]
    perception: Evidence = record.boxes or ("It is not in the image.",)
    return [ROOT, Vertex(Role.PERCEPTION, 0, 1, perception), Vertex(Role.ANSWER, 1, 2, (answer,))]


def corrupter(record: Record, frames: Sequence[Frame], records: Records, rng: np.random.Generator) -> Corrupter:
    def another_trace() -> list[Vertex]:
        return demonstration(records[int(rng.integers(len(records)))])

    return Corrupter(demonstration(record), record.boxes or (), frames, another_trace, rng)


def tokens_of(vertex: Vertex, frames: Sequence[Frame], tokenizer: Tokenizer) -> list[int]:
    """With its boxes in the resized image."""
    evidence = map_boxes(vertex.evidence, functools.partial(to_model, frames=frames))
    return write_tokens(dataclasses.replace(vertex, evidence=evidence), tokenizer)


def _probe(answer: str, tokenizer: Tokenizer) -> Span:
    return Span(tokenizer.encode(PROBE), children=[Span(tokenizer.encode(answer)[:1], LEARNT)])


def cold_start_trees(
    record: Record, rng: np.random.Generator, *, records: Records, processor: Processor, settings: ColdStartSettings
) -> list[Span]:
    prompt, tokenizer = processor.prompt(record.query), processor.tokenizer
    corrupt = corrupter(record, prompt.frames, records, rng)
    vertices, kept = corrupt.own, ancestry(corrupt.own, len(corrupt.own) - 1)
    failures = map(read_trace, record.wrong_traces if settings.wrong_branch_rate else ())
    departures = [departure(surviving(failure), surviving(vertices)) for failure in failures]

    def span(vertex: Vertex, children: Sequence[Span], *, learnt: bool) -> Span:
        return Span(tokens_of(vertex, prompt.frames, tokenizer), LEARNT if learnt else CONTEXT, children)

    def abandoned(path: Sequence[Vertex], *leaves: Span) -> Span:
        """A wrong path, which ends in a backtrack to where it began."""
        back = Vertex(Role.BACKTRACK, -1, path[-1].depth + 1, (f"{path[0].depth - 1:02d}",))
        return chain([span(vertex, [], learnt=False) for vertex in path], [span(back, [], learnt=True), *leaves])

    def wrong_twin(vertex: Vertex) -> Span | None:
        if vertex.role == Role.ANSWER or rng.random() >= settings.wrong_branch_rate:
            return None
        twin, probes = corrupt.twin(vertex), [_probe(PROBE_NO, tokenizer)] if vertex.role == Role.NODE else []
        return abandoned([twin], *probes) if twin else None

    def branches(parent: int) -> list[Span]:
        spans = []
        for index, vertex in ((index, vertex) for index, vertex in enumerate(vertices) if vertex.parent == parent):
            twin = wrong_twin(vertex) if index in kept else None
            # Probes come in pairs, so that yes and no are equally likely beforehand.
            probes = [_probe(PROBE_YES, tokenizer)] if twin and vertex.role == Role.NODE else []
            spans.append(span(vertex, branches(index) + probes, learnt=index in kept or vertex.role == Role.BACKTRACK))
            spans += [twin] if twin else []
            spans += [
                abandoned(path) for path in departures if index in kept and path and path[0].depth == vertex.depth
            ]
        return spans

    trees = [chain(prompt.spans, branches(0))]
    if rng.random() < settings.verifier_rate:
        asked = quiz(record.query, vertices[1].evidence, record.answer)
        trees.append(chain(processor.text_prompt(asked.question).spans, [processor.said(asked.right_answer)]))
    return trees
