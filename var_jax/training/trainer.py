"""Holds a stage's state on the mesh, and runs its one jitted, donated update."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from var_jax.data.prompts import Processor
from var_jax.errors import require
from var_jax.qwen.model import VISION_PREFIX, Weights, cast, shardings
from var_jax.qwen.policy import Policy
from var_jax.sharding import put, sharding, ways
from var_jax.training import packing
from var_jax.training.losses import Loss
from var_jax.training.optimizer import OptimizerSettings, learning_rate, make_optimizer
from var_jax.training.step import Constants, Objective, TrainState, update
from var_jax.trajectory.kinds import TAGS
from var_jax.trajectory.tree import Span


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    steps: int  # 0 skips the stage.
    batch_size: int  # Records a step.
    optimizer: OptimizerSettings
    train_vision: bool = False

    # These change speed and memory, and never the gradient.
    row_tokens: int = 4352  # Trees are packed into rows of this length.
    rows_per_device: int = 1  # In a micro-batch.
    remat: bool = True  # Recompute each layer in the backward pass.

    def __post_init__(self) -> None:
        require(self.steps >= 0, "steps must not be negative")
        for name in ("batch_size", "row_tokens", "rows_per_device"):
            require(getattr(self, name) >= 1, f"{name} must be at least 1")


class Trainer:
    def __init__(
        self, policy: Policy, settings: TrainSettings, loss: Loss, *, temperature: float = 1.0, reference: bool = False
    ):
        """Trains a copy of the policy's weights. With `reference`, the loss also sees the policy as it is now."""
        self.settings, self.processor, self.step = settings, Processor.of(policy), 0
        self._shell, mesh = dataclasses.replace(policy, weights={}), policy.mesh
        frozen = {n: w for n, w in policy.weights.items() if n.startswith(VISION_PREFIX) and not settings.train_vision}
        trained = {name: weight for name, weight in policy.weights.items() if name not in frozen}
        self._constants = Constants(frozen, cast(trained, policy.dtype) if reference else None, policy.kinds)
        optimizer = make_optimizer(settings.optimizer, [i for kind, i in policy.tokenizer.ids.items() if kind in TAGS])

        def initial_state(weights: Weights) -> TrainState:
            master = jax.tree.map(jnp.copy, cast(weights, jnp.float32))
            return TrainState(master, optimizer.init(master), jnp.int32(0))

        def placement(path: tuple[Any, ...], _: Any) -> jax.NamedSharding:
            """A weight's moments lie where the weight does; counters lie everywhere."""
            return by_name.get(getattr(path[-1], "key", ""), sharding(mesh))

        by_name = shardings(policy.config, mesh)
        placements = jax.tree.map_with_path(placement, jax.eval_shape(initial_state, trained))
        self.state: TrainState = jax.jit(initial_state, out_shardings=placements)(trained)
        objective = Objective(policy.config, policy.dtype, loss, temperature, settings.remat)
        self._update = jax.jit(
            functools.partial(update, objective, optimizer),
            out_shardings=(placements, sharding(mesh)),
            donate_argnums=0,
        )

    @property
    def policy(self) -> Policy:
        """The current weights, which the next update consumes."""
        return dataclasses.replace(self._shell, weights=self.state.weights | self._constants.frozen)

    def pack(self, trees: Sequence[Span]) -> packing.Batch:
        rows = self.settings.rows_per_device * ways(self._shell.mesh, "batch")
        return packing.pack(trees, self.processor.vision, row_tokens=self.settings.row_tokens, rows=rows)

    def update(self, batch: packing.Batch) -> dict[str, float]:
        rate = learning_rate(self.settings.optimizer, self.step, self.settings.steps)
        with jax.set_mesh(self._shell.mesh):
            placed = put(batch, self._shell.mesh, (None, "batch"))
            self.state, metrics = self._update(self.state, self._constants, placed, np.float32(rate))
        self.step += 1
        measured = {name: value.item() for name, value in jax.device_get(metrics).items()}
        return measured | {"learning_rate": rate, "tokens": batch.tokens}
