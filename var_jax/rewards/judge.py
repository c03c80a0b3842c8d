"""The judge: a model behind an endpoint, asked for one-word verdicts, which are kept."""

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from var_jax.data.images import file_bytes
from var_jax.data.record import ImageSource
from var_jax.errors import require
from var_jax.journal import Journal, key_of
from var_jax.rewards.endpoint import Endpoint, EndpointSettings, user_turn
from var_jax.storage import Path

KEY_VARIABLE = "VAR_JAX_JUDGE_KEY"
MAX_FIELD_CHARACTERS = 20_000
_LABEL = re.compile(r"^\W*+(?:verdict\b\W*+)?", re.I)


@dataclasses.dataclass(frozen=True)
class JudgeSettings(EndpointSettings):
    """With no `url` there is no judge."""

    key_variable: str = KEY_VARIABLE

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.url) == bool(self.model), "url and model are set together")


class Rubric(NamedTuple):
    instructions: str
    verdicts: tuple[str, ...]

    def read(self, reply: str) -> str | None:
        """The verdict that is the whole of a reply's first or last line, if the two do not disagree."""
        lines = reply.rpartition("</think>")[2].strip().splitlines()
        found = {_LABEL.sub("", line).rstrip(" .!*`'\"").upper() for line in lines[:1] + lines[-1:]}
        found &= set(self.verdicts)
        return found.pop() if len(found) == 1 else None


class Case(NamedTuple):
    rubric: Rubric
    fields: Mapping[str, str]
    images: Sequence[ImageSource] = ()

    @property
    def text(self) -> str:
        """As JSON, so that nothing in a reply can pass for the end of its field."""
        return json.dumps({name: text[:MAX_FIELD_CHARACTERS] for name, text in self.fields.items()}, ensure_ascii=False)


class Judge(Endpoint):
    def __init__(self, settings: JudgeSettings, cache: Path | None = None):
        super().__init__(settings)
        self._cache = Journal(cache)

    def verdicts(self, cases: Sequence[Case]) -> Iterator[str | None]:
        """None where it failed. The requests start at once, and only reading the verdicts waits for them."""
        keys = list(map(self._key, cases))
        fresh = {key: case for key, case in zip(keys, cases, strict=True) if self._cache.get(key) is None}
        pending = dict(
            zip(fresh, self.start([functools.partial(self._keep, *each) for each in fresh.items()]), strict=True)
        )

        def results() -> Iterator[str | None]:
            try:
                found = [pending[key].result() if key in pending else self._cache.get(key) for key in keys]
            finally:  # Or an interrupt would wait for the whole queue.
                for future in pending.values():
                    future.cancel()
                self._cache.flush()
            yield from found

        return results()

    def _key(self, case: Case) -> str:
        images = [hashlib.sha256(file_bytes(image)).hexdigest() for image in case.images]
        return key_of(self.settings.model, case.rubric, case.text, images)

    def _keep(self, key: str, case: Case) -> str | None:
        if verdict := self.ask(case):
            self._cache.put(key, verdict)
        return verdict

    def ask(self, case: Case) -> str | None:
        """Past the cache. A reply that is no verdict is asked for once more."""
        messages = [{"role": "system", "content": case.rubric.instructions}, user_turn(case.text, case.images)]
        for _ in range(1 + bool(self.settings.retries)):
            if not (completion := self.complete(messages, temperature=0)):
                return None
            if verdict := case.rubric.read(completion.text):
                return verdict
            self.last_failure = f"its reply was not one of {', '.join(case.rubric.verdicts)}"
        return None
