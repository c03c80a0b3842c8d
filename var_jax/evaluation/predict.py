"""Replies to queries. Labels are not among this module's inputs."""

import collections
import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import grain
import jax

from var_jax import hosts
from var_jax.data.pipeline import batches
from var_jax.data.record import Query
from var_jax.qwen.policy import Policy
from var_jax.rewards.answers import chosen_option, normalise
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.packing import bucket
from var_jax.trajectory.reply import Reply


def sample(
    policy: Policy,
    queries: Sequence[Query],
    settings: SearchSettings,
    seed_of: Callable[[int], tuple[int, ...]],
    samples: int = 1,
) -> Iterator[tuple[int, Reply]]:
    """This host's replies as they end, each with its query's index."""
    own = hosts.share(len(queries))
    rows = min(settings.rows, bucket(len(own) * samples))
    searcher = Searcher(policy, dataclasses.replace(settings, rows=rows))

    def request(index: int, query: Query) -> Request:
        return Request(searcher.processor.prompt(query), seed_of(index))

    size = math.ceil(rows / samples) * jax.process_count()
    examples = grain.MapDataset.source(queries).map_with_index(request)
    requests: Iterator[list[Request]] = batches(
        examples, list, batch_size=size, steps=range(math.ceil(len(queries) / size))
    )
    for job, reply in searcher.stream(requests, len(own), samples):
        yield own[job.prompt], reply


def majority(replies: Sequence[Reply], options: Sequence[str] = ()) -> Reply:
    """The likeliest of those that give the most common answer. A reply with no answer casts no vote."""

    def ballot(reply: Reply) -> Hashable:
        chosen = chosen_option(reply.answer, options)
        return normalise(reply.answer) if chosen is None else ("option", chosen)

    votes = collections.Counter(ballot(reply) for reply in replies if reply.answer)
    return max(replies, key=lambda reply: (votes[ballot(reply)], sum(reply.logprobs)))
