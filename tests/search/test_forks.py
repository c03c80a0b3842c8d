"""Forked retries, against a hand-made vertex and against fresh passes of the model."""

import dataclasses
import itertools

import numpy as np
import pytest

from tests.helpers import fresh_logits, noise, tagged_policy
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.search.driver import Request, Searcher
from var_jax.search.forks import fork
from var_jax.search.rows import NO_FORK
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.kinds import KINDS, Kind, token_mask
from var_jax.trajectory.reply import Role, Vertex, ancestry

SETTINGS = SearchSettings(max_tokens=128, max_depth=4, rows=8, rows_per_prompt=2, fork_retries=True)


def test_forks_go_from_the_least_sure_word_and_skip_digits_and_certainties():
    said = [
        (Kind.NODE, 0.9),
        (Kind.TEXT, 0.4),
        (Kind.BOX, 0.7),
        (3, 0.1),
        (Kind.BOX_END, 1),
        (5, 0.5),
        (Kind.TEXT, 0.9999),
    ]
    tokens, chances = zip(*said, strict=True)
    first = Vertex(Role.NODE, 1, 2, tokens=tokens, logprobs=np.log(chances))
    assert [fork(first, retry, np.arange(KINDS)) for retry in range(5)] == [1, 5, 2, 0, NO_FORK]


@pytest.fixture(scope="module")
def requests():
    processor = Processor.of(tagged_policy())
    return [Request(processor.prompt(Query("What is it?", (noise(56, 56, seed),))), (seed,)) for seed in range(8)]


def searched(requests, **changes):
    return [reply for (reply,) in Searcher(tagged_policy(), dataclasses.replace(SETTINGS, **changes)).search(requests)]


def test_a_retry_is_greedy_but_for_the_second_best_token_at_its_fork(requests):
    policy, checked = tagged_policy(), set()
    replies = searched(requests, validators=("coherence",), min_coherence=0.99)
    for request, reply in zip(requests, replies, strict=True):
        for index, (before, vertex) in enumerate(itertools.pairwise(reply.vertices), start=1):
            siblings = [other for other in reply.vertices[1:index] if other.parent == vertex.parent]
            if not (before.rejection and siblings):
                continue
            at = fork(siblings[0], len(siblings) - 1, policy.tokenizer.kinds)
            path = [token for each in ancestry(reply.vertices, index) for token in reply.vertices[each].tokens]
            logits = fresh_logits(policy, request.prompt.spans, path)[-len(vertex.tokens) - 1 : -1]
            ranked = np.argsort(np.where(token_mask(np.array(vertex.allowed), policy.kinds), -logits, np.inf), -1)
            if at != NO_FORK and list(vertex.allowed[: at + 1]) == list(siblings[0].allowed[: at + 1]):
                assert list(vertex.tokens) == [ranked[offset, int(offset == at)] for offset in range(len(ranked))]
                checked.add((vertex.depth, len(siblings)))
    assert checked >= {(1, 1), (1, 2), (2, 1), (2, 2)}  # Both retries of a node, and of the perception above it.


def test_forks_among_the_policys_own_backtracks_do_not_depend_on_the_slice_length(requests):
    trees = [
        [[(v.parent, v.tokens) for v in reply.vertices] for reply in searched(requests, **changes)]
        for changes in ({}, {"slice_tokens": 1}, {"fork_retries": False})
    ]
    assert trees[0] == trees[1] != trees[2]
