"""The judge: a model behind an OpenAI-compatible endpoint, asked for one-word verdicts."""

import concurrent.futures
import dataclasses
import json
import os
import pathlib
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from var_jax.errors import UserError, require
from var_jax.journal import Journal, key_of

# Not OPENAI_API_KEY, or a key for one service would go to whichever other a config names.
KEY_VARIABLE = "VAR_JAX_JUDGE_KEY"
MAX_CASE_CHARACTERS = 20_000  # Of each field.


@dataclasses.dataclass(frozen=True)
class JudgeSettings:
    url: str = ""  # Such as http://localhost:8000/v1. Empty: there is no judge.
    model: str = ""
    concurrency: int = 32  # Requests at once, from each host.
    retries: int = 4
    timeout_seconds: float = 60.0
    max_failed: float = 0.2  # A larger share of failed verdicts stops the work.

    def __post_init__(self) -> None:
        require(bool(self.url) == bool(self.model), "url and model are set together")
        parts = urllib.parse.urlsplit(self.url)
        require(not self.url or (parts.scheme in ("http", "https") and parts.netloc), "url must start with http(s)://")
        require(
            "@" not in parts.netloc and not parts.query,
            f"url is saved with the run, so it must hold no password or query; put the key in {KEY_VARIABLE}",
        )
        require(self.concurrency >= 1 and self.timeout_seconds > 0, "concurrency and timeout_seconds must be above 0")
        require(self.retries >= 0 and 0 <= self.max_failed < 1, "retries start at 0, and max_failed is a share below 1")


class Rubric(NamedTuple):
    instructions: str
    verdicts: tuple[str, ...]

    def read(self, reply: str) -> str | None:
        """The verdict that is the whole of a reply's first or last line, if the two do not disagree."""
        lines = reply.rpartition("</think>")[2].strip().splitlines()
        words = {
            re.sub(r"^\W*+(?:verdict\b\W*+)?", "", line, flags=re.I).rstrip(" .!*`'\"").upper()
            for line in lines[:1] + lines[-1:]
        }
        found = words & set(self.verdicts)
        return found.pop() if len(found) == 1 else None


class JudgeFailed(UserError):
    """Too many verdicts failed for the work to go on."""


class Judge:
    def __init__(self, settings: JudgeSettings, cache: pathlib.Path | None = None):
        import openai  # Slow to import.

        self.settings, self._cache = settings, Journal(cache)
        self.last_failure = "it gave no verdict"
        key = os.environ.get(KEY_VARIABLE, "").strip() or "none"
        require(key.isascii() and key.isprintable(), f"{KEY_VARIABLE} holds characters that no key has")
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=key,
            default_headers={"Authorization": f"Bearer {key}"},
            max_retries=settings.retries,
            timeout=settings.timeout_seconds,
        )
        self._pool = concurrent.futures.ThreadPoolExecutor(settings.concurrency)
        self._failures_in_a_row = 0

    def verdicts(self, rubric: Rubric, cases: Sequence[Mapping[str, str]]) -> Iterator[str | None]:
        """None where it failed. The requests start at once, and only reading the verdicts waits for them."""
        self._failures_in_a_row = 0
        # As JSON, so that nothing in a reply can pass for the end of its field.
        texts = [
            json.dumps({name: text[:MAX_CASE_CHARACTERS] for name, text in case.items()}, ensure_ascii=False)
            for case in cases
        ]
        pending = {text: self._pool.submit(self._remembered, rubric, text) for text in dict.fromkeys(texts)}

        def results() -> Iterator[str | None]:
            try:
                yield from (pending[text].result() for text in texts)
            finally:  # Or an interrupt would wait for the whole queue.
                for future in pending.values():
                    future.cancel()

        return results()

    def _remembered(self, rubric: Rubric, case: str) -> str | None:
        key = key_of(self.settings.model, rubric, case)
        # An endpoint that is down would otherwise cost each case all its retries.
        if self._cache.get(key) is None and self._failures_in_a_row < 2 * self.settings.concurrency + 8:
            if verdict := self.ask(rubric, case):
                self._cache.put(key, verdict)
            self._failures_in_a_row = 0 if verdict else self._failures_in_a_row + 1
        return self._cache.get(key)

    def ask(self, rubric: Rubric, case: str) -> str | None:
        """The client retries what the endpoint refuses. A reply that is no verdict is asked for once more."""
        import openai

        for _ in range(1 + bool(self.settings.retries)):
            try:
                completion = self._client.chat.completions.create(
                    model=self.settings.model,
                    messages=[{"role": "system", "content": rubric.instructions}, {"role": "user", "content": case}],
                    temperature=0,
                )
                if verdict := rubric.read(completion.choices[0].message.content or ""):
                    return verdict
                self.last_failure = f"its reply was not one of {', '.join(rubric.verdicts)}"
            except openai.APIError as error:  # Never its text, in which a server may quote the key.
                status = getattr(error, "status_code", None)
                late = isinstance(error, openai.APITimeoutError)
                self.last_failure = f"HTTP {status}" if status else "it timed out" if late else "no connection"
                return None
            except (AttributeError, LookupError, TypeError, ValueError):
                self.last_failure = "its reply was not a chat completion"
        return None

    def failure(self, what: str) -> JudgeFailed:
        fix = f"Check the endpoint, config.judge and {KEY_VARIABLE}, and run the same command again"
        return JudgeFailed(f"the judge at {self.settings.url} failed {what} ({self.last_failure}). {fix}")

    def require_enough(self, failed: int, asked: int) -> None:
        if failed > self.settings.max_failed * asked:
            raise self.failure(f"on {failed} of {asked} answers")
