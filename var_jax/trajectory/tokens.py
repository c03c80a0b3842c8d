"""A vertex as token ids, and back. Structure is read from ids alone, because ordinary tokens can spell a tag."""

import itertools
from collections.abc import Sequence
from typing import Protocol

from var_jax.trajectory.kinds import SPELLINGS, Kind
from var_jax.trajectory.reply import Box, Evidence, Role, Vertex
from var_jax.trajectory.text import read_evidence


class Vocabulary(Protocol):
    ids: dict[int, int]  # The token of each kind that has just one.

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...


# The tags before and after each role's content.
_WRAPPERS: dict[Role, tuple[list[int], list[int]]] = {
    Role.PERCEPTION: ([Kind.PERCEPTION], [Kind.PERCEPTION_END, Kind.THINK]),
    Role.NODE: ([Kind.NODE], [Kind.NODE_END]),
    Role.BACKTRACK: ([Kind.BACKTRACK], []),
    Role.ANSWER: ([Kind.DONE, Kind.THINK_END, Kind.ANSWER], [Kind.ANSWER_END, Kind.END_OF_TURN]),
}
OPENERS = {before[0]: role for role, (before, _) in _WRAPPERS.items()}
_KIND_OF = {spelling: kind for kind, spelling in SPELLINGS.items()}


def _opening(role: Role, depth: int) -> list[int]:
    return _WRAPPERS[role][0] + (list(divmod(depth, 10)) if role == Role.NODE else [])


def write_tokens(vertex: Vertex, vocabulary: Vocabulary) -> list[int]:
    """The ids that the grammar would have produced for this vertex."""

    def spell(kinds: Sequence[int]) -> list[int]:
        return [vocabulary.ids[kind] for kind in kinds]

    ids = spell(_opening(vertex.role, vertex.depth))
    for part in vertex.evidence:
        if isinstance(part, Box):
            ids += spell([Kind.BOX, *(_KIND_OF[character] for character in str(part)), Kind.BOX_END])
        else:
            ids += vocabulary.encode(part)
    return ids + spell(_WRAPPERS[vertex.role][1])


def read_tokens(role: Role, ids: Sequence[int], kinds: Sequence[int], vocabulary: Vocabulary) -> Evidence:
    """The evidence in a closed vertex's tokens."""
    if role == Role.PLAIN:
        return read_evidence(vocabulary.decode(ids[:-1] if kinds[-1] in (Kind.END_OF_TURN, Kind.END_OF_TEXT) else ids))
    start, stop = len(_opening(role, 0)), len(ids) - len(_WRAPPERS[role][1])
    cuts = [
        index + (kinds[index] == Kind.BOX_END)
        for index in range(start, stop)
        if kinds[index] in (Kind.BOX, Kind.BOX_END)
    ]
    parts: list[str | Box] = []
    for left, right in itertools.pairwise([start, *cuts, stop]):
        if left < right:
            text = vocabulary.decode(ids[left:right])
            parts += read_evidence(text) if kinds[left] == Kind.BOX else [text]
    return tuple(parts)
