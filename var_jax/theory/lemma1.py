"""Lemma 1: a policy that makes progress and recovers from its errors finds a right chain, with few backtracks."""

import dataclasses
import math

from var_jax.errors import require
from var_jax.trajectory.grammar import MAX_NUMBER


@dataclasses.dataclass(frozen=True)
class Lemma1:
    gamma: float  # The chance that a step is right.
    delta: float
    max_depth: int  # T_max. The chain is shorter.

    def __post_init__(self) -> None:
        require(0 < self.gamma < 1, f"gamma must lie between 0 and 1, not at {self.gamma}")
        require(0 < self.delta < 0.5, f"delta must lie between 0 and 0.5, not at {self.delta}")
        require(2 <= self.max_depth <= MAX_NUMBER, f"max_depth must be from 2 to {MAX_NUMBER}")

    @property
    def epsilon(self) -> float:
        """How often the policy may fail either condition (equation 4)."""
        return self.gamma * self.delta / (2 * self.max_depth)

    @property
    def max_children(self) -> int:
        """B (equation 4)."""
        return math.ceil(math.log(self.max_depth / self.delta) / self.gamma)

    @property
    def success(self) -> float:
        return 1 - 2 * self.delta

    @property
    def max_leaves(self) -> int:
        return (self.max_children - 1) * (self.max_depth - 1)


def advance(right: float, recovered: float, tries: int) -> float:
    """Equation 5: the chance of a right step within so many tries, each `right`, or wrong and `recovered` from."""
    return right * sum(recovered**failures for failures in range(tries))


def guarantee(gamma: float, epsilon: float, max_children: int, max_depth: int) -> float:
    """1 - 2 delta, for the least delta that equation 4 allows such a policy. 0 if the lemma promises nothing."""
    delta = max(2 * max_depth * epsilon / gamma, max_depth * math.exp(-gamma * max_children)) if gamma else 1
    return max(1 - 2 * delta, 0.0)
