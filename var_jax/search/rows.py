"""The state of a batch of searches. The kernel advances it; between slices the host edits it in place."""

from typing import Any, NamedTuple

import numpy as np

from var_jax.trajectory import grammar

NO_FORK = -1


class Path(NamedTuple):
    """The vertices from the root down, indexed by depth. Each is as it stood when it closed."""

    token: Any  # Its last token.
    length: Any  # The path's length up to there.
    spent: Any  # The tree's length up to there.
    phase: Any  # The grammar's phase after it.
    key: Any  # Its random key.
    children: Any
    pending: Any  # Whether it awaits the validators.
    fork: Any  # The offset at which its next child must leave its first one.


class Log(NamedTuple):
    """Every token of the tree, in creation order, which is also depth-first order."""

    token: Any
    depth: Any  # Of the vertex that the token's vertex hangs under.
    allowed: Any
    logprob: Any


class Rows(NamedTuple):
    """Every array has a leading axis of rows."""

    phase: Any
    token: Any  # The next input: the path's last token, at first the prompt's.
    length: Any  # Of the path. `token` goes into this slot of the row's cache.
    spent: Any  # Tokens in the whole tree.
    depth: Any  # Of the deepest closed vertex on the path.
    target: Any  # The depth that a backtrack aims at.
    images: Any
    cut: Any  # The token budget has begun to close the reply.
    exhausted: Any  # No vertex had a try left to return to.
    has_attempt: Any  # A complete attempt, though rejected, exists.
    path: Path
    log: Log


def idle_rows(count: int, max_depth: int, capacity: int) -> Rows:
    def zeros(*shape: int, dtype: type = np.int32) -> np.ndarray:
        return np.zeros((count, *shape), dtype)

    levels = max_depth + 2  # With the root, and an answer under the deepest node.
    return Rows(
        phase=zeros() + grammar.END,
        **{name: zeros() for name in ("token", "length", "spent", "depth", "target", "images")},
        **{name: zeros(dtype=bool) for name in ("cut", "exhausted", "has_attempt")},
        path=Path(
            **{name: zeros(levels) for name in ("token", "length", "spent", "phase", "children", "fork")},
            key=zeros(levels, 2, dtype=np.uint32),
            pending=zeros(levels, dtype=bool),
        ),
        log=Log(zeros(capacity), zeros(capacity), zeros(capacity), zeros(capacity, dtype=np.float32)),
    )


def start(rows: Rows, row: int, *, phase: int, token: int, images: int, seed: tuple[int, ...]) -> None:
    """Begins a search under a prompt that ends in `token`."""
    for counter in (rows.length, rows.spent, rows.depth, rows.cut, rows.exhausted, rows.has_attempt, *rows.path):
        counter[row] = 0
    rows.phase[row] = rows.path.phase[row, 0] = phase
    rows.token[row] = rows.path.token[row, 0] = token
    rows.images[row], rows.path.fork[row] = images, NO_FORK
    rows.path.key[row, 0] = np.random.SeedSequence(seed).generate_state(2)


def reject(rows: Rows, row: int, depth: int, target: int) -> None:
    """Undoes all that followed the close of the vertex at `depth`, and has the kernel backtrack from there."""
    rows.has_attempt[row] |= rows.path.phase[row, depth] == grammar.END
    rows.spent[row], rows.depth[row], rows.cut[row] = rows.path.spent[row, depth], depth, False
    rows.path.children[row, depth] = 0
    rows.phase[row], rows.target[row] = grammar.RETREAT, target
