"""One search as the host knows it: the kernel's log, read into vertices."""

import collections
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from var_jax.data.images import Frame, to_original
from var_jax.qwen.tokenizer import Tokenizer
from var_jax.rewards.answers import normalise
from var_jax.search.forks import fork
from var_jax.search.rows import Rows
from var_jax.trajectory.reply import ROOT, Rejection, Reply, Role, Stop, Vertex, ancestry, map_boxes
from var_jax.trajectory.text import reply_at
from var_jax.trajectory.tokens import OPENERS, read_tokens


class Transcript:
    def __init__(self, row: int, frames: Sequence[Frame], tokenizer: Tokenizer, *, plain: bool):
        self.vertices = [ROOT]
        self._row, self._tokenizer, self._plain = row, tokenizer, plain
        self._to_original = functools.partial(to_original, frames=frames)
        self._read = 0

    def read(self, rows: Rows, upto: int) -> None:
        """Adds the vertices that the log holds up to `upto`, where one closes."""
        if upto == self._read:
            return
        tokens, depths, allowed, logprobs = (column[self._row, self._read : upto].tolist() for column in rows.log)
        kinds = self._tokenizer.kinds[np.array(tokens)].tolist()
        starts = [0] if self._plain else [index for index, kind in enumerate(kinds) if kind in OPENERS]
        for part in map(slice, starts, [*starts[1:], len(tokens)]):
            role, depth = Role.PLAIN if self._plain else OPENERS[kinds[part.start]], depths[part.start]
            evidence = map_boxes(read_tokens(role, tokens[part], kinds[part], self._tokenizer), self._to_original)
            self.vertices.append(
                Vertex(role, self._latest(depth), depth + 1, evidence, tokens[part], allowed[part], logprobs[part])
            )
        self._read = upto

    def _latest(self, depth: int) -> int:
        """The vertex at this depth of the current path."""
        return next(
            index
            for index in reversed(range(len(self.vertices)))
            if self.vertices[index].depth == depth and self.vertices[index].role != Role.BACKTRACK
        )

    def reject(self, index: int, rejection: Rejection) -> None:
        """Marks a vertex, and forgets all that was decoded after it."""
        self.vertices[index:] = [dataclasses.replace(self.vertices[index], rejection=rejection)]
        self._read = sum(len(vertex.tokens) for vertex in self.vertices)

    def set_forks(self, rows: Rows) -> None:
        """For each vertex above the one just rejected, since the search may move up to any of them."""
        for depth, index in enumerate([0, *ancestry(self.vertices, len(self.vertices) - 1)[:-1]]):
            retry = rows.path.children[self._row, depth] - 1
            rows.path.fork[self._row, depth] = fork(self.vertices[index + 1], retry, self._tokenizer.kinds)

    def reply(self, rows: Rows) -> Reply:
        self.read(rows, rows.spent[self._row])
        last, cut = self.vertices[-1], rows.cut[self._row]
        # A whole attempt, though rejected, is worth more than a retry that the budget had to close.
        if rows.has_attempt[self._row] and (cut or last.role != Role.ANSWER or last.rejection):
            return reply_at(self.vertices, self._best_attempt(), Stop.TRIES)
        stop = Stop.BUDGET if cut else Stop.TRIES if rows.exhausted[self._row] else Stop.DONE
        return reply_at(self.vertices, len(self.vertices) - 1, stop)

    def _best_attempt(self) -> int:
        """Of the rejected answers: the best scored, then the most often given, then the first."""
        attempts = {i: v.rejection for i, v in enumerate(self.vertices) if v.role == Role.ANSWER and v.rejection}
        answers = {index: normalise(self.vertices[index].content) for index in attempts}
        votes = collections.Counter(answers.values())
        return max(attempts, key=lambda index: (attempts[index].score, votes[answers[index]]))
