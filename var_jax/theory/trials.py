"""Lemma 1's promises beside what the scripted policy gets, for each way in which a backtrack may land (Remark 1)."""

from typing import Any

from var_jax.evaluation.scores import wilson_interval
from var_jax.theory.lemma1 import Lemma1
from var_jax.theory.scripted import Script, simulate

# Levels from the deepest right vertex, and whether it misses always or only as often as Remark 1 allows.
LANDINGS = {"exact": (0, False), "rarely too far": (-1, False), "too far": (-1, True), "not far enough": (1, True)}


def trial(lemma: Lemma1, landing: str, trials: int, seed: int = 0) -> dict[str, Any]:
    """On the longest chain that the lemma covers. Success `fails` only if its whole interval is under the promise."""
    (slip, always), epsilon = LANDINGS[landing], lemma.epsilon
    script = Script(lemma.max_depth - 1, lemma.gamma * (1 - epsilon), 1 - epsilon, 1.0 if always else epsilon, slip)
    succeeded, leaves, cut = simulate(script, lemma.max_children, lemma.max_depth, trials, seed)
    interval, over = wilson_interval(int(succeeded.sum()), trials), leaves > lemma.max_leaves
    promised = {"epsilon": epsilon, "max_children": lemma.max_children, "promised": lemma.success}
    return (
        vars(lemma)
        | promised
        | {
            "landing": landing,
            "trials": trials,
            "cut": int(cut.sum()),
            "success": float(succeeded.mean()),
            "success_interval": interval,
            "success_fails": interval[1] < lemma.success,
            "max_leaves": lemma.max_leaves,
            "most_leaves": int(leaves.max()),
            "over_the_bound": int(over.sum()),
            "successes_over_the_bound": int((over & succeeded).sum()),
        }
    )
