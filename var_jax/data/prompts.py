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
THINK = "\nThink in <think></think>, then answer in <answer></answer>."  # Follows the question in text-only RL.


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


def _asked(query: Query) -> str:
    text = with_options(query.question, query.options)
    require(len(query.images) <= MAX_IMAGES, f"{len(query.images)} images exceed the limit of {MAX_IMAGES}")
    require(len(text) <= MAX_QUESTION_CHARACTERS, f"the question has over {MAX_QUESTION_CHARACTERS:,} characters")
    return text


@dataclasses.dataclass(frozen=True)
class Ruler:
    """Measures a prompt against the limits, with no pixel read."""

    limits: Limits
    cell: int = VisionConfig().cell_size
    tokenizer: Tokenizer | None = None

    def tokens(self, text: str) -> int:
        """With no tokenizer, too few rather than too many."""
        return len(self.tokenizer.encode(text)) if self.tokenizer else max(len(text.split()), len(text) // 8)

    def fit(self, sizes: Sequence[Size], max_pixels: int = 0) -> tuple[Frame, ...]:
        return tuple(
            fit(size, self.cell, self.limits.min_pixels, max_pixels or self.limits.max_pixels) for size in sizes
        )

    def shrunk(self, sizes: Sequence[Size], chat_tokens: int) -> tuple[Frame, ...]:
        """Each image's size once all have shrunk to fit the prompt limit. The chat has one token for each."""
        room = (self.limits.max_prompt_tokens - chat_tokens + len(sizes)) * self.cell**2
        require(
            room >= len(sizes) * max(self.limits.min_pixels, self.cell**2),
            f"the prompt does not fit in max_prompt_tokens={self.limits.max_prompt_tokens}; "
            "shorten it or raise the limit",
        )
        frames = self.fit(sizes)
        fits = sum(width * height for _, (width, height) in frames) <= room
        return frames if fits else self.fit(sizes, min(room // len(sizes), self.limits.max_pixels))

    def frames(self, query: Query, sizes: Sequence[Size]) -> tuple[Frame, ...]:
        text = _asked(query)
        return self.shrunk(sizes, len(self.tokenizer.chat(text, len(sizes))) if self.tokenizer else self.tokens(text))


@dataclasses.dataclass(frozen=True)
class Processor:
    """The host's share of a policy."""

    tokenizer: Tokenizer
    vision: VisionConfig
    limits: Limits
    instruction: str = ""  # Follows each question.

    @classmethod
    def of(cls, policy: Policy, instruction: str = "") -> "Processor":
        return cls(policy.tokenizer, policy.config.vision, policy.limits, instruction)

    @property
    def ruler(self) -> Ruler:
        return Ruler(self.limits, self.vision.cell_size, self.tokenizer)

    def prompt(self, query: Query) -> Prompt:
        with located(query.name):
            images = [open_image(source) for source in query.images]
            ids = self.tokenizer.chat(_asked(query) + self.instruction, len(images))
            frames = self.ruler.shrunk([image.size for image in images], len(ids))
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
