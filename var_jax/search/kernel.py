"""The decode loop: forward, mask, sample, advance the grammar, and carry out backtracks.

All but `decode_slice` is written for one row and vectorised over the batch.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from var_jax.search.rows import NO_FORK, Log, Path, Rows
from var_jax.search.settings import SearchSettings
from var_jax.trajectory import grammar
from var_jax.trajectory.kinds import token_mask

Memory = TypeVar("Memory")
# Takes its memory, the rows, their allowed kinds and a temperature; gives next-token log-probs and its new memory.
NextToken = Callable[[Memory, Rows, Int[Array, " rows"], Array], tuple[Float[Array, "rows vocab"], Memory]]

_TOKEN_STREAM = 1 << 20  # Keeps the keys of a vertex's tokens apart from those of its children.
_BLOCKS = 64


class Rules(NamedTuple):
    """The settings as arrays, so that changing one does not recompile."""

    max_children: Any
    max_depth: Any
    max_tokens: Any
    slice_tokens: Any
    temperature: Any
    backtrack: Any
    validate: Any

    @classmethod
    def of(cls, settings: SearchSettings) -> "Rules":
        limits = settings.max_children, settings.max_depth, settings.max_tokens, settings.slice_tokens
        return cls(*limits, float(settings.temperature), settings.backtrack, bool(settings.active_validators))


def decode_slice(
    next_token: NextToken[Memory], memory: Memory, rows: Rows, rules: Rules, kinds: Int[Array, " vocab"]
) -> tuple[Int[Array, ""], Rows, Memory]:
    """Decodes up to `rules.slice_tokens` tokens a row; fewer if all rows end or wait for verdicts. Says how many."""
    temperature = jnp.where(rules.temperature > 0, rules.temperature, 1.0)
    allow = jax.vmap(functools.partial(_allowed, rules=rules, kinds=kinds))
    extend = jax.vmap(functools.partial(_extend, rules=rules, kinds=kinds))
    retreat = jax.vmap(functools.partial(_retreat, rules=rules))

    def step(state: tuple[Array, Rows, Memory]) -> tuple[Array, Rows, Memory]:
        count, rows, memory = state
        allowed, cut = allow(rows)
        logprobs, memory = next_token(memory, rows, allowed, temperature)
        return count + 1, retreat(extend(rows, logprobs, allowed, cut)), memory

    def unfinished(state: tuple[Array, Rows, Memory]) -> Bool[Array, ""]:
        return (state[0] < rules.slice_tokens) & decoding(state[1]).any()

    return jax.lax.while_loop(unfinished, step, (jnp.int32(0), retreat(rows), memory))


def decoding(rows: Rows) -> Bool[Array, "..."]:
    return (rows.phase != grammar.END) & (rows.phase != grammar.RETREAT)


def _allowed(row: Rows, rules: Rules, kinds: Int[Array, " vocab"]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
    """The kinds that may come next, and whether the token budget has ruled any out."""
    may_backtrack = rules.backtrack & ~row.exhausted & ~row.cut
    legal = grammar.allowed_kinds(
        row.phase, kinds[row.token], row.depth, row.images, row.depth < rules.max_depth, may_backtrack
    )
    allowed = legal & grammar.affordable_kinds(row.phase, rules.max_tokens - row.spent)
    return allowed, row.cut | (allowed != legal)


def _vertex_key(row: Rows) -> Array:
    """The open vertex's key depends on its place in the tree alone, not on when or where it is decoded."""
    parent = jax.random.wrap_key_data(row.path.key[row.depth], impl="threefry2x32")
    return jax.random.fold_in(parent, row.path.children[row.depth])


@jax.named_scope("sample")
def _sample(row: Rows, logprobs: Float[Array, " vocab"], mask: Bool[Array, " vocab"], rules: Rules) -> Int[Array, ""]:
    offset, fork = row.length - row.path.length[row.depth], row.path.fork[row.depth]
    key = jax.random.fold_in(_vertex_key(row), _TOKEN_STREAM + offset)
    # A retry sees the context that the first try saw, so it must either sample or fork.
    greedy = (rules.temperature == 0) & ((row.path.children[row.depth] == 0) | (fork != NO_FORK))
    repeat = jnp.where(offset == fork, row.log.token[row.path.spent[row.depth] + offset], -1)
    logprobs = jnp.where(jnp.arange(len(mask)) == repeat, -jnp.inf, logprobs)  # Taken only if the mask leaves no other.
    # First a block of tokens and then one of it: the same distribution, from far fewer random numbers.
    blocks = jnp.where(mask, jnp.nan_to_num(logprobs), -jnp.inf).reshape(math.gcd(len(mask), _BLOCKS), -1)
    across, within = jnp.split(jnp.where(greedy, 0.0, jax.random.gumbel(key, (sum(blocks.shape),))), [len(blocks)])
    block = jnp.argmax(jnp.where(greedy, blocks.max(1), jax.nn.logsumexp(blocks, 1)) + across)
    return block * len(within) + jnp.argmax(blocks[block] + within)


def _extend(
    row: Rows,
    logprobs: Float[Array, " vocab"],
    allowed: Int[Array, ""],
    cut: Bool[Array, ""],
    rules: Rules,
    kinds: Int[Array, " vocab"],
) -> Rows:
    """Draws one token and appends it. A row that has ended or waits is left as it is."""
    token = _sample(row, logprobs, token_mask(allowed, kinds), rules)
    length, spent, phase = row.length + 1, row.spent + 1, grammar.advance(row.phase, kinds[token])
    overrun = (phase == grammar.PLAIN) & (spent == rules.max_tokens)  # The grammar's own phases never overrun.
    phase, cut = jnp.where(overrun, grammar.END, phase), cut | overrun

    closes = (phase == grammar.STEP) | (phase == grammar.END)
    pending = rules.validate & ~cut & ~row.exhausted
    vertex = Path(token, length, spent, phase, jax.random.key_data(_vertex_key(row)), 0, pending, NO_FORK)
    path = jax.tree.map(lambda column, value: _set(column, row.depth + 1, value), row.path, vertex)
    children = _set(path.children, row.depth, row.path.children[row.depth] + 1)
    path = path._replace(children=children, fork=_set(path.fork, row.depth, NO_FORK))

    # Slots past `spent` mean nothing, so an idle row may write there too.
    entry = Log(token, row.depth, allowed, logprobs[token])
    log = jax.tree.map(lambda column, value: column.at[row.spent].set(value, mode="drop"), row.log, entry)
    extended = row._replace(
        phase=phase,
        token=token,
        length=length,
        spent=spent,
        depth=row.depth + closes,
        target=10 * kinds[row.token] + kinds[token],  # Read only after a backtrack's two digits.
        cut=cut,
        path=_choose(closes, path, row.path),
    )
    return _choose(decoding(row), extended, row)._replace(log=log)


def _retreat(row: Rows, rules: Rules) -> Rows:
    """Carries out a backtrack: to the target or, if that is full, to the nearest vertex above it with a try left.

    If there is none, the search settles for a complete attempt, or else goes on from where it is, unvalidated.
    It waits while verdicts are pending, because decoding on would overwrite the cache that a rejection returns to.
    """
    depths = jnp.arange(len(row.path.children))
    affordable = jnp.asarray(grammar.RESERVE)[row.path.phase] <= rules.max_tokens - row.spent
    landing = jnp.where(
        (depths <= row.target) & (row.path.children < rules.max_children) & affordable, depths, -1
    ).max()
    exhausted = landing < 0
    depth = jnp.where(exhausted, row.depth, landing)
    retreated = row._replace(
        phase=jnp.where(exhausted & row.has_attempt, grammar.END, row.path.phase[depth]),
        token=row.path.token[depth],
        length=row.path.length[depth],
        depth=depth,
        exhausted=exhausted,
    )
    return _choose((row.phase == grammar.RETREAT) & ~row.path.pending.any(), retreated, row)


def _set(column: Array, index: Int[Array, ""], value: Any) -> Array:
    """`column.at[index].set(value)` as a select, which fuses where a scatter would not."""
    here = (jnp.arange(len(column)) == index).reshape(-1, *[1] * (column.ndim - 1))
    return jnp.where(here, jnp.broadcast_to(value, column.shape), column)


def _choose(condition: Bool[Array, ""], this: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), this, other)
