"""A chat completion's request as a query, and a reply as its response."""

import base64
import dataclasses
import time
import uuid
from typing import Any, Literal

import pydantic

from var_jax.data.images import MAX_IMAGE_PIXELS, stored_size
from var_jax.data.prompts import MAX_IMAGES
from var_jax.data.record import Query
from var_jax.errors import UserError, require
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.reply import Reply, Stop


class ImageUrl(pydantic.BaseModel):
    url: str


class Part(pydantic.BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: ImageUrl | str = ""


class Message(pydantic.BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]

    @property
    def parts(self) -> list[Part]:
        return [Part(type="text", text=self.content)] if isinstance(self.content, str) else self.content


class ChatRequest(pydantic.BaseModel):
    """Other fields, such as `top_p`, are ignored."""

    messages: list[Message] = pydantic.Field(min_length=1, max_length=1000)
    temperature: float | None = pydantic.Field(None, ge=0, le=2)
    seed: int | None = None
    max_tokens: int | None = pydantic.Field(None, ge=1)
    max_completion_tokens: int | None = pydantic.Field(None, ge=1)
    stream: bool | None = False
    n: Literal[1] | None = 1
    tools: list[Any] | None = pydantic.Field(None, max_length=0)

    def query(self) -> Query:
        """The model knows one turn, so earlier ones are quoted in it, as `prepare` quotes them."""
        require(self.messages[-1].role == "user", "the last message must be the user's")
        urls = [part.image_url for message in self.messages for part in message.parts if part.type == "image_url"]
        require(len(urls) <= MAX_IMAGES, f"{len(urls)} images exceed the limit of {MAX_IMAGES}")
        images = tuple(_inline(url if isinstance(url, str) else url.url) for url in urls)
        pixels = sum(width * height for width, height in map(stored_size, images))
        require(pixels <= MAX_IMAGE_PIXELS, f"the images have over {MAX_IMAGE_PIXELS:,} pixels together")
        is_dialogue, lines = any(message.role == "assistant" for message in self.messages), []
        for message in self.messages:
            speaker = f"{message.role.title()}: " if is_dialogue and message.role in ("user", "assistant") else ""
            lines.append(speaker + "\n".join(part.text for part in message.parts if part.text))
        require(question := "\n".join(filter(None, lines)).strip(), "the messages hold no text")
        return Query(question, images)

    def search(self, served: SearchSettings) -> SearchSettings:
        """A search's budget is the server's: the 16 tokens that a harness allows an answer would cut its reasoning."""
        asked = (self.max_completion_tokens or self.max_tokens) if served.plain else None
        budget = min(asked or served.max_tokens, served.max_tokens)
        return dataclasses.replace(served, temperature=self.temperature or 0.0, max_tokens=budget)

    def random_seed(self) -> int:
        """Unless it samples and names no seed, a request always gets the same reply."""
        return (uuid.uuid4().int if self.seed is None and self.temperature else self.seed or 0) % 2**31


def _inline(url: str) -> bytes:
    head, _, data = url.partition(",")
    require(
        head.startswith("data:") and head.endswith(";base64"), "send each image inline, as data:image/...;base64,..."
    )
    try:
        return base64.b64decode(data)
    except ValueError as error:
        raise UserError("an image is not whole base64") from error


def completion(reply: Reply, prompt_tokens: int, model: str, *, plain: bool) -> dict[str, Any]:
    found = reply.to_json()
    said = {"content": reply.text} if plain else {"content": reply.answer, "reasoning_content": reply.text}
    message = {"role": "assistant", **said, "boxes": found["boxes"], "tree": found["tree"]}
    spent = {"prompt_tokens": prompt_tokens, "completion_tokens": reply.tokens_spent}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [
            {"index": 0, "message": message, "finish_reason": "length" if reply.stop == Stop.BUDGET else "stop"}
        ],
        "usage": spent | {"total_tokens": sum(spent.values())},
    }


def as_chunk(whole: dict[str, Any]) -> dict[str, Any]:
    """A stream has only this one. Until a search has ended, any of its tokens may be taken back."""
    (choice,) = whole["choices"]
    delta = {"index": 0, "delta": choice["message"], "finish_reason": choice["finish_reason"]}
    return whole | {"object": "chat.completion.chunk", "choices": [delta]}
