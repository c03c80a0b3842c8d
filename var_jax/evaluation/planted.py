"""Does a policy know when to backtrack? It is shown a trace up to a step, right or planted, and picks the next token.

This reads gold traces by design. It measures a habit, and adds nothing to any accuracy.
"""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from var_jax.data.prompts import Processor, Prompt
from var_jax.data.record import Records
from var_jax.evaluation.scores import wilson_interval
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.inputs import Extent, collate
from var_jax.qwen.model import Inputs, Weights, bind
from var_jax.qwen.policy import Policy, for_decoding
from var_jax.qwen.sight import seen
from var_jax.sharding import put, ways
from var_jax.training.cold_start import corrupter, tokens_of
from var_jax.trajectory.kinds import Kind
from var_jax.trajectory.packing import SHORTEST_ROW, bucket
from var_jax.trajectory.reply import Vertex, surviving
from var_jax.trajectory.tree import Span, chain


class Trial(NamedTuple):
    prompt: Prompt
    paths: Sequence[tuple[str, Sequence[Vertex]]]  # Each from the perception to a step, under the name of its kind.


def trials(records: Records, count: int, processor: Processor, seed: int) -> Iterator[Trial]:
    """Each step of the first `count` records' traces, and a wrong twin for it."""
    for index in range(min(count, len(records))):
        prompt = processor.prompt((record := records[index]).query)
        corrupt = corrupter(record, prompt.frames, records, np.random.default_rng((seed, index)))
        right, paths = surviving(corrupt.own)[:-1], []
        for depth, vertex in enumerate(right):
            paths.append(("right_step", right[: depth + 1]))
            if twin := corrupt.twin(vertex):
                paths.append(("moved_box" if twin.boxes else "wrong_step", [*right[:depth], twin]))
        yield Trial(prompt, paths)


@functools.partial(jax.jit, static_argnames="config")
def _likeliest(
    config: QwenConfig, weights: Weights, inputs: Inputs, after: Int[Array, "batch leaves"]
) -> Int[Array, "batch leaves"]:
    model = bind(config, weights)
    hidden = jax.vmap(lambda row, places: row[places])(model(inputs)[0], after)
    return model.output_vocabulary.as_head()(hidden).argmax(-1)


def _next_tokens(policy: Policy, some: Sequence[Trial], rows: int) -> list[list[int]]:
    """A trial is one tree, and each of its paths a leaf."""

    def tree(trial: Trial) -> list[Span]:
        written = ([tokens_of(v, trial.prompt.frames, policy.tokenizer) for v in path] for _, path in trial.paths)
        return [chain(trial.prompt.spans, [Span(list(itertools.chain(*path))) for path in written])]

    trees, vision = seen(policy, list(map(tree, some))), policy.config.vision
    padded = trees + [[]] * (rows - len(trees))
    extent = Extent.of(padded, bucket(max(len(root) for (root,) in trees), SHORTEST_ROW, steps=1), vision)
    inputs, _ = collate(padded, extent, vision, policy.dtype)
    leaves = np.argsort(inputs.end != np.arange(1, extent.tokens + 1), kind="stable")
    leaves = leaves[:, : bucket(max(len(trial.paths) for trial in some), 16, steps=1)].astype(np.int32)
    with jax.set_mesh(policy.mesh):
        return _likeliest(policy.config, policy.weights, *put((inputs, leaves), policy.mesh, ("batch",))).tolist()


def backtrack_rates(policy: Policy, planted: Iterable[Trial]) -> dict[str, Any]:
    """For each kind of path, how often the likeliest next token is `<backtrack>`."""
    policy, upcoming, went_back = for_decoding(policy), iter(planted), collections.defaultdict(list)
    rows = ways(policy.mesh, "batch")
    while some := list(itertools.islice(upcoming, rows)):
        for trial, tokens in zip(some, _next_tokens(policy, some, rows), strict=False):
            for (kind, _), token in zip(trial.paths, tokens, strict=False):
                went_back[kind].append(token == policy.tokenizer.ids[Kind.BACKTRACK])
    return {
        kind: {"cases": len(each), "rate": sum(each) / len(each), "interval": wilson_interval(sum(each), len(each))}
        for kind, each in sorted(went_back.items())
    }
