"""Where a greedy retry leaves the first try: at the word that the policy was least sure of, then the next, and so on.

A sampled retry mostly repeats the rejected words, and risks a slip at every other token.
"""

import math

import numpy as np
from jaxtyping import Int

from var_jax.search.rows import NO_FORK
from var_jax.trajectory.kinds import Kind
from var_jax.trajectory.reply import Vertex

SURE = 0.999  # A token at least this likely has no alternative worth a try.


def fork(first: Vertex, retry: int, kinds: Int[np.ndarray, " vocab"]) -> int:
    """The offset of the token that this retry, counted from 0, must not repeat."""
    own = kinds[np.array(first.tokens)]
    # A box's digits are the least sure of all, and another digit is the same box.
    in_box = np.cumsum(own == Kind.BOX) > np.cumsum(own == Kind.BOX_END)
    is_word = ~in_box | (own == Kind.BOX)
    logprobs = np.array(first.logprobs)
    doubts = [
        offset for offset in np.argsort(logprobs, stable=True) if is_word[offset] and logprobs[offset] < math.log(SURE)
    ]
    return int(doubts[retry]) if retry < len(doubts) else NO_FORK
