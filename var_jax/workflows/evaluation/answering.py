"""Gets a model's reply to each item, here or from an endpoint. No reply is asked for twice.

A model is handed `Query`s, which have no room for a label.
"""

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import tqdm

from var_jax import functions, hosts
from var_jax.data.pipeline import mapped
from var_jax.data.prompts import with_options
from var_jax.data.record import Query
from var_jax.evaluation.benchmark import Said
from var_jax.evaluation.predict import majority, sample
from var_jax.evaluation.saved import said_in
from var_jax.journal import Journal, key_of
from var_jax.qwen.policy import Policy
from var_jax.rewards.endpoint import Endpoint, user_turn
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.reply import Reply, Stop
from var_jax.workflows.evaluation.tasks import Task


class Answerer(Protocol):
    plain: bool  # Whether it is to be asked for a bare answer.
    method: dict[str, Any]  # As results state it.
    key: str  # Of all that a reply depends on, but for its query.

    def answer(self, queries: Sequence[Query], places: Sequence[int]) -> Iterator[tuple[int, Said]]:
        """This host's share of the replies, each with its query's index. `places` are those in the whole task."""


def said_of(reply: Reply) -> Said:
    return reply.to_json() | {"tokens": reply.tokens_spent, "backtracked": bool(reply.backtracks or reply.rejections)}


class Local:
    def __init__(
        self,
        policy: Callable[[], Policy],
        search: SearchSettings,
        seed: int,
        weights: str = "",
        votes: int = 1,
        **method: Any,
    ):
        """`policy` is called only if there is something to decode. `weights` is their digest."""
        if votes > 1 and not search.temperature:  # Greedy votes would all be alike.
            search = dataclasses.replace(search, temperature=1.0)
        self.policy, self.search, self._seed, self._votes = policy, search, seed, votes
        self.plain = search.plain and not search.text_only
        method |= {"votes": votes} if votes > 1 else {}
        self.method = {"search": dataclasses.asdict(search), "seed": seed, **method}
        code = [functions.source(name).hex() for name in search.active_validators if functions.is_reference(name)]
        self.key = key_of(weights, search.essence, code, seed, method)

    def answer(self, queries: Sequence[Query], places: Sequence[int]) -> Iterator[tuple[int, Said]]:
        replies = sample(self.policy(), queries, self.search, lambda index: (self._seed, places[index]), self._votes)
        ballots = collections.defaultdict(list)
        for index, reply in replies:
            ballots[index].append(reply)
            if len(ballots[index]) == self._votes:
                cast = ballots.pop(index)
                chosen = majority(cast, queries[index].options) if self._votes > 1 else reply
                yield index, {**said_of(chosen), "tokens": sum(each.tokens_spent for each in cast)}


class Remote:
    """It gets the images at their own size, and resizes them as it will."""

    plain = True

    def __init__(self, endpoint: Endpoint, search: SearchSettings):
        self.endpoint = endpoint
        self._decoding = {"temperature": search.temperature, "max_completion_tokens": search.max_tokens}
        self.method = {
            "endpoint": endpoint.settings.url,
            "served_as": endpoint.settings.model,
            "decoding": self._decoding,
        }
        self.key = key_of(self.method)

    def _ask(self, queries: Sequence[Query], index: int) -> tuple[int, Said] | None:
        query = queries[index]
        turn = user_turn(with_options(query.question, query.options), query.images)
        if not (completion := self.endpoint.complete([turn], **self._decoding)):
            return None
        stop = Stop.BUDGET if completion.is_cut_off else Stop.DONE
        return index, said_in(completion.text) | {"stop": stop, "tokens": completion.tokens, "backtracked": False}

    def answer(self, queries: Sequence[Query], places: Sequence[int]) -> Iterator[tuple[int, Said]]:
        pending = self.endpoint.start(
            [functools.partial(self._ask, queries, index) for index in hosts.share(len(queries))]
        )
        try:
            yield from filter(None, (future.result() for future in concurrent.futures.as_completed(pending)))
        finally:
            for future in pending:
                future.cancel()


def replies_to(task: Task, answerer: Answerer, journal: Journal, title: str = "") -> list[Said]:
    """On the first host, a reply to each item, or an empty one where an endpoint failed. Every host calls this."""
    prompts = (task.prompt(place, plain=answerer.plain) for place in range(len(task.items)))
    keys = [
        key_of(answerer.key, place, prompt.question, prompt.options, images)
        for place, (prompt, images) in enumerate(zip(prompts, task.digests, strict=True))
    ]
    missing = hosts.on_first(lambda: [place for place, key in enumerate(keys) if journal.get(key) is None])
    fresh = {}
    if missing:
        replies = answerer.answer(mapped(functools.partial(task.query, plain=answerer.plain), missing), missing)
        count, is_shown = len(hosts.share(len(missing))), title and hosts.is_first()
        try:
            for index, said in tqdm.tqdm(replies, title, count, unit="item", disable=not is_shown):
                journal.put(keys[missing[index]], said)
                fresh[missing[index]] = said
        finally:
            journal.flush()
    fresh = dict(itertools.chain(*hosts.gather(list(fresh.items()))))
    return [fresh.get(place) or journal.get(key) or {} for place, key in enumerate(keys)]
