"""The whole search on a small random model, against fresh passes with no cache."""

import dataclasses

import numpy as np
import pytest
import scipy.special

from tests.helpers import base_policy, fresh_logits, noise, tagged_policy
from var_jax.data.prompts import PROBE, PROBE_NO, PROBE_YES, Processor
from var_jax.data.record import Query
from var_jax.errors import UserError
from var_jax.search import validators
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.sharding import MeshShape, make_mesh
from var_jax.trajectory.kinds import token_mask
from var_jax.trajectory.reply import Role, ancestry

SETTINGS = SearchSettings(max_tokens=128, max_depth=4, temperature=0.6, rows=8, rows_per_prompt=2, min_coherence=0.43)
IMAGES = [(noise(90, 60),), (), (noise(56, 84, 1), noise(84, 56, 2)), (noise(112, 56, 3),), (noise(60, 60, 4),)]


@pytest.fixture(scope="module")
def requests():
    processor = Processor.of(tagged_policy())
    return [
        Request(processor.prompt(Query("What is it?" * (1 + i % 2), images)), (2, i)) for i, images in enumerate(IMAGES)
    ]


@pytest.fixture(scope="module")
def groups(requests):
    return Searcher(tagged_policy(), SETTINGS).search(requests, samples=5)


def shapes(groups):
    return [
        (reply.leaf, reply.stop, [(v.parent, v.tokens, v.rejection and v.rejection.validator) for v in reply.vertices])
        for group in groups
        for reply in group
    ]


def path_tokens(reply, leaf):
    return [token for index in ancestry(reply.vertices, leaf) for token in reply.vertices[index].tokens]


def test_the_fixture_backtracks_and_meets_every_validator(groups):
    vertices = [vertex for group in groups for reply in group for vertex in reply.vertices]
    assert {vertex.rejection.validator for vertex in vertices if vertex.rejection} == set(validators.VALIDATORS)
    assert {vertex.content for vertex in vertices if vertex.role == Role.BACKTRACK} >= {"00", "01"}


def test_after_any_backtrack_the_logits_are_those_of_a_fresh_pass(requests, groups):
    policy = tagged_policy()
    for request, group in zip(requests, groups, strict=True):
        for reply in group:
            for index, vertex in enumerate(reply.vertices[1:], start=1):
                logits = fresh_logits(policy, request.prompt.spans, path_tokens(reply, index))[
                    -len(vertex.tokens) - 1 : -1
                ]
                masked = np.where(token_mask(np.array(vertex.allowed), policy.kinds), logits / 0.6, -np.inf)
                expected = scipy.special.log_softmax(masked, -1)[np.arange(len(masked)), vertex.tokens]
                np.testing.assert_allclose(vertex.logprobs, expected, atol=1e-4, rtol=0)


def test_the_coherence_probe_equals_a_fresh_pass(requests, groups):
    policy, checked = tagged_policy(), 0
    encode = policy.tokenizer.encode
    for request, group in zip(requests, groups, strict=True):
        for reply in group:
            for index, vertex in enumerate(reply.vertices):
                if vertex.rejection and vertex.rejection.validator == "coherence":
                    logits = fresh_logits(policy, request.prompt.spans, path_tokens(reply, index) + encode(PROBE))[-1]
                    yes, _ = scipy.special.softmax(logits[encode(PROBE_YES) + encode(PROBE_NO)])
                    assert vertex.rejection.score == pytest.approx(yes, abs=1e-4)
                    checked += 1
    assert checked > 3


@pytest.mark.parametrize(
    "change", [{"slice_tokens": 1}, {"slice_tokens": 7}, {"slice_tokens": 999}, {"rows": 3, "rows_per_prompt": 3}]
)
def test_trees_do_not_depend_on_slice_length_or_batch_size(requests, groups, change):
    searcher = Searcher(tagged_policy(), dataclasses.replace(SETTINGS, **change))
    assert shapes(searcher.search(requests, samples=5)) == shapes(groups)


def test_a_longer_prompt_that_arrives_late_disturbs_no_search_under_way(requests, groups):
    long = Request(Processor.of(tagged_policy()).prompt(Query("What is it?", (noise(300, 300),))))
    batches = [requests[:2], [long], [], requests[2:]]
    replies = dict(Searcher(tagged_policy(), SETTINGS).stream(batches, len(requests) + 1, samples=5))
    assert shapes([[replies[prompt, sample] for sample in range(5)] for prompt in (0, 1, 3, 4, 5)]) == shapes(groups)


@pytest.mark.slow
def test_trees_do_not_depend_on_the_mesh(requests, groups):
    searcher = Searcher(tagged_policy(make_mesh(MeshShape(data=1, fsdp=2, tensor=2))), SETTINGS)
    assert shapes(searcher.search(requests, samples=5)) == shapes(groups)


def test_samples_and_seeds_draw_their_own_randomness(requests, groups):
    again = Searcher(tagged_policy(), SETTINGS).search(
        [request._replace(seed=(9, *request.seed)) for request in requests], 5
    )
    trees = [str(shape) for shape in shapes(groups) + shapes(again)]
    assert len(set(trees)) == len(trees)


def test_a_model_without_tags_cannot_search():
    with pytest.raises(UserError, match="cold-started"):
        Searcher(base_policy(), SETTINGS)
