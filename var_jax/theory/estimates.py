"""Lemma 1's gamma and epsilon for a real policy, read from its searches beside the records' traces.

A vertex is right if its parent is, and it has the words of the trace's vertex at its depth; boxes may differ. That
suits the scenes, where a step has one right wording. The traces grade finished searches, and never reach decoding.
"""

import collections
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from var_jax.search.settings import SearchSettings
from var_jax.theory import lemma1
from var_jax.trajectory.reply import Reply, Role, Vertex, ancestry

GAMMA = 0.5  # Condition 1 holds for any gamma, with an epsilon of its own. This is the one that we state.


def _words(vertex: Vertex) -> tuple[Role, list[str]]:
    return vertex.role, " ".join(part for part in vertex.evidence if isinstance(part, str)).split()


def rightness(vertices: Sequence[Vertex], chain: Sequence[Vertex]) -> list[bool]:
    """`chain` runs from the perception to the answer."""
    right = [True]
    for vertex in vertices[1:]:
        right.append(
            right[vertex.parent] and vertex.depth <= len(chain) and _words(vertex) == _words(chain[vertex.depth - 1])
        )
    return right


def estimate(searches: Iterable[tuple[int, Reply, Sequence[Vertex]]], settings: SearchSettings) -> dict[str, Any]:
    """Each search comes with its record's number and right chain. Several of one record tell its steps' own gammas."""
    tries, recovered, abandoned, lengths, succeeded = collections.defaultdict(list), [], [], [], []
    for record, reply, chain in searches:
        vertices, right = reply.vertices, rightness(reply.vertices, chain)
        kept = ancestry(vertices, reply.leaf)
        for index, vertex in enumerate(vertices):
            if index and right[vertex.parent] and vertex.role != Role.BACKTRACK:
                tries[record, vertex.depth].append(right[index])
                if right[index]:
                    abandoned.append(index not in kept)
                else:  # It was recovered from if a later try began above it.
                    later = vertices[index + 1 :]
                    recovered.append(any(each.depth <= vertex.depth for each in later))
        lengths.append(len(chain))
        succeeded.append(right[reply.leaf])
    gamma = statistics.fmean(each for step in tries.values() for each in step)
    progress = statistics.fmean(statistics.fmean(step) < GAMMA for step in tries.values())
    recovery = 1 - statistics.fmean(recovered) if recovered else 0.0
    advance = lemma1.advance(gamma, (1 - gamma) * (1 - recovery), settings.max_children)
    return {
        "searches": len(succeeded),
        "max_children": settings.max_children,
        "gamma": gamma,
        "epsilon_of_progress": progress,
        "epsilon_of_recovery": recovery,
        "right_steps_abandoned": statistics.fmean(abandoned) if abandoned else 0.0,
        "guaranteed": lemma1.guarantee(GAMMA, max(progress, recovery), settings.max_children, settings.max_depth),
        "predicted": statistics.fmean(advance**length for length in lengths),
        "observed": statistics.fmean(succeeded),
    }
