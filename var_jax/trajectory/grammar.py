"""The grammar of a reply, as an automaton over token kinds.

    reply    = <visual_perception> evidence </visual_perception> <think> step* <done> </think>
               <answer> text </answer> <|im_end|>
    step     = <node> depth evidence </node>  |  <backtrack> depth
    evidence = ( text | <box> image? [x1,y1,x2,y2] </box> )+

`depth` and `image` are two digits wide. Plain mode is one more phase of the same automaton.
"""

import functools
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from var_jax.trajectory.kinds import DIGITS, KINDS, Kind, bits

MAX_NUMBER = 99  # The largest depth or image index.
COORDINATE_DIGITS = 5
ANSWER_RESERVE = 8  # Tokens kept back for the answer's text.

_WORDS = (*DIGITS, Kind.TEXT, Kind.LEFT_BRACKET, Kind.COMMA, Kind.RIGHT_BRACKET)
_Edges = dict[str, dict[int, str]]


def _on(kinds: Iterable[int], phase: str) -> dict[int, str]:
    return dict.fromkeys(kinds, phase)


def _text(name: str, closer: Kind, after: str) -> _Edges:
    """Text that cannot close while it is blank."""
    return {
        f"{name} empty": {**_on(_WORDS, name), Kind.BLANK: f"{name} empty"},
        name: {**_on(_WORDS, name), Kind.BLANK: name, closer: after},
    }


def _evidence(name: str, closer: Kind, after: str) -> _Edges:
    edges, box = _text(name, closer, after), f"{name} box"
    edges[name][Kind.BOX] = edges[f"{name} empty"][Kind.BOX] = f"{box} image tens"
    edges[f"{box} image tens"] = {**_on(DIGITS, f"{box} image units"), Kind.LEFT_BRACKET: f"{box} 0.0"}
    edges[f"{box} image units"] = _on(DIGITS, f"{box} bracket")
    edges[f"{box} bracket"] = {Kind.LEFT_BRACKET: f"{box} 0.0"}
    for corner in range(4):
        onward = _on([Kind.COMMA], f"{box} {corner + 1}.0") if corner < 3 else _on([Kind.RIGHT_BRACKET], f"{box} end")
        for written in range(COORDINATE_DIGITS + 1):
            more = _on(DIGITS, f"{box} {corner}.{written + 1}") if written < COORDINATE_DIGITS else {}
            edges[f"{box} {corner}.{written}"] = more | (onward if written else {})
    edges[f"{box} end"] = {Kind.BOX_END: name}
    return edges


_STOPS = (Kind.END_OF_TURN, Kind.END_OF_TEXT)
_EDGES: _Edges = {
    "end": {},
    "start": {Kind.PERCEPTION: "perception empty"},
    **_evidence("perception", Kind.PERCEPTION_END, "think"),
    "think": {Kind.THINK: "step"},
    "step": {Kind.NODE: "depth tens", Kind.BACKTRACK: "target tens", Kind.DONE: "done"},
    "depth tens": _on(DIGITS, "depth units"),
    "depth units": _on(DIGITS, "node empty"),
    **_evidence("node", Kind.NODE_END, "step"),
    "target tens": _on(DIGITS, "target units"),
    "target units": _on(DIGITS, "retreat"),
    "retreat": {},  # The search, not a token, leads out of this phase.
    "done": {Kind.THINK_END: "open answer"},
    "open answer": {Kind.ANSWER: "answer empty"},
    **_text("answer", Kind.ANSWER_END, "end of turn"),
    "end of turn": {Kind.END_OF_TURN: "end"},
    "plain": _on(set(range(KINDS)) - {Kind.BANNED, Kind.BACKTRACK}, "plain") | _on(_STOPS, "end"),
}
_PHASES = list(_EDGES)
END, START, STEP, RETREAT, PLAIN = map(_PHASES.index, ("end", "start", "step", "retreat", "plain"))


@functools.cache
def _reserve(phase: str) -> int:
    """The tokens to have in hand in a phase, so that the reply can still be closed."""
    if phase in ("end", "plain"):
        return 0
    if phase in ("step", "retreat"):
        return 1 + _reserve("done") if phase == "step" else _reserve("start")
    onward = {after for kind, after in _EDGES[phase].items() if after != phase and kind != Kind.BOX}
    # The longest way on, so that an open box is never cut short into wrong coordinates.
    return max(map(_reserve, onward)) + (ANSWER_RESERVE if phase == "answer empty" else 1)


def _phases_named(*endings: str) -> Bool[np.ndarray, " phases"]:
    return np.array([phase.endswith(endings) for phase in _PHASES])


RESERVE = np.array([_reserve(phase) for phase in _PHASES], np.int32)
MIN_TOKENS = int(RESERVE[START])
_LEGAL = np.array([bits(edges) for edges in _EDGES.values()], np.int32)
_NEXT = np.array([[_PHASES.index(edges.get(k, "end")) for k in range(KINDS)] for edges in _EDGES.values()], np.int32)
_DIGIT_BITS = bits(DIGITS)


def advance(phase: Int[Array, ""], kind: Int[Array, ""]) -> Int[Array, ""]:
    return jnp.asarray(_NEXT)[phase, kind]


def allowed_kinds(
    phase: Int[Array, ""],
    previous: Int[Array, ""],
    depth: Int[Array, ""],
    images: Int[Array, ""],
    may_deepen: Bool[Array, ""],
    may_backtrack: Bool[Array, ""],
) -> Int[Array, ""]:
    """The kinds that may follow a token of kind `previous`, under a vertex at `depth`, as bits."""

    def within(*endings: str) -> Bool[Array, ""]:
        return jnp.asarray(_phases_named(*endings))[phase]

    # A node states its own depth, a backtrack that of a proper ancestor, and a box one of the images.
    low = jnp.where(within("depth tens", "depth units"), depth + 1, 0)
    high = jnp.select([low > 0, within("target tens", "target units")], [low, depth - 1], images - 1)
    first = jnp.select([within("tens"), within("units")], [low // 10, low - 10 * previous], 0).clip(0, 9)
    last = jnp.select([within("tens"), within("units")], [high // 10, high - 10 * previous], 9).clip(0, 9)
    banned = _DIGIT_BITS & ~((2 << last) - (1 << first))

    banned |= within("image tens") * jnp.where(images > 1, bits([Kind.LEFT_BRACKET]), _DIGIT_BITS)
    banned |= ((images == 0) & (phase != PLAIN)) * bits([Kind.BOX])
    banned |= ~may_deepen * bits([Kind.NODE]) | ~may_backtrack * bits([Kind.BACKTRACK])
    return jnp.asarray(_LEGAL)[phase] & ~banned


def affordable_kinds(phase: Int[Array, ""], remaining: Int[Array, ""]) -> Int[Array, ""]:
    """The kinds after which `remaining` tokens still close the reply, as bits."""
    return jnp.sum((jnp.asarray(RESERVE[_NEXT])[phase] < remaining) << jnp.arange(KINDS))
