"""Scores a batch of replies with each reward, and weighs them into equation 1."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from var_jax import functions
from var_jax.data.images import open_image
from var_jax.data.record import Record
from var_jax.errors import require
from var_jax.rewards.geometry import geometric
from var_jax.rewards.grading import Attempt, grades
from var_jax.rewards.judge import Judge
from var_jax.rewards.semantic import Verifier, judged_sufficient, quiz
from var_jax.trajectory.reply import Reply, Role, Stop
from var_jax.trajectory.text import well_formed

Scores = Float[np.ndarray, " replies"]  # NaN where a reward does not apply, or the judge failed.
Pending = Iterable[float | None]
Scored = Sequence[tuple[Record, Reply]]


class Graders(NamedTuple):
    verifier: Verifier
    judge: Judge | None = None
    is_formed: Callable[[str], bool] = well_formed  # For a plain reply.


def _accuracy(pairs: Scored, graders: Graders) -> Pending:
    return grades([Attempt(record, reply.answer) for record, reply in pairs], graders.judge)


def _format(pairs: Scored, graders: Graders) -> Pending:
    for _, reply in pairs:
        role = reply.vertices[reply.leaf].role
        complete = graders.is_formed(reply.text) if role == Role.PLAIN else role == Role.ANSWER
        yield float(complete and reply.stop != Stop.BUDGET)


def _geometric(pairs: Scored, _: Graders) -> Pending:
    return (None if record.boxes is None else geometric(reply.boxes, record.boxes) for record, reply in pairs)


def _semantic(pairs: Scored, graders: Graders) -> Pending:
    cases = [
        (record, quiz(record.query, reply.perception, record.answer)) for record, reply in pairs if reply.perception
    ]
    earned = judged_sufficient(cases, graders.verifier, graders.judge)
    return (next(earned) if reply.perception else 0.0 for _, reply in pairs)


REWARDS = {"acc": _accuracy, "fmt": _format, "sem": _semantic, "geo": _geometric}


def _users(reference: str, pairs: Scored, _: Graders) -> Pending:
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
    return scores


def score(
    pairs: Scored, weights: Mapping[str, float], graders: Graders, references: Sequence[str] = ()
) -> tuple[Scores, dict[str, Scores]]:
    """The weighted total, and each reward that has a weight. `references` name a user's own."""
    rewards = REWARDS | {functions.name_of(each): functools.partial(_users, each) for each in references}
    # All are begun before any is read, so the judge works on R_acc while the device decodes for R_sem.
    begun = {name: reward(pairs, graders) for name, reward in rewards.items() if weights.get(name)}
    terms = {name: np.array(list(begun[name]), float) for name in weights if name in begun}
    return np.nansum([weights[name] * term for name, term in terms.items()], axis=0), terms


def lacks_a_verdict(terms: Mapping[str, Scores]) -> bool:
    """R_acc and R_sem apply to every reply, so a gap in them is the judge's."""
    return any(np.isnan(terms[name]).any() for name in ("acc", "sem") if name in terms)


def score_groups(
    groups: Sequence[Scored], weights: Mapping[str, float], graders: Graders, references: Sequence[str]
) -> list[tuple[Scores, dict[str, Scores]]]:
    """`score` for each group, with the verifier and the judge asked once for all."""
    total, terms = score(list(itertools.chain(*groups)), weights, graders, references)
    parts = itertools.starmap(slice, itertools.pairwise(itertools.accumulate(map(len, groups), initial=0)))
    return [(total[part], {name: term[part] for name, term in terms.items()}) for part in parts]


def audit_semantic(pairs: Scored, graders: Graders) -> list[dict[str, bool]]:
    """Whether R_sem would be earned with no perception, and with no question. If it often is, it teaches little."""
    blind = [(record, quiz(record.query, (), record.answer)) for record, _ in pairs]
    unasked = [
        (record, quiz(dataclasses.replace(record.query, question=""), reply.perception, record.answer))
        for record, reply in pairs
    ]
    earned = list(judged_sufficient(blind + unasked, graders.verifier, graders.judge))
    names = ("sem/without_perception", "sem/without_question")
    audits = (zip(names, earned[index :: len(pairs)], strict=True) for index in range(len(pairs)))
    return [{name: verdict for name, verdict in audit if verdict is not None} for audit in audits]
