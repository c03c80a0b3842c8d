"""Replies written as text: plain-mode output, and the traces in users' records. Every scan is linear."""

import re
from collections.abc import Sequence

from var_jax.errors import require
from var_jax.trajectory.grammar import MAX_NUMBER
from var_jax.trajectory.kinds import TAGS
from var_jax.trajectory.reply import ROOT, Box, Evidence, Reply, Role, Stop, Vertex, ancestry

_NUMBER = r"\s*+(-?[0-9]{1,9}(?:\.[0-9]{1,20})?)\s*+"
_BOX = re.compile(rf"<box>\s*+([0-9]{{1,2}})?\s*+\[{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER}\]\s*+</box>")
_TAG = "|".join(tag for tag in TAGS.values() if "box" not in tag)
_FREE = rf"(?:(?!{_TAG}).)*+"
_FILLED = rf"\s*+(?!{_TAG}).{_FREE}"
_STEP = re.compile(rf"<node>(?:[0-9]{{2}})?+(?P<node>{_FILLED})</node>|<backtrack>\s*+(?P<target>[0-9]{{1,2}})", re.S)
_REPLY = re.compile(
    rf"\s*+<visual_perception>(?P<perception>{_FILLED})</visual_perception>\s*+"
    rf"<think>(?P<think>(?:\s*+(?:{_STEP.pattern}))*+\s*+<done>\s*+|{_FREE})</think>\s*+"
    rf"<answer>(?P<answer>{_FILLED})</answer>\s*+",
    re.S,
)
_THOUGHT = re.compile(rf"\s*+<think>{_FILLED}</think>\s*+<answer>{_FILLED}</answer>\s*+", re.S)


def thinks_then_answers(text: str) -> bool:
    """The format of text-only RL, which has no perception."""
    return _THOUGHT.fullmatch(text) is not None


def well_formed(text: str) -> bool:
    """Whether `text` is a perception, a think block of steps or of free text, and an answer, once each, in order."""
    return _REPLY.fullmatch(text) is not None and not re.search("</?box>", _BOX.sub("", text))


def read_evidence(text: str) -> Evidence:
    parts: list[str | Box] = []
    start = 0
    for match in _BOX.finditer(text):
        image, *corners = match.groups()
        x1, y1, x2, y2 = map(float, corners)
        parts += [text[start : match.start()], Box(x1, y1, x2, y2, int(image) if image else None)]
        start = match.end()
    return tuple(part for part in (*parts, text[start:]) if part)


def block(text: str, name: str) -> str | None:
    """The content of the last closed `<name>` block."""
    before, closed, _ = text.rpartition(f"</{name}>")
    _, opened, content = before.rpartition(f"<{name}>")
    return content if opened and closed else None


def answer_in(text: str) -> str:
    """The answer block of a reply in plain text or, if it has none, all that follows its thinking."""
    if (answer := block(text, "answer")) is None:
        answer = "" if "<answer>" in text else text.rpartition("</think>")[2]
    return "" if "<think>" in answer else answer.strip()  # It was cut off while it thought.


def read_trace(text: str) -> list[Vertex]:
    """A well-formed reply as vertices. Free-text reasoning becomes a node a line."""
    match = _REPLY.fullmatch(text)
    require(
        match and well_formed(text),
        "the trace must read <visual_perception>...</visual_perception><think>...</think><answer>...</answer>, "
        "with each box as <box>[x1,y1,x2,y2]</box>",
    )
    assert match
    steps = [(step["node"], step["target"]) for step in _STEP.finditer(match["think"])]
    if "<done>" not in match["think"]:
        steps = [(f" {line.strip()}", None) for line in match["think"].splitlines() if line.strip()]

    vertices, top = [ROOT, Vertex(Role.PERCEPTION, 0, 1, read_evidence(match["perception"]))], 1
    for node, target in steps:
        depth = vertices[top].depth
        if node:
            require(depth < MAX_NUMBER, f"the trace goes deeper than {MAX_NUMBER} steps")
            vertices.append(Vertex(Role.NODE, top, depth + 1, read_evidence(node)))
            top = len(vertices) - 1
        else:
            require(
                1 <= int(target) < depth, f"the trace backtracks from depth {depth} to {target}, not to an ancestor"
            )
            vertices.append(Vertex(Role.BACKTRACK, top, depth + 1, (f"{int(target):02d}",)))
            top = ancestry(vertices, top)[int(target) - 1]
    return [*vertices, Vertex(Role.ANSWER, top, vertices[top].depth + 1, (match["answer"].strip(),))]


def reply_at(vertices: Sequence[Vertex], leaf: int, stop: Stop) -> Reply:
    """The reply whose path ends at `leaf`. Only a plain vertex is read as text: in a search, tags are ids."""
    last = vertices[leaf]
    if last.role == Role.PLAIN:
        answer = answer_in(last.text)
        perception = read_evidence(block(last.text, "visual_perception") or "")
    else:
        answer = last.content if last.role == Role.ANSWER else ""
        perception = vertices[ancestry(vertices, leaf)[0]].evidence
    return Reply(tuple(vertices), leaf, stop, answer.strip(), perception)
