"""Scores a batch of replies with each reward, and weighs them into equation 1."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from var_jax import functions
from var_jax.data.images import open_image
from var_jax.data.record import Record
from var_jax.errors import require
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
    perceived = np.array([bool(reply.perception) for _, reply in pairs], bool)
    scores = np.zeros(len(pairs))
    quizzes = [quiz(record.query, reply.perception, record.answer) for record, reply in pairs if reply.perception]
    scores[perceived] = sufficient(quizzes, verifier)
    return scores


REWARDS = {"acc": _each(accuracy), "fmt": _each(formatting), "sem": _semantic, "geo": _each(grounding)}


def _users(reference: str, pairs: Scored, _: Verifier) -> Scores:
    """Calls `reward(record, images, reply)`. A record's images are opened once for all its replies."""
    reward, scores = functions.load(reference), []
    for _id, group in itertools.groupby(pairs, key=lambda pair: id(pair[0])):
        records, replies = zip(*group, strict=True)
        images = [open_image(source) for source in records[0].query.images]
        scores += [reward(records[0], images, reply) for reply in replies]
    for score in scores:
        require(
            isinstance(score, numbers.Real | np.bool_ | None), f"{reference} must return a number or None: {score!r}"
        )
    return np.array(scores, float)


def score(
    pairs: Scored, weights: Mapping[str, float], verifier: Verifier, references: Sequence[str] = ()
) -> tuple[Scores, dict[str, Scores]]:
    """The weighted total, and each reward that has a weight. `references` name a user's own."""
    rewards = REWARDS | {functions.name_of(each): functools.partial(_users, each) for each in references}
    terms = {name: rewards[name](pairs, verifier) for name, weight in weights.items() if weight}
    return np.nansum([weights[name] * term for name, term in terms.items()], axis=0), terms


def score_groups(
    groups: Sequence[Scored], weights: Mapping[str, float], verifier: Verifier, references: Sequence[str]
) -> list[tuple[Scores, dict[str, Scores]]]:
    """`score` for each group, with the verifier asked once for all."""
    total, terms = score(list(itertools.chain(*groups)), weights, verifier, references)
    parts = itertools.starmap(slice, itertools.pairwise(itertools.accumulate(map(len, groups), initial=0)))
    return [(total[part], {name: term[part] for name, term in terms.items()}) for part in parts]


def audit_semantic(pairs: Scored, verifier: Verifier) -> list[dict[str, bool]]:
    """Whether R_sem would be earned with no perception, and with no question. If it often is, it teaches little."""
    blind = [quiz(record.query, (), record.answer) for record, _ in pairs]
    unasked = [
        quiz(dataclasses.replace(record.query, question=""), reply.perception, record.answer) for record, reply in pairs
    ]
    earned = sufficient(blind + unasked, verifier)
    names = ("sem/without_perception", "sem/without_question")
    return [dict(zip(names, earned[index :: len(pairs)], strict=True)) for index in range(len(pairs))]
