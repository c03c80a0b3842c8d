"""A model behind an OpenAI-compatible endpoint: the judge, or a baseline."""

import base64
import concurrent.futures
import dataclasses
import os
import urllib.parse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from var_jax.data.images import as_web_file
from var_jax.data.record import ImageSource
from var_jax.errors import UserError, require

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class EndpointSettings:
    url: str = ""  # Such as http://localhost:8000/v1.
    model: str = ""
    key_variable: str = ""  # Of the environment. No other is read, or one service's key could go to another.
    concurrency: int = 32  # Requests at once, from each host.
    retries: int = 4
    timeout_seconds: float = 60.0
    max_failed: float = 0.2  # A larger share of failed requests stops the work.

    def __post_init__(self) -> None:
        parts = urllib.parse.urlsplit(self.url)
        require(not self.url or (parts.scheme in ("http", "https") and parts.netloc), "url must start with http(s)://")
        require(
            "@" not in parts.netloc and not parts.query,
            "url is saved with the run, so it must hold no password or query; keys go in the environment",
        )
        is_name = self.key_variable.isidentifier() and self.key_variable.isupper()
        require(is_name or not self.key_variable, "key_variable is the name of a variable, in capitals, and not a key")
        require(self.concurrency >= 1 and self.timeout_seconds > 0, "concurrency and timeout_seconds must be above 0")
        require(self.retries >= 0 and 0 <= self.max_failed < 1, "retries start at 0, and max_failed is a share below 1")


class Completion(NamedTuple):
    text: str
    tokens: int | None
    is_cut_off: bool


class EndpointFailed(UserError):
    """Too many requests failed for the work to go on."""


def user_turn(text: str, images: Sequence[ImageSource] = ()) -> dict[str, Any]:
    urls = [f"data:{kind};base64,{base64.b64encode(file).decode()}" for kind, file in map(as_web_file, images)]
    parts = [*({"type": "image_url", "image_url": {"url": url}} for url in urls), {"type": "text", "text": text}]
    return {"role": "user", "content": parts if images else text}


class Endpoint:
    def __init__(self, settings: EndpointSettings):
        import openai  # Slow to import.

        self.settings, self.last_failure, self._failures_in_a_row = settings, "it gave no reply", 0
        key = os.environ.get(settings.key_variable, "").strip() or "none"
        require(key.isascii() and key.isprintable(), f"{settings.key_variable} holds characters that no key has")
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=key,
            default_headers={"Authorization": f"Bearer {key}"},  # Or the client's own variables could replace it.
            max_retries=settings.retries,
            timeout=settings.timeout_seconds,
        )
        self._pool = concurrent.futures.ThreadPoolExecutor(settings.concurrency)

    def start(self, jobs: Sequence[Callable[[], Result | None]]) -> list[concurrent.futures.Future[Result | None]]:
        """A job gives None if it failed. After many in a row the rest do so untried, or each would cost its retries."""
        self._failures_in_a_row = 0

        def attempt(job: Callable[[], Result | None]) -> Result | None:
            result = job() if self._failures_in_a_row < 2 * self.settings.concurrency + 8 else None
            self._failures_in_a_row = self._failures_in_a_row + 1 if result is None else 0
            return result

        return [self._pool.submit(attempt, job) for job in jobs]

    def complete(self, messages: list[Any], **options: Any) -> Completion | None:
        """The client retries what the endpoint refuses. A reply that is no completion is asked for once more."""
        import openai

        for _ in range(1 + bool(self.settings.retries)):
            try:
                reply = self._client.chat.completions.create(model=self.settings.model, messages=messages, **options)
                choice, tokens = reply.choices[0], getattr(reply.usage, "completion_tokens", None)
                text = (choice.message.content or choice.message.refusal or "").encode(errors="replace").decode()
                return Completion(text, tokens if isinstance(tokens, int) else None, choice.finish_reason == "length")
            except openai.APIError as error:  # Never its text, in which a server may quote the key.
                status, late = getattr(error, "status_code", None), isinstance(error, openai.APITimeoutError)
                self.last_failure = f"HTTP {status}" if status else "it timed out" if late else "no connection"
                return None
            except (AttributeError, LookupError, TypeError, ValueError):
                self.last_failure = "its reply was not a chat completion"
        return None

    def failure(self, what: str) -> EndpointFailed:
        model, url, key = self.settings.model, self.settings.url, self.settings.key_variable or "key_variable"
        fix = f"Check the endpoint, its settings and {key}, and run the same command again"
        return EndpointFailed(f"{model} at {url} failed {what} ({self.last_failure}). {fix}")

    def require_enough(self, failed: int, asked: int) -> None:
        if failed > self.settings.max_failed * asked:
            raise self.failure(f"on {failed} of {asked} items")
