"""Replies to queries. Labels are not among this module's inputs."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import grain

from var_jax.data.pipeline import batches
from var_jax.data.prompts import brief
from var_jax.data.record import Query
from var_jax.qwen.inputs import bucket
from var_jax.qwen.policy import Policy
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.reply import Reply

REFILLS = 8  # Each row's share of the queries that are held in memory at once.


def predict(policy: Policy, queries: Sequence[Query], settings: SearchSettings, seed: int) -> Iterator[Reply]:
    """A reply to each query, in order. In plain mode the question also asks for the bare answer."""
    searcher = Searcher(policy, dataclasses.replace(settings, rows=min(settings.rows, bucket(len(queries)))))

    def request(index: int, query: Query) -> Request:
        if settings.plain:
            query = dataclasses.replace(query, question=brief(query.question, query.options), options=())
        return Request(searcher.processor.prompt(query), (seed, index))

    examples = grain.MapDataset.source(queries).map_with_index(request)
    for requests in batches(examples, list, batch_size=REFILLS * settings.rows, steps=len(queries)):
        yield from itertools.chain(*searcher.search(requests))
