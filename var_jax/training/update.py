"""The step's three programs, jitted for a mesh, and the loop that feeds them one micro-batch at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from var_jax import hosts, meter
from var_jax.errors import require
from var_jax.qwen.inputs import Extent
from var_jax.qwen.model import Weights
from var_jax.sharding import from_hosts
from var_jax.training import step
from var_jax.training.batch import Batch
from var_jax.training.step import Constants, Objective, TrainState
from var_jax.trajectory.packing import Packed


class Update:
    def __init__(self, objective: Objective, optimizer: optax.GradientTransformation, layout: TrainState):
        """Every result has its sharding spelt out, so that no program is compiled again for another."""
        state = jax.tree.map(lambda leaf: leaf.sharding, layout)
        weights, everywhere = state.weights, state.skipped
        self._vision, self._dtype, self._mesh = objective.config.vision, objective.dtype, everywhere.mesh

        def jit(function: Callable[..., Any], fixed: Any, **options: Any) -> Any:
            return jax.jit(functools.partial(function, fixed), **options)

        self.begin = jit(step.begin, objective, out_shardings=(weights, weights))
        self.accumulate = jit(step.accumulate, objective, out_shardings=(weights, everywhere), donate_argnums=0)
        self.apply = jit(step.apply, optimizer, out_shardings=(state, everywhere), donate_argnums=0)

    @meter.phase("gradient")
    def gradient(self, weights: Weights, constants: Constants, batch: Packed) -> tuple[Weights, dict[str, Any]]:
        """The float32 gradient of the loss over all hosts' targets, however they are split."""
        with meter.phase("packing"):
            trees, size = [tree for row in batch.rows for tree in row], batch.rows_at_once
            own = Extent.of(batch.rows, batch.length, self._vision), len(batch.rows)
            shares = hosts.gather((*own, sum(map(len, trees)), sum(tree.weight for tree in trees)))
        extents, counts, tokens, totals = zip(*shares, strict=True)
        require(sum(totals) != 0, "a batch has no token to learn from")
        extent, rows = Extent(*np.max(extents, axis=0).tolist()), batch.rows + [[]] * (max(counts) - len(batch.rows))
        parts: list[step.Metrics] = []
        with jax.set_mesh(self._mesh):
            rounded, sums = self.begin(weights)
            for start in range(0, len(rows), size):
                arrays = Batch.of(rows[start : start + size], extent, self._vision, self._dtype)
                arrays.count_work()
                placed = from_hosts(arrays, self._mesh, ("batch",))
                sums, metrics = self.accumulate(sums, rounded, constants, placed, np.float32(sum(totals)))
                jax.block_until_ready(parts[-1:])  # One micro-batch waits on the device while another runs; no more.
                parts.append(metrics)
        summed = jax.tree.map(lambda *values: float(np.sum(values)), *jax.device_get(parts))
        padding = 1 - sum(tokens) / (len(shares) * len(rows) * extent.tokens)
        meter.count(trained_tokens=batch.distinct)
        return sums, summed | {"tokens": sum(tokens), "padding": padding}

    def __call__(
        self, state: TrainState, constants: Constants, batch: Packed, learning_rate: float
    ) -> tuple[TrainState, dict[str, Any]]:
        """Consumes `state`."""
        gradients, metrics = self.gradient(state.weights, constants, batch)
        meter.count(stepped_weights=sum(gradient.size for gradient in gradients.values()))
        with meter.phase("optimizer"):
            state, stepped = self.apply(state, gradients, np.float32(learning_rate))
            return state, metrics | {name: value.item() for name, value in jax.device_get(stepped).items()}
