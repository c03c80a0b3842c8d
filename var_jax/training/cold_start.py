"""Cold-start trees: a record's trace, with the wrong turns and side questions that a search needs.

    prompt ┬ perception ┬ node ┬ answer
           │            │      └ probe → yes
           │            └ (wrong node) ┬ <backtrack> 01
           │                           └ probe → no
           └ (wrong perception) ─ <backtrack> 00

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
from var_jax.rewards.answers import chosen_option, closed_form
from var_jax.rewards.geometry import iou
from var_jax.rewards.semantic import quiz
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import TrainSettings
from var_jax.trajectory.reply import ROOT, Box, Evidence, Role, Vertex, ancestry, map_boxes
from var_jax.trajectory.text import read_trace
from var_jax.trajectory.tokens import write_tokens
from var_jax.trajectory.tree import CONTEXT, LEARNT, Span, chain

MAX_WRONG_IOU = 0.2  # A corrupted box overlaps no true one by more.
_PLACEMENT_TRIES = 8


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


def _misplace(
    vertex: Vertex, truth: Sequence[Box], frames: Sequence[Frame], rng: np.random.Generator
) -> Evidence | None:
    """The vertex's evidence with one box moved to where no true box is."""
    box = vertex.boxes[rng.integers(len(vertex.boxes))]
    size = np.array([box.x2 - box.x1, box.y2 - box.y1])
    for _ in range(_PLACEMENT_TRIES):
        x, y = (rng.random(2) * (frames[box.image or 0].original - size)).tolist()
        moved = Box(x, y, x + size[0], y + size[1], box.image)
        if all(iou(moved, other) <= MAX_WRONG_IOU for other in truth):
            return tuple(moved if part is box else part for part in vertex.evidence)
    return None


def _borrow(own: Sequence[Vertex], records: Records, rng: np.random.Generator) -> Evidence | None:
    """The words of a step from another record's trace, which does not follow here."""
    other = demonstration(records[int(rng.integers(len(records)))])
    said = {vertex.content for vertex in own}
    steps = [v.evidence for v in other if v.role == Role.NODE and not v.boxes and v.content not in said]
    return steps[rng.integers(len(steps))] if steps else None


def _probe(answer: str, tokenizer: Tokenizer) -> Span:
    return Span(tokenizer.encode(PROBE), children=[Span(tokenizer.encode(answer)[:1], LEARNT)])


def cold_start_trees(
    record: Record, rng: np.random.Generator, *, records: Records, processor: Processor, settings: ColdStartSettings
) -> list[Span]:
    prompt, vertices, tokenizer = processor.prompt(record.query), demonstration(record), processor.tokenizer
    kept = ancestry(vertices, len(vertices) - 1)
    truth = [*(record.boxes or ()), *(box for vertex in vertices for box in vertex.boxes)]

    def span(vertex: Vertex, children: Sequence[Span], *, learnt: bool) -> Span:
        evidence = map_boxes(vertex.evidence, functools.partial(to_model, frames=prompt.frames))
        tokens = write_tokens(dataclasses.replace(vertex, evidence=evidence), tokenizer)
        return Span(tokens, LEARNT if learnt else CONTEXT, children)

    def wrong_twin(vertex: Vertex) -> Span | None:
        if vertex.role == Role.ANSWER or rng.random() >= settings.wrong_branch_rate:
            return None
        is_node, wrong = vertex.role == Role.NODE, None
        if vertex.boxes:
            wrong = _misplace(vertex, truth, prompt.frames, rng)
        elif is_node:
            wrong = _borrow(vertices, records, rng)
        if not wrong:
            return None
        back = Vertex(Role.BACKTRACK, -1, vertex.depth + 1, (f"{vertex.depth - 1:02d}",))
        leaves = [span(back, [], learnt=True), *([_probe(PROBE_NO, tokenizer)] if is_node else [])]
        return span(dataclasses.replace(vertex, evidence=wrong), leaves, learnt=False)

    def branches(parent: int) -> list[Span]:
        spans = []
        for index, vertex in ((index, vertex) for index, vertex in enumerate(vertices) if vertex.parent == parent):
            twin = wrong_twin(vertex) if index in kept else None
            # Probes come in pairs, so that yes and no are equally likely beforehand.
            probes = [_probe(PROBE_YES, tokenizer)] if twin and vertex.role == Role.NODE else []
            spans.append(span(vertex, branches(index) + probes, learnt=index in kept or vertex.role == Role.BACKTRACK))
            spans += [twin] if twin else []
        return spans

    trees = [chain(prompt.spans, branches(0))]
    if closed_form(record.answer, record.query.options) and rng.random() < settings.verifier_rate:
        asked = quiz(record.query, vertices[1].evidence, record.answer)
        trees.append(chain(processor.text_prompt(asked.question).spans, [processor.said(asked.right_answer)]))
    return trees
