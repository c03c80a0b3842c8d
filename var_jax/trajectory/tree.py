"""The token tree: the one structure behind prompts, cold-start examples and GRPO groups.

A tree is written as nested `Span`s and laid out depth first, so that token i sees token j exactly when
`j <= i < end[j]`. A prompt `p q` with the replies `a b` and `c`:

    token     p  q  a  b  c
    parent   -1  0  1  2  1
    end       5  5  4  4  5
    position  0  1  2  3  2

Token i is predicted from the hidden state of `parent[i]`.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike

from var_jax.trajectory.kinds import ANY

# An image cut into the squares that become one token each.
Cells = UInt8[np.ndarray, "rows columns side side 3"]
Features = Float[np.ndarray, "rows columns width"]  # What the vision tower makes of them.


def has_pixels(image: Cells | Features) -> bool:
    return image.dtype == np.uint8


class Targets(NamedTuple):
    """What a loss knows of each token: a scalar for a whole span, or an array with an entry a token."""

    weight: Any = 0.0
    allowed: Any = ANY  # The kinds that the token was drawn from, as bits.
    advantage: Any = 0.0
    sampler_logprob: Any = 0.0
    reply: Any = -1  # Which of its group's replies the token belongs to.


_TARGET_TYPES = Targets(np.float32, np.int32, np.float32, np.float32, np.int32)
CONTEXT = Targets()
LEARNT = Targets(weight=1.0)


@dataclasses.dataclass(frozen=True, eq=False)
class Span:
    """A run of text tokens, or one image's placeholders, with the branches that follow its last token."""

    tokens: Sequence[int]
    targets: Targets = CONTEXT
    children: Sequence["Span"] = ()
    image: Cells | Features | None = None

    def __len__(self) -> int:
        return len(self.tokens) + sum(map(len, self.children))

    @property
    def depth(self) -> int:
        """The tokens on its longest path."""
        return len(self.tokens) + max((child.depth for child in self.children), default=0)

    @property
    def weight(self) -> float:
        """Of all its targets."""
        own = self.targets.weight
        total = np.sum(own, dtype=float) if np.ndim(own) else own * len(self.tokens)
        return total + sum(child.weight for child in self.children)

    @property
    def images(self) -> list[Cells | Features]:
        own = [] if self.image is None else [self.image]
        return own + [image for child in self.children for image in child.images]


def chain(spans: Sequence[Span], branches: Sequence[Span] = ()) -> Span:
    """Each span under the one before it, and `branches` under the last."""
    for span in reversed(spans):
        branches = [Span(span.tokens, span.targets, (*span.children, *branches), span.image)]
    return branches[0]


@dataclasses.dataclass(frozen=True, eq=False)
class TokenTree:
    """One or more trees, laid out side by side."""

    tokens: Int[np.ndarray, " tokens"]
    positions: Int[np.ndarray, "tokens 3"]  # M-RoPE's time, height and width.
    parent: Int[np.ndarray, " tokens"]
    end: Int[np.ndarray, " tokens"]
    targets: Targets
    images: list[tuple[int, Cells | Features]]  # Each with the index of its first placeholder.


def lay_out(roots: Sequence[Span], length: int | None = None) -> TokenTree:
    """Lays trees out depth first, padded to `length` with tokens that see only themselves."""
    length = sum(map(len, roots)) if length is None else length
    index = np.arange(length, dtype=np.int32)
    defaults = (np.full(length, default, dtype) for default, dtype in zip(CONTEXT, _TARGET_TYPES, strict=True))
    tree = TokenTree(
        np.zeros_like(index),
        np.zeros((length, 3), np.int32),
        np.full_like(index, -1),
        index + 1,
        Targets(*defaults),
        [],
    )

    def place(span: Span, start: int, parent: int, position: int) -> int:
        stop = start + len(span.tokens)
        tree.tokens[start:stop] = span.tokens
        tree.parent[start:stop] = index[start:stop] - 1
        tree.parent[start] = parent
        if span.targets is not CONTEXT:
            for column, values in zip(tree.targets, span.targets, strict=True):
                column[start:stop] = values
        offsets: ArrayLike
        if span.image is None:
            offsets, extent = index[: stop - start, None], stop - start
        else:
            grid = span.image.shape[:2]
            offsets, extent = np.indices((1, *grid)).reshape(3, -1).T, max(grid)
            tree.images.append((start, span.image))
        tree.positions[start:stop] = np.add(position, offsets)
        end = stop
        for child in span.children:
            end = place(child, end, stop - 1, position + extent)
        tree.end[start:stop] = end
        return end

    start = 0
    for root in roots:
        start = place(root, start, -1, 0)
    return tree
