"""What the model is asked, and how a query becomes tokens."""

import dataclasses
import functools
from collections.abc import Sequence

import einops
import numpy as np
from PIL import Image

from var_jax.data.images import Frame, Size, fit, open_image
from var_jax.data.record import LETTERS, Query
from var_jax.errors import located, require
from var_jax.qwen.config import VisionConfig
from var_jax.qwen.policy import Limits, Policy
from var_jax.qwen.tokenizer import IMAGE_PAD, Tokenizer
from var_jax.trajectory.kinds import Kind
from var_jax.trajectory.tree import LEARNT, Span

MAX_IMAGES = 64
MAX_QUESTION_CHARACTERS = 1_000_000

# The coherence probe, which hangs under a node as a leaf, and its two answers.
PROBE, PROBE_YES, PROBE_NO = "\nDoes this step follow?", " yes", " no"


def with_options(question: str, options: Sequence[str], letters: str = LETTERS) -> str:
    return "\n".join([question, *(f"{letter}. {option}" for letter, option in zip(letters, options, strict=False))])


def brief(question: str, options: Sequence[str] = (), letters: str = LETTERS) -> str:
    """A question that asks for the bare answer."""
    return with_options(question, options, letters) + ("\nAnswer with the letter." if options else "\nAnswer briefly.")


def from_description(description: str, question: str) -> str:
    """A question about an image that is told rather than shown."""
    return f"Seen: {description.strip()}\n{question}"


@dataclasses.dataclass(frozen=True, eq=False)
class Prompt:
    query: Query
    spans: tuple[Span, ...]  # Text and images, in order. The last is text.
    frames: tuple[Frame, ...]

    @functools.cached_property
    def tokens(self) -> list[int]:
        return [token for span in self.spans for token in span.tokens]


@dataclasses.dataclass(frozen=True)
class Processor:
    """The host's share of a policy."""

    tokenizer: Tokenizer
    vision: VisionConfig
    limits: Limits

    @classmethod
    def of(cls, policy: Policy) -> "Processor":
        return cls(policy.tokenizer, policy.config.vision, policy.limits)

    def plan(self, query: Query, sizes: Sequence[Size]) -> tuple[list[int], tuple[Frame, ...]]:
        """The chat's tokens, and each image's size once the images have shrunk to fit the prompt limit."""
        text, cell, limits = with_options(query.question, query.options), self.vision.cell_size, self.limits
        require(len(sizes) <= MAX_IMAGES, f"{len(sizes)} images exceed the limit of {MAX_IMAGES}")
        require(len(text) <= MAX_QUESTION_CHARACTERS, f"the question has over {MAX_QUESTION_CHARACTERS:,} characters")
        ids = self.tokenizer.chat(text, len(sizes))
        room = (limits.max_prompt_tokens - len(ids) + len(sizes)) * cell**2
        require(
            room >= len(sizes) * max(limits.min_pixels, cell**2),
            f"the prompt does not fit in max_prompt_tokens={limits.max_prompt_tokens}; shorten it or raise the limit",
        )
        frames = tuple(fit(size, cell, limits.min_pixels, limits.max_pixels) for size in sizes)
        if sum(width * height for _, (width, height) in frames) > room:
            share = min(room // len(sizes), limits.max_pixels)
            frames = tuple(fit(size, cell, limits.min_pixels, share) for size in sizes)
        return ids, frames

    def prompt(self, query: Query) -> Prompt:
        with located(query.name):
            images = [open_image(source) for source in query.images]
            ids, frames = self.plan(query, [image.size for image in images])
        spans, cell = [], self.vision.cell_size
        for image, frame in zip(images, frames, strict=True):
            pixels = np.asarray(image.resize(frame.resized, Image.Resampling.BICUBIC))
            cells = einops.rearrange(pixels, "(r h) (c w) rgb -> r c h w rgb", h=cell, w=cell)
            at = ids.index(self.tokenizer.added[IMAGE_PAD])
            spans += [Span(ids[:at]), Span([ids[at]] * (cells.shape[0] * cells.shape[1]), image=cells)]
            ids = ids[at + 1 :]
        return Prompt(query, (*spans, Span(ids)), frames)

    def text_prompt(self, question: str) -> Prompt:
        """For the verifier. Its questions quote a reply, which the limit on users' prompts must not refuse."""
        return Prompt(Query(question), (Span(self.tokenizer.chat(question, images=0)),), ())

    def said(self, text: str) -> Span:
        """A whole assistant turn, to be learnt."""
        return Span([*self.tokenizer.encode(text), self.tokenizer.ids[Kind.END_OF_TURN]], LEARNT)
