"""Replies to queries. Labels are not among this module's inputs."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import grain
import jax

from var_jax import hosts
from var_jax.data.pipeline import batches
from var_jax.data.prompts import brief
from var_jax.data.record import Query
from var_jax.qwen.inputs import bucket
from var_jax.qwen.policy import Policy
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.reply import Reply

REFILLS = 8  # Each row's share of the queries that are held in memory at once.


def predict(
    policy: Policy, queries: Sequence[Query], settings: SearchSettings, seed: int
) -> Iterator[tuple[int, Reply]]:
    """This host's replies, each with its query's index. In plain mode the question also asks for the bare answer."""
    rows = min(settings.rows, bucket(len(hosts.share(len(queries)))))
    searcher = Searcher(policy, dataclasses.replace(settings, rows=rows))

    def request(index: int, query: Query) -> Request:
        if settings.plain:
            query = dataclasses.replace(query, question=brief(query.question, query.options), options=())
        return Request(searcher.processor.prompt(query), (seed, index))

    examples = grain.MapDataset.source(queries).map_with_index(request)
    size = REFILLS * settings.rows * jax.process_count()
    for requests in batches(examples, list, batch_size=size, steps=range(math.ceil(len(queries) / size))):
        for asked, (reply,) in zip(requests, searcher.search(requests), strict=True):
            yield asked.seed[-1], reply
