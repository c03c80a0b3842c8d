"""A reply: the tree of vertices that a search made, and the path through it that survived."""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Box:
    """A rectangle in pixels. It unpacks as `x1, y1, x2, y2`."""

    x1: float
    y1: float
    x2: float
    y2: float
    image: int | None = None  # Which image it is on, from 0, when there are several.

    def __iter__(self) -> Iterator[float]:
        return iter((self.x1, self.y1, self.x2, self.y2))

    def __str__(self) -> str:
        return ("" if self.image is None else f"{self.image:02d}") + "[{},{},{},{}]".format(*map(round, self))

    def to_list(self) -> list[float]:
        return [*self] if self.image is None else [*self, self.image]


Evidence = tuple[str | Box, ...]


class Role(enum.StrEnum):
    ROOT = "root"
    PERCEPTION = "perception"
    NODE = "node"
    BACKTRACK = "backtrack"
    ANSWER = "answer"
    PLAIN = "plain"  # A whole reply decoded without the grammar.


class Stop(enum.StrEnum):
    DONE = "done"
    TRIES = "tries"  # No vertex had a try left, or too few tokens were left for one.
    BUDGET = "budget"  # The token budget had to close the reply.


# How each role is written, around its depth and its content.
FORMS = {
    Role.ROOT: "",
    Role.PERCEPTION: "<visual_perception>{content}</visual_perception><think>",
    Role.NODE: "<node>{depth:02d}{content}</node>",
    Role.BACKTRACK: "<backtrack>{content}",
    Role.ANSWER: "<done></think><answer>{content}</answer>",
    Role.PLAIN: "{content}",
}


@dataclasses.dataclass(frozen=True)
class Rejection:
    """A validator's verdict against a vertex."""

    validator: str
    reason: str
    score: float = 0.0  # Ranks complete attempts when tries run out.
    back_to: int | None = None  # The depth to return to; by default the parent's.


@dataclasses.dataclass(frozen=True)
class Vertex:
    role: Role
    parent: int  # Vertices are numbered in creation order, from the root's 0.
    depth: int
    evidence: Evidence = ()
    tokens: Sequence[int] = ()
    allowed: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    rejection: Rejection | None = None

    @property
    def boxes(self) -> list[Box]:
        return [part for part in self.evidence if isinstance(part, Box)]

    @property
    def content(self) -> str:
        """The evidence with no tags."""
        return "".join(map(str, self.evidence)).strip()

    @property
    def text(self) -> str:
        content = "".join(f"<box>{part}</box>" if isinstance(part, Box) else part for part in self.evidence)
        return FORMS[self.role].format(depth=self.depth, content=content)


ROOT = Vertex(Role.ROOT, parent=-1, depth=0)


def map_boxes(evidence: Evidence, move: Callable[[Box], Box]) -> Evidence:
    return tuple(move(part) if isinstance(part, Box) else part for part in evidence)


def ancestry(vertices: Sequence[Vertex], leaf: int) -> list[int]:
    """The vertices from the root's child down to `leaf`."""
    return [*ancestry(vertices, vertices[leaf].parent), leaf] if leaf else []


def surviving(vertices: Sequence[Vertex]) -> list[Vertex]:
    """The path to a trace's last vertex."""
    return [vertices[index] for index in ancestry(vertices, len(vertices) - 1)]


@dataclasses.dataclass(frozen=True)
class Reply:
    """Boxes, in `boxes` and in `text` alike, are in pixels of the original images."""

    vertices: tuple[Vertex, ...]
    leaf: int  # Where the surviving path ends.
    stop: Stop
    answer: str
    perception: Evidence

    def __repr__(self) -> str:
        return f"Reply(answer={self.answer!r}, boxes={[box.to_list() for box in self.boxes]}, stop='{self.stop}')"

    @property
    def path(self) -> list[Vertex]:
        return [self.vertices[index] for index in ancestry(self.vertices, self.leaf)]

    @property
    def text(self) -> str:
        return "".join(vertex.text for vertex in self.path)

    @property
    def boxes(self) -> list[Box]:
        return [part for part in self.perception if isinstance(part, Box)]

    @property
    def token_ids(self) -> list[int]:
        return [token for vertex in self.path for token in vertex.tokens]

    @property
    def logprobs(self) -> list[float]:
        return [logprob for vertex in self.path for logprob in vertex.logprobs]

    @property
    def tokens_spent(self) -> int:
        return sum(len(vertex.tokens) for vertex in self.vertices)

    @property
    def backtracks(self) -> int:
        """The policy's own."""
        return sum(vertex.role == Role.BACKTRACK for vertex in self.vertices)

    @property
    def rejections(self) -> int:
        return sum(vertex.rejection is not None for vertex in self.vertices)

    def to_json(self) -> dict[str, Any]:
        kept = {0, *ancestry(self.vertices, self.leaf)}
        tree = [
            {
                "id": index,
                "parent": vertex.parent if index else None,
                "depth": vertex.depth,
                "role": vertex.role,
                "text": vertex.content,
                "boxes": [box.to_list() for box in vertex.boxes],
                "kept": index in kept,
                "rejection": vertex.rejection and dataclasses.asdict(vertex.rejection),
            }
            for index, vertex in enumerate(self.vertices)
        ]
        boxes = [box.to_list() for box in self.boxes]
        return {"answer": self.answer, "boxes": boxes, "text": self.text, "stop": self.stop, "tree": tree}
