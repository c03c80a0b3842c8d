"""Token kinds: all that the grammar knows of a vocabulary.

There are 31, so a set of allowed tokens is one int32 with a bit for each kind. The sampler stores that integer
beside each token, and the trainer masks by it again.
"""

import enum
from collections.abc import Iterable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class Kind(enum.IntEnum):
    """Kinds 0 to 9 are the digits themselves."""

    TEXT = 10
    BLANK = enum.auto()  # Whitespace alone.
    LEFT_BRACKET = enum.auto()
    COMMA = enum.auto()
    RIGHT_BRACKET = enum.auto()
    PERCEPTION = enum.auto()
    PERCEPTION_END = enum.auto()
    THINK = enum.auto()
    THINK_END = enum.auto()
    NODE = enum.auto()
    NODE_END = enum.auto()
    BACKTRACK = enum.auto()
    DONE = enum.auto()
    ANSWER = enum.auto()
    ANSWER_END = enum.auto()
    BOX = enum.auto()
    BOX_END = enum.auto()
    END_OF_TURN = enum.auto()
    END_OF_TEXT = enum.auto()
    CONTROL = enum.auto()  # The base model's other added tokens.
    BANNED = enum.auto()  # Vision placeholders, and embedding rows past the tokenizer.


KINDS = len(Kind) + 10
DIGITS = range(10)
ANY = (1 << KINDS) - 1

TAGS = {
    Kind.PERCEPTION: "<visual_perception>",
    Kind.PERCEPTION_END: "</visual_perception>",
    Kind.THINK: "<think>",
    Kind.THINK_END: "</think>",
    Kind.NODE: "<node>",
    Kind.NODE_END: "</node>",
    Kind.BACKTRACK: "<backtrack>",
    Kind.DONE: "<done>",
    Kind.ANSWER: "<answer>",
    Kind.ANSWER_END: "</answer>",
    Kind.BOX: "<box>",
    Kind.BOX_END: "</box>",
}

# The kinds that hold exactly one token.
SPELLINGS: dict[int, str] = {
    **{digit: str(digit) for digit in DIGITS},
    Kind.LEFT_BRACKET: "[",
    Kind.COMMA: ",",
    Kind.RIGHT_BRACKET: "]",
    **{int(kind): tag for kind, tag in TAGS.items()},
    Kind.END_OF_TURN: "<|im_end|>",
    Kind.END_OF_TEXT: "<|endoftext|>",
}


def bits(kinds: Iterable[int]) -> int:
    return sum(1 << kind for kind in set(kinds))


# A token drawn under one of these masks had no rival.
FORCED = [bits([kind]) for kind in SPELLINGS]


def token_mask(allowed: Int[Array, "*batch"], kinds: Int[Array, " vocab"]) -> Bool[Array, "*batch vocab"]:
    return (allowed[..., None] >> jnp.broadcast_to(kinds, allowed.shape + kinds.shape)) & 1 == 1
