"""Scores a batch of replies with each reward, and weighs them into equation 1."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from var_jax.data.record import Record
from var_jax.rewards.answers import matches
from var_jax.rewards.geometry import geometric
from var_jax.rewards.semantic import Verifier, quiz, sufficient
from var_jax.trajectory.reply import Reply, Role, Stop
from var_jax.trajectory.text import well_formed

Scores = Float[np.ndarray, " replies"]  # NaN where a reward does not apply.
Scored = Sequence[tuple[Record, Reply]]


def accuracy(record: Record, reply: Reply) -> float:
    return float(matches(reply.answer, record.answer, record.query.options))


def formatting(record: Record, reply: Reply) -> float:
    last = reply.vertices[reply.leaf]
    complete = well_formed(reply.text) if last.role == Role.PLAIN else last.role == Role.ANSWER
    return float(complete and reply.stop != Stop.BUDGET)


def grounding(record: Record, reply: Reply) -> float | None:
    return None if record.boxes is None else geometric(reply.boxes, record.boxes)


def _each(reward: Callable[[Record, Reply], float | None]) -> Callable[[Scored, Verifier], Scores]:
    return lambda pairs, _: np.array([reward(record, reply) for record, reply in pairs], float)


def _semantic(pairs: Scored, verifier: Verifier) -> Scores:
    perceived = np.array([bool(reply.perception) for _, reply in pairs])
    scores = np.zeros(len(pairs))
    quizzes = [quiz(record.query, reply.perception, record.answer) for record, reply in pairs if reply.perception]
    scores[perceived] = sufficient(quizzes, verifier)
    return scores


REWARDS = {"acc": _each(accuracy), "fmt": _each(formatting), "sem": _semantic, "geo": _each(grounding)}


def score(pairs: Scored, weights: Mapping[str, float], verifier: Verifier) -> tuple[Scores, dict[str, Scores]]:
    """The weighted total, and each reward that has a weight."""
    terms = {name: REWARDS[name](pairs, verifier) for name, weight in weights.items() if weight}
    return np.nansum([weights[name] * term for name, term in terms.items()], axis=0), terms


def audit_semantic(pairs: Scored, verifier: Verifier) -> dict[str, float]:
    """How often R_sem would be earned with no perception, and with no question. High values mean it teaches little."""
    blind = [quiz(record.query, (), record.answer) for record, _ in pairs]
    unasked = [
        quiz(dataclasses.replace(record.query, question=""), reply.perception, record.answer) for record, reply in pairs
    ]
    without_perception, without_question = np.reshape(sufficient(blind + unasked, verifier), (2, -1)).mean(1)
    return {"sem/without_perception": without_perception, "sem/without_question": without_question}
