"""Lemma 2: in a ladder of two rows, the first step of the shortest path is a parity of the input.

    s ┬ a0 ─ a1 ─ a2 ─ ... an ┬ t
      │    X
      └ b0 ─ b1 ─ b2 ─ ... bn ┘

The paper never defines the graph. Its proof fixes the odd layers: the free edges cross there just if the bit is -1.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csgraph

SOURCE, SINK = -2, -1  # After a0, b0, a1, b1 and so on.


class Reading(NamedTuple):
    even_layers_cross: bool  # At no cost, since "all edges at even-indexed layers have zero weight".
    last_b_cost: float  # Of the edge from bn to t.


READINGS = {
    "even layers go straight, and bn to t costs": Reading(False, 1.0),
    "even layers may cross": Reading(True, 1.0),
    "bn to t is free": Reading(False, 0.0),
}


def parity(bits: Sequence[int], permutation: Sequence[int]) -> int:
    """Equation 10. Layers count from 1, and `permutation` from 0."""
    return math.prod(bits[index] for index in permutation[::2])


def graph(bits: Sequence[int], permutation: Sequence[int], reading: Reading) -> Float[np.ndarray, "vertices vertices"]:
    """Each edge's cost, which is infinite where there is none."""
    costs = np.full((2 * len(bits) + 4,) * 2, np.inf)
    costs[SOURCE, :2], costs[-4:-2, SINK] = 0, (0, reading.last_b_cost)
    for layer, index in enumerate(permutation, start=1):
        straight, across = (0, 0 if reading.even_layers_cross else np.inf)
        if layer % 2:
            straight, across = (0, 1) if bits[index] == 1 else (1, 0)
        costs[2 * layer - 2 : 2 * layer, 2 * layer : 2 * layer + 2] = [[straight, across], [across, straight]]
    return costs


def first_step(costs: Float[np.ndarray, "vertices vertices"]) -> int:
    """By Dijkstra's algorithm: 1 for a0, -1 for b0, and 0 if shortest paths go through both."""
    onward = csgraph.dijkstra(csgraph.csgraph_from_dense(costs, null_value=np.inf), indices=[0, 1])[:, SINK]
    through_a, through_b = costs[SOURCE, :2] + onward
    return int(np.sign(through_b - through_a))


def check(reading: str, longest: int = 8, permutations: int = 4, seed: int = 0) -> dict[str, Any]:
    """On every input of 2 to `longest` bits, under so many random permutations. It keeps the first counterexample."""
    rng, cases, against = np.random.default_rng(seed), 0, []
    for size, _ in itertools.product(range(2, longest + 1), range(permutations)):
        permutation = rng.permutation(size).tolist()
        for bits in itertools.product((1, -1), repeat=size):
            cases += 1
            found, claimed = first_step(graph(bits, permutation, READINGS[reading])), parity(bits, permutation)
            against += [{"bits": bits, "permutation": permutation, "found": found, "claimed": claimed}] * (
                found != claimed
            )
    ties = sum(case["found"] == 0 for case in against)
    return {
        "reading": reading,
        "cases": cases,
        "agree": cases - len(against),
        "ties": ties,
        "case": next(iter(against), None),
    }
