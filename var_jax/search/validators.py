"""Validators judge newly closed vertices, a batch at a time. They share their arithmetic with the rewards.

`Check.labels` is None unless GRPO was asked for the paper's labelled validators.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from var_jax import functions
from var_jax.data.images import inside
from var_jax.data.prompts import Prompt
from var_jax.data.record import Record
from var_jax.errors import require
from var_jax.rewards import geometry
from var_jax.rewards.answers import closed_form
from var_jax.rewards.semantic import Quiz, Verifier, quiz, sufficient
from var_jax.trajectory.reply import Rejection, Role, Vertex


@dataclasses.dataclass(frozen=True, eq=False)
class Check:
    prompt: Prompt
    path: Sequence[Vertex]  # From the perception to the vertex under judgement.
    labels: Record | None = None
    row: int = 0


class Tools(NamedTuple):
    """What a validator may ask of the policy, and its thresholds."""

    verifier: Verifier
    follows: Callable[[Sequence[Check]], Sequence[float]]
    min_iou: float
    min_coherence: float
    max_overlap: float


# Gives a rejection for each check that fails.
Validator = Callable[[Sequence[Check], Tools], dict[Check, Rejection]]


def geometric(checks: Sequence[Check], tools: Tools) -> dict[Check, Rejection]:
    """Boxes are proper, distinct and in their image, and agree with the perception's or, given labels, with gold."""
    faults = {check: _geometric_fault(check, tools) for check in checks}
    return {check: Rejection("geometric", fault) for check, fault in faults.items() if fault}


def _geometric_fault(check: Check, tools: Tools) -> str | None:
    vertex, gold = check.path[-1], check.labels.boxes if check.labels else None
    for box in vertex.boxes:
        if not inside(box, check.prompt.frames[box.image or 0].original):
            return f"box {box} is improper or outside the image"
    if vertex.role == Role.PERCEPTION and tools.max_overlap < 1:
        for box, other in itertools.combinations(vertex.boxes, 2):
            if geometry.iou(box, other) > tools.max_overlap:
                return f"{box} and {other} are one thing seen twice"
    if vertex.role == Role.PERCEPTION and gold is not None:
        overlap = geometry.geometric(vertex.boxes, gold)
    elif vertex.role == Role.NODE and vertex.boxes and gold is not None:
        overlap = geometry.coverage(vertex.boxes, by=gold)
    elif vertex.role == Role.NODE and vertex.boxes:
        overlap = min(geometry.coverage([box], by=check.path[0].boxes) for box in vertex.boxes)
    else:
        return None
    return f"IoU {overlap:.2f} with {'the perception' if gold is None else 'gold'}" if overlap < tools.min_iou else None


def semantic(checks: Sequence[Check], tools: Tools) -> dict[Check, Rejection]:
    """The perception alone leads to the reply's closed-form answer or, given labels, to gold. If not, look again."""
    quizzes: dict[Check, Quiz] = {}
    for check in checks:
        vertex, query = check.path[-1], check.prompt.query
        role, expected = (Role.PERCEPTION, check.labels.answer) if check.labels else (Role.ANSWER, vertex.content)
        if vertex.role == role and closed_form(expected, query.options):
            quizzes[check] = quiz(query, check.path[0].evidence, expected)
    rejection = Rejection("semantic", "the perception alone gives another answer", back_to=0)
    passed = sufficient(list(quizzes.values()), tools.verifier)
    return {check: rejection for check, agrees in zip(quizzes, passed, strict=True) if not agrees}


def coherence(checks: Sequence[Check], tools: Tools) -> dict[Check, Rejection]:
    """The policy itself says that a node follows from the path above it."""
    nodes = [check for check in checks if check.path[-1].role == Role.NODE]
    return {
        check: Rejection("coherence", f"it follows with probability {chance:.2f}", chance)
        for check, chance in zip(nodes, tools.follows(nodes), strict=True)
        if chance < tools.min_coherence
    }


# Cheapest first: a later validator does not see what an earlier one has rejected.
VALIDATORS: dict[str, Validator] = {"geometric": geometric, "coherence": coherence, "semantic": semantic}


@functools.cache
def in_order(names: tuple[str, ...]) -> list[Validator]:
    """The built-in validators that are named, then the user's own."""
    built_in = [validator for name, validator in VALIDATORS.items() if name in names]
    return built_in + [_users(name) for name in names if name not in VALIDATORS]


def _users(reference: str) -> Validator:
    validator = functions.load(reference)

    def guarded(checks: Sequence[Check], tools: Tools) -> dict[Check, Rejection]:
        rejections = validator(checks, tools)
        proper = isinstance(rejections, dict) and all(isinstance(each, Rejection) for each in rejections.values())
        require(proper, f"{reference} must return a dict with a Rejection for each check that fails")
        for check, rejection in rejections.items():
            is_ancestor = rejection.back_to in (None, *range(len(check.path)))
            require(is_ancestor, f"{reference}: back_to={rejection.back_to} is not above depth {len(check.path)}")
        return rejections

    return guarded
