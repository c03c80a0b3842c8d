"""A model's plain-mode replies, written down as they come, so that a broken step goes on where it was."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping

import tqdm

from var_jax.data.pipeline import mapped
from var_jax.data.record import Query
from var_jax.data.traces import write_evidence
from var_jax.errors import located
from var_jax.evaluation.predict import sample
from var_jax.journal import Journal, key_of
from var_jax.qwen import tensors
from var_jax.qwen.checkpoint import Contents
from var_jax.qwen.policy import Policy, compute_dtype
from var_jax.sharding import decoding_mesh, make_mesh
from var_jax.storage import Path
from var_jax.trajectory.reply import Stop
from var_jax.workflows.settings import RunSettings


class Replies:
    def __init__(self, model: Contents, settings: RunSettings, folder: Path, *, temperature: float, samples: int):
        self._model, self._settings, self._folder, self._samples = model, settings, folder, samples
        self._search = dataclasses.replace(settings.search, plain=True, temperature=temperature)
        decoding = vars(settings.limits), settings.seed, self._search.max_tokens, temperature, samples
        self.key = key_of(tensors.fingerprint(model.tensors), *decoding)  # All that a reply depends on but its query.

    @functools.cached_property
    def _journal(self) -> Journal:
        return Journal(self._folder)

    @functools.cached_property
    def _policy(self) -> Policy:
        with located("all is downloaded and read, so run this again where the model can run, with no network needed"):
            mesh = decoding_mesh(make_mesh(self._settings.mesh))
        return self._model._replace(limits=self._settings.limits).place(mesh, compute_dtype(self._settings.dtype))

    def to(self, queries: Mapping[str, Callable[[], Query]], title: str) -> dict[str, list[str | None]]:
        """By each query's digest. A reply that was cut off is None, and `<box>`es are in original pixels."""
        keys = {digest: key_of(self.key, digest) for digest in queries}
        if missing := [digest for digest in queries if self._journal.get(keys[digest]) is None]:

            def seed_of(index: int) -> tuple[int, ...]:
                return (int(keys[missing[index]][:7], 16),)  # Not its place, which differs after a break.

            asked, so_far = mapped(lambda digest: queries[digest](), missing), collections.defaultdict(list)
            replies = sample(self._policy, asked, self._search, seed_of, self._samples)
            for index, reply in tqdm.tqdm(replies, title, len(missing) * self._samples, unit="reply", disable=None):
                so_far[index].append(write_evidence(reply.path[-1].evidence) if reply.stop == Stop.DONE else None)
                if len(so_far[index]) == self._samples:  # They end in an order that depends on the batch.
                    self._journal.put(keys[missing[index]], sorted(so_far.pop(index), key=key_of))
        return {digest: self._journal.get(keys[digest]) for digest in queries}
