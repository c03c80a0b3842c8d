"""Traces: the reply that a record demonstrates, and linear reasoning cut into a perception and nodes."""

import itertools
import math
import re
from collections.abc import Callable, Sequence

from var_jax.trajectory.reply import Box, Evidence, map_boxes
from var_jax.trajectory.text import block, read_evidence

MAX_NODES = 8  # With the perception and the answer, that is the default T_max.
# After a full stop, but not that of "1." or "Dr."; or at a line's end.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\w\.)(?<!\b[A-Z][a-z]\.) +(?![a-z ])|(?<=[。！？])|\n")  # noqa: RUF001


def write_evidence(evidence: Evidence) -> str:
    """Unlike a reply's text, this keeps fractions of a pixel."""

    def write(box: Box) -> str:
        corners = ",".join(f"{corner:.6f}".rstrip("0").rstrip(".") for corner in box)
        return f"<box>{'' if box.image is None else f'{box.image:02d}'}[{corners}]</box>"

    return "".join(write(part) if isinstance(part, Box) else part for part in evidence)


def boxes_in(text: str) -> list[Box]:
    """Each once, in order."""
    return list(dict.fromkeys(part for part in read_evidence(text) if isinstance(part, Box)))


def move_boxes(text: str, move: Callable[[Box], Box]) -> str:
    return write_evidence(map_boxes(read_evidence(text), move))


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def write_trace(perception: str, steps: Sequence[str], answer: str) -> str:
    """Neighbouring steps share a node if there are over `MAX_NODES`."""
    size = math.ceil(len(steps) / MAX_NODES) or 1
    merged = [" ".join(steps[start : start + size]) for start in range(0, len(steps), size)]
    nodes = "".join(f"<node>{depth:02d} {step}</node>" for depth, step in enumerate(merged, start=2))
    return f"<visual_perception>{perception}</visual_perception><think>{nodes}<done></think><answer>{answer}</answer>"


def from_reasoning(reasoning: str, answer: str) -> str:
    """The sentences that bring in a box are the perception, and the others are the steps. No word is lost.

    A box that ends its line points at a region, and the next sentence says what is there, so that goes along.
    Reasoning with no box is taken to open with what it sees.
    """
    said, known = sentences(reasoning), set[Box]()
    looks = [False] * (len(said) + 1)
    for index, sentence in enumerate(said):
        if new := set(boxes_in(sentence)) - known:
            known |= new
            looks[index], looks[index + 1] = True, sentence.endswith("</box>")
    looks[0] |= not known
    steps = [sentence for sentence, looking in zip(said, looks, strict=False) if not looking]
    return write_trace(" ".join(itertools.compress(said, looks)), steps, answer)


def from_reply(text: str) -> str:
    """A well-formed reply, with free text in its think block cut into nodes.

    The geometric validator rejects a node whose box is not in the perception, so such a box is added there.
    """
    perception, think, answer = (block(text, name) or "" for name in ("visual_perception", "think", "answer"))
    if "<done>" in think:
        return text.strip()
    seen = set(boxes_in(perception))
    late = write_evidence(tuple(box for box in boxes_in(think) if box not in seen))
    return write_trace(perception.strip() + late, sentences(think), answer.strip())
