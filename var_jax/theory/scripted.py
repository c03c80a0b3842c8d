"""A policy that meets Lemma 1's two conditions and no more, and drives the real search kernel.

Each vertex is one word, right or wrong. A mistake shows a step after it is made, so that a backtrack can fall short.
Like a real policy, this one sees only its path (appendix B.1).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from var_jax.search import rows as search_rows
from var_jax.search.kernel import Rules, decode_slice
from var_jax.search.rows import Rows
from var_jax.trajectory import grammar
from var_jax.trajectory.kinds import KINDS, Kind, bits, token_mask

RIGHT, WRONG = Kind.TEXT, KINDS  # Every other token's id is its kind.
_KINDS = np.array([*range(KINDS), Kind.TEXT], np.int32)
_CLOSERS = [Kind.PERCEPTION_END, Kind.NODE_END, Kind.ANSWER_END]
MAX_TOKENS = 1_000_000


class Script(NamedTuple):
    steps: Any  # Of the right chain.
    right: Any  # The chance that a step on a right path is right.
    recovers: Any  # The chance of a backtrack once a mistake shows. Otherwise it answers.
    slips: Any = 0.0  # The chance that a backtrack misses the deepest right vertex,
    slip: Any = 0  # by so many levels: -1 is too far, and 1 not far enough.


class Seen(NamedTuple):
    """What the policy knows of a row's path, and a count for the experiment."""

    sound: Any  # The depth down to which the path is right.
    leaves: Any  # Backtracks so far.


class Outcomes(NamedTuple):
    succeeded: Bool[np.ndarray, " trials"]
    leaves: Int[np.ndarray, " trials"]
    cut: Bool[np.ndarray, " trials"]  # By `MAX_TOKENS`, which the lemma does not have.


def _either(chance: Any, this: Any, other: Any) -> Float[Array, " vocab"]:
    return chance * jax.nn.one_hot(this, len(_KINDS)) + (1 - chance) * jax.nn.one_hot(other, len(_KINDS))


def _target_digit(script: Script, row: Rows, sound: Int[Array, ""]) -> Float[Array, " vocab"]:
    """The next digit of where to land, given those written."""
    targets = jnp.stack([sound, (sound + script.slip).clip(0, row.depth - 1)])
    is_first = row.token == Kind.BACKTRACK
    chances = jnp.stack([1 - script.slips, script.slips]) * (is_first | (targets // 10 == row.token))
    return chances @ jax.nn.one_hot(jnp.where(is_first, targets // 10, targets % 10), len(_KINDS))


def _next(script: Script, seen: Seen, row: Rows, allowed: Int[Array, ""]) -> tuple[Float[Array, " vocab"], Seen]:
    def may(kind: Kind) -> Bool[Array, ""]:
        return allowed & bits([kind]) != 0

    wrote = (row.token == RIGHT) | (row.token == WRONG)
    extended = wrote & (row.token == RIGHT) & (seen.sound == row.depth)
    sound = jnp.where(
        extended, row.depth + 1, jnp.minimum(seen.sound, row.depth + 1 - may(Kind.DONE) - may(Kind.PERCEPTION))
    )
    is_sound, shows = sound >= row.depth, row.depth >= sound + 2

    word = _either(is_sound * jnp.where(row.depth < script.steps, script.right, 1.0), RIGHT, WRONG)
    onward = _either(jnp.where(is_sound, row.depth < script.steps, True).astype(float), Kind.NODE, Kind.DONE)
    step = jnp.where(shows, _either(script.recovers, Kind.BACKTRACK, Kind.DONE), onward)
    closer = jnp.zeros(len(_KINDS)).at[jnp.array(_CLOSERS)].set(1)
    chances = jnp.select(
        [wrote, may(Kind.TEXT), may(Kind.DONE)], [closer, word, step], _target_digit(script, row, sound)
    )
    # Where the grammar allows none of these, it has left one token.
    logits = jnp.where(token_mask(allowed, jnp.asarray(_KINDS)), jnp.log(chances + 1e-30), -jnp.inf)
    return jax.nn.log_softmax(logits), Seen(sound, seen.leaves + (row.token == Kind.BACKTRACK))


@jax.jit
def _search(script: Script, rows: Rows, rules: Rules) -> tuple[Array, Array, Array]:
    def next_token(seen: Seen, rows: Rows, allowed: Array, _: Array) -> tuple[Array, Seen]:
        return jax.vmap(functools.partial(_next, script))(seen, rows, allowed)

    nothing = jnp.zeros_like(rows.depth)
    _, rows, seen = decode_slice(next_token, Seen(nothing, nothing), rows, rules, jnp.asarray(_KINDS))
    return seen.sound > script.steps, seen.leaves, rows.cut  # The answer is one more vertex.


def simulate(script: Script, max_children: int, max_depth: int, trials: int, seed: int = 0) -> Outcomes:
    rows = search_rows.idle_rows(trials, max_depth, capacity=1)  # No log is kept.
    for row in range(trials):
        search_rows.start(rows, row, phase=grammar.START, token=Kind.BLANK, images=0, seed=(seed, row))
    rules = Rules(max_children, max_depth, MAX_TOKENS, MAX_TOKENS, temperature=1.0, backtrack=True, validate=False)
    return Outcomes(*map(np.asarray, _search(script, rows, rules)))
