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
from var_jax.qwen.policy import Policy
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.packing import bucket
from var_jax.trajectory.reply import Reply


def predict(
    policy: Policy, queries: Sequence[Query], settings: SearchSettings, seed: int
) -> Iterator[tuple[int, Reply]]:
    """This host's replies, each with its query's index. In plain mode the question also asks for the bare answer."""
    own = hosts.share(len(queries))
    rows = min(settings.rows, bucket(len(own)))
    searcher = Searcher(policy, dataclasses.replace(settings, rows=rows))

    def request(index: int, query: Query) -> Request:
        if settings.plain:
            query = dataclasses.replace(query, question=brief(query.question, query.options), options=())
        return Request(searcher.processor.prompt(query), (seed, index))

    examples, size = grain.MapDataset.source(queries).map_with_index(request), rows * jax.process_count()
    requests: Iterator[list[Request]] = batches(
        examples, list, batch_size=size, steps=range(math.ceil(len(queries) / size))
    )
    for job, reply in searcher.stream(requests, len(own)):
        yield own[job.prompt], reply
