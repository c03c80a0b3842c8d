"""A Hugging Face tokenizer, wrapped so that text can never turn into a control token."""

import copy
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers
from jaxtyping import Int

from var_jax.errors import require
from var_jax.trajectory.kinds import SPELLINGS, TAGS, Kind

IMAGE_PAD = "<|image_pad|>"
# By their keys in `config.json`.
VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "vision_token_id": "<|vision_pad|>",
    "image_token_id": IMAGE_PAD,
    "video_token_id": "<|video_pad|>",
}
_USER_TEXT = "\0"  # Stands for the user's text while the chat template is rendered.


class Tokenizer:
    def __init__(self, pretrained: Any):
        self.pretrained = pretrained
        self._backend: tokenizers.Tokenizer = pretrained.backend_tokenizer
        self.added = {token.content: index for index, token in self._backend.get_added_tokens_decoder().items()}
        # The same merges with no added tokens.
        self._text = tokenizers.Tokenizer(self._backend.model)
        self._text.normalizer, self._text.pre_tokenizer = self._backend.normalizer, self._backend.pre_tokenizer
        found = {kind: self._backend.token_to_id(spelling) for kind, spelling in SPELLINGS.items()}
        self.ids: dict[int, int] = {kind: index for kind, index in found.items() if index is not None}
        missing = [SPELLINGS[kind] for kind in SPELLINGS if kind not in self.ids and kind not in TAGS]
        require(not missing, f"the tokenizer has no token for {missing}; use the model's own tokenizer files")
        self.size = max(self._text.get_vocab_size(), max(self.added.values()) + 1)
        self._templates: dict[int, list[str]] = {}

    @property
    def has_tags(self) -> bool:
        return all(tag in self.added for tag in TAGS.values())

    @property
    def tag_ids(self) -> tuple[int, ...]:
        return tuple(self.ids[kind] for kind in TAGS) if self.has_tags else ()

    def with_tags(self) -> "Tokenizer":
        pretrained = copy.deepcopy(self.pretrained)
        pretrained.add_tokens([tokenizers.AddedToken(tag, normalized=False) for tag in TAGS.values()])
        return Tokenizer(pretrained)

    def encode(self, text: str) -> list[int]:
        """Ordinary tokens only, whatever the text spells."""
        return self._text.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)

    @functools.cached_property
    def kinds(self) -> Int[np.ndarray, " tokens"]:
        texts = self._backend.decode_batch([[index] for index in range(self.size)], skip_special_tokens=False)
        kinds = np.array([Kind.TEXT if text.strip() else Kind.BLANK for text in texts], np.int32)
        kinds[list(self.added.values())] = Kind.CONTROL
        kinds[[self.added[token] for token in VISION_TOKENS.values() if token in self.added]] = Kind.BANNED
        kinds[list(self.ids.values())] = list(self.ids)
        return kinds

    def chat(self, text: str, images: int) -> list[int]:
        """A user's turn, images first with one placeholder each, and the opening of the assistant's."""
        ids: list[int] = []
        for piece in self._template(images):
            ids += [self.added[piece]] if piece in self.added else self.encode(piece.replace(_USER_TEXT, text))
        return ids

    def _template(self, images: int) -> list[str]:
        """The rendered chat template, cut at its control tokens."""
        if images not in self._templates:
            content = [*[{"type": "image"}] * images, {"type": "text", "text": _USER_TEXT}] if images else _USER_TEXT
            turn = [{"role": "user", "content": content}]
            rendered = self.pretrained.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
            require(rendered.count(IMAGE_PAD) == images, "the model's chat template does not place images")
            self._templates[images] = re.split(f"({'|'.join(map(re.escape, self.added))})", rendered)
        return self._templates[images]
