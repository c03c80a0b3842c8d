"""The gradient of a batch, however it is packed, split or sharded."""

import jax
import numpy as np
import pytest

from tests.helpers import FLOAT32, TINY, gradient_of, noise, packed, tagged_policy, update_for
from var_jax import hosts
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.qwen.inputs import Extent
from var_jax.qwen.model import bind
from var_jax.qwen.sight import seen
from var_jax.training import step
from var_jax.training.batch import Batch
from var_jax.trajectory.tree import CONTEXT, LEARNT, Span, chain


def prompt(*images):
    return Processor.of(tagged_policy()).prompt(Query("What colour?", images)).spans


def run(trees, *, row_tokens=128, rows=1, remat=None):
    return gradient_of(tagged_policy(), packed(trees, row_tokens, rows), remat=remat)


def one_row(trees):
    return Batch.of([trees], Extent.of([trees], 256, TINY.vision), TINY.vision, FLOAT32)


def assert_same(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-6, rtol=1e-4), ours, theirs)


@jax.jit
def logprobs(weights, rows):
    policy = tagged_policy()
    model, objective = bind(policy.config, weights), step.Objective(policy.config, FLOAT32, None)
    return step.score_tokens(objective, model, model.see(rows.inputs), rows, policy.kinds)[0]


def target_logprobs(trees):
    rows = one_row(trees)
    return np.asarray(logprobs(tagged_policy().weights, rows))[rows.targets.weight > 0]


def test_a_packed_tree_equals_its_paths_run_one_by_one():
    spans, trunk, left, right, other = prompt(noise(84, 56)), [20, 21, 22], [30, 31], [40, 41, 42, 43], [50]
    tree = chain(spans, [Span(trunk, LEARNT, [Span(left, LEARNT), Span(right, LEARNT)]), Span(other, LEARNT)])
    paths = [
        chain([*spans, Span(trunk + left, LEARNT)]),
        chain([*spans, Span(trunk, CONTEXT), Span(right, LEARNT)]),
        chain([*spans, Span(other, LEARNT)]),
    ]
    np.testing.assert_allclose(
        target_logprobs([tree]), np.concatenate([target_logprobs([path]) for path in paths]), atol=1e-5
    )
    assert_same(run([tree]), run(paths, row_tokens=48))


@pytest.fixture(scope="module")
def trees():
    rng = np.random.default_rng(0)
    images = [(noise(56, 56, 1),), (), (noise(84, 56, 2), noise(56, 56, 3), noise(56, 84, 4)), (noise(56, 56, 5),)]
    return [
        chain([*prompt(*some), Span(rng.integers(20, 300, n).tolist(), LEARNT)])
        for some, n in zip(images, [40, 45, 9, 25], strict=True)
    ]


@pytest.fixture(scope="module")
def in_one_row(trees):
    return run(trees, row_tokens=256)


@pytest.mark.parametrize("rows", [1, 2, 8])
def test_micro_batches_and_empty_rows_leave_the_gradient_as_it_is(trees, in_one_row, rows):
    assert_same(run(trees, row_tokens=64, rows=rows), in_one_row)


def test_padding_to_another_hosts_extent_leaves_the_gradient_as_it_is(trees, in_one_row, monkeypatch):
    monkeypatch.setattr(hosts, "gather", lambda own: [own, (Extent(96, 80, 0, 6, 9, 3), 16, 0, 0.0)])
    assert_same(run(trees, row_tokens=64), in_one_row)


def test_features_in_place_of_pixels_leave_the_decoders_gradient_as_it_is(trees, in_one_row):
    def of_the_decoder(gradients, metrics):
        return {name: value for name, value in gradients.items() if not name.startswith("visual.")}, metrics

    assert_same(of_the_decoder(*run(seen(tagged_policy(), [trees])[0], row_tokens=256)), of_the_decoder(*in_one_row))


def test_a_row_of_many_paths_is_attended_in_blocks_with_the_same_gradient(trees):
    branches = [Span([20 + index] * (3 + 5 * index), LEARNT, [Span([7, 8], LEARNT)] * 2) for index in range(12)]
    forest = [*trees, chain(prompt(noise(56, 56)), branches), *trees]
    long_row = packed(forest, 1100)
    assert Batch.of(
        long_row.rows, Extent.of(long_row.rows, 1100, TINY.vision), TINY.vision, FLOAT32
    ).inputs.ancestors.size
    assert_same(gradient_of(tagged_policy(), long_row), run(forest, row_tokens=504))


@pytest.mark.parametrize("keeps", ["nothing", "matmuls"])
def test_remat_leaves_the_gradient_as_it_is(trees, in_one_row, keeps):
    assert_same(run(trees, row_tokens=256, remat=keeps), in_one_row)


def test_the_more_remat_keeps_the_less_is_computed_again(trees):
    policy = tagged_policy()
    rows = one_row(trees)
    arguments = policy.weights, policy.weights, step.Constants({}, None, policy.kinds), rows, 1.0

    def matmuls(remat):
        accumulate = update_for(policy.config, policy.mesh, remat=remat).accumulate
        return accumulate.lower(*arguments).as_text().count("dot_general")

    assert matmuls("nothing") > matmuls("matmuls") > matmuls(None)


def test_each_tree_keeps_its_own_pixels():
    def scores(*seeds):
        return target_logprobs([chain([*prompt(noise(56, 56, seed)), Span([20, 21], LEARNT)]) for seed in seeds])

    np.testing.assert_allclose(scores(1, 2), np.roll(scores(2, 1), 2), atol=1e-5)
    assert np.abs(scores(1, 2) - scores(2, 1)).min() > 1e-4
