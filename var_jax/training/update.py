"""The step's three programs, jitted for a mesh, and the loop that feeds them one micro-batch at a time."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from var_jax import hosts
from var_jax.errors import require
from var_jax.qwen.model import Weights
from var_jax.sharding import from_hosts
from var_jax.training import packing, step
from var_jax.training.step import Constants, Objective, TrainState


class Update:
    def __init__(self, objective: Objective, optimizer: optax.GradientTransformation, layout: TrainState):
        """Every result has its sharding spelt out, so that no program is compiled again for another."""
        state = jax.tree.map(lambda leaf: leaf.sharding, layout)
        weights, everywhere = state.weights, state.skipped
        self._vision, self._mesh = objective.config.vision, everywhere.mesh

        def jit(function: Callable[..., Any], fixed: Any, **options: Any) -> Any:
            return jax.jit(functools.partial(function, fixed), **options)

        self.begin = jit(step.begin, objective, out_shardings=(weights, weights))
        self.accumulate = jit(step.accumulate, objective, out_shardings=(weights, everywhere), donate_argnums=0)
        self.apply = jit(step.apply, optimizer, out_shardings=(state, everywhere), donate_argnums=0)

    def gradient(self, weights: Weights, constants: Constants, batch: packing.Batch) -> tuple[Weights, dict[str, Any]]:
        """The float32 gradient of the loss over all hosts' targets, however they are split."""
        extents, tokens, totals = zip(*hosts.gather((batch.extent, batch.tokens, batch.weight)), strict=True)
        require(sum(totals) != 0, "a batch has no token to learn from")
        batch = packing.padded(batch, packing.Extent(*np.max(extents, axis=0)), self._vision)
        shares: list[step.Metrics] = []
        with jax.set_mesh(self._mesh):
            rounded, sums = self.begin(weights)
            for index in range(len(batch.parent)):
                rows = from_hosts(jax.tree.map(operator.itemgetter(index), batch), self._mesh, ("batch",))
                sums, metrics = self.accumulate(sums, rounded, constants, rows, np.float32(sum(totals)))
                jax.block_until_ready(shares[-1:])  # One micro-batch waits on the device while another runs; no more.
                shares.append(metrics)
        summed = jax.tree.map(lambda *values: float(np.sum(values)), *jax.device_get(shares))
        return sums, summed | {"tokens": sum(tokens)}

    def __call__(
        self, state: TrainState, constants: Constants, batch: packing.Batch, learning_rate: float
    ) -> tuple[TrainState, dict[str, Any]]:
        """Consumes `state`."""
        gradients, metrics = self.gradient(state.weights, constants, batch)
        state, stepped = self.apply(state, gradients, np.float32(learning_rate))
        return state, metrics | {name: value.item() for name, value in jax.device_get(stepped).items()}
