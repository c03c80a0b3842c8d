"""From a scored search to the targets of its token tree."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike

from var_jax.rewards.scoring import Scores
from var_jax.training.advantages import advantages_by
from var_jax.training.grpo_settings import GrpoSettings
from var_jax.trajectory.kinds import FORCED
from var_jax.trajectory.reply import Reply, Role, Stop, ancestry
from var_jax.trajectory.text import reply_at
from var_jax.trajectory.tree import Span, Targets

_FORCED = frozenset(FORCED)


def attempts(reply: Reply) -> list[Reply]:
    """A reply for each perception that the search tried: the surviving one, and the last path under each other."""
    leaves = {ancestry(reply.vertices, index)[0]: index for index in range(1, len(reply.vertices))}
    surviving = ancestry(reply.vertices, reply.leaf)[0]
    return [reply if top == surviving else reply_at(reply.vertices, leaf, Stop.TRIES) for top, leaf in leaves.items()]


def abandoned(tried: Sequence[Reply]) -> set[int]:
    """The vertices of one tree that lie on no attempt's path. A backtrack is a move, and is not itself abandoned."""
    kept = {index for attempt in tried for index in ancestry(attempt.vertices, attempt.leaf)}
    return {index for index, vertex in enumerate(tried[0].vertices) if index and vertex.role != Role.BACKTRACK} - kept


def abandoned_tokens(reply: Reply) -> int:
    return reply.tokens_spent - len(reply.token_ids)


def credited(
    reply: Reply, advantages: ArrayLike, number: int = 0, capped: Collection[int] = (), *, averaged: bool = False
) -> list[Span]:
    """The whole tree, abandoned branches included, as branches for its prompt.

    Every sampled token gets the advantage: the reply's one, or its attempt's if there is one for each. In the `capped`
    vertices it is at most 0. Forced tokens get no loss. If `averaged`, the weights of the others add up to 1.
    """
    children: list[list[int]] = [[] for _ in reply.vertices]
    for index, vertex in enumerate(reply.vertices[1:], start=1):
        children[vertex.parent].append(index)
    sampled = [np.array([allowed not in _FORCED for allowed in vertex.allowed]) for vertex in reply.vertices]
    weight = 1 / max(sum(map(np.sum, sampled)), 1) if averaged else 1.0

    def span(index: int, advantage: float) -> Span:
        vertex, own = reply.vertices[index], min(advantage, 0.0) if index in capped else advantage
        targets = Targets(weight * sampled[index], vertex.allowed, own, vertex.logprobs, number)
        return Span(vertex.tokens, targets, [span(child, advantage) for child in children[index]])

    return list(map(span, children[0], np.broadcast_to(advantages, len(children[0]))))


def with_advantages(group: Sequence[Sequence[Reply]], rewards: Scores, settings: GrpoSettings) -> list[list[Span]]:
    """Each search of a group comes as the attempts that were scored, and `rewards` has one for each of them all."""
    costs = settings.abandoned_token_cost * np.array(list(map(abandoned_tokens, itertools.chain(*group))))
    advantages = np.split(advantages_by(settings.advantage, rewards - costs), np.cumsum(list(map(len, group)))[:-1])
    caps, averaged = settings.credit == "no_gain", settings.average == "replies"
    return [
        credited(tried[0], own, number, abandoned(tried) if caps else (), averaged=averaged)
        for number, (tried, own) in enumerate(zip(group, advantages, strict=True))
    ]
