"""Holds a stage's state on the mesh, and advances it a step at a time."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import AbstractMesh, Mesh

from var_jax import meter
from var_jax.data.prompts import Processor
from var_jax.errors import require
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.layers import REMAT_POLICIES
from var_jax.qwen.lora import LoraSettings
from var_jax.qwen.model import Weights, cast, in_tower, is_adapter, shapes, shardings
from var_jax.qwen.policy import Policy, for_decoding
from var_jax.qwen.sight import seen
from var_jax.sharding import sharding, ways
from var_jax.training.losses import Loss
from var_jax.training.optimizer import OptimizerSettings, learning_rate, make_optimizer
from var_jax.training.step import Constants, Objective, TrainState
from var_jax.training.update import Update
from var_jax.trajectory.packing import Group, Packed, pack

Report = dict[str, Any]  # What a step logs.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    steps: int  # 0 skips the stage.
    batch_size: int  # Records a step, over all hosts.
    optimizer: OptimizerSettings
    lora: LoraSettings = LoraSettings()
    train_vision: bool = False

    # These change speed and memory, and never the gradient.
    row_tokens: int = 4352  # Trees are packed into rows of this many tokens: the budget of a micro-batch.
    rows_per_device: int = 1  # In a micro-batch.
    remat: bool = True  # Recompute each layer in the backward pass,
    remat_keeps: str = "nothing"  # but for this: "nothing", or the results of "matmuls".

    def __post_init__(self) -> None:
        require(self.steps >= 0, "steps must not be negative")
        for name in ("batch_size", "row_tokens", "rows_per_device"):
            require(getattr(self, name) >= 1, f"{name} must be at least 1")
        require(self.remat_keeps in REMAT_POLICIES, f"remat_keeps must be one of {list(REMAT_POLICIES)}")

    def trains(self, name: str) -> bool:
        return self.train_vision if in_tower(name) else is_adapter(name) or not self.lora.rank


def _initial_state(optimizer: optax.GradientTransformation, weights: Weights) -> TrainState:
    master = jax.tree.map(jnp.copy, cast(weights, jnp.float32))
    return TrainState(master, optimizer.init(master), jnp.int32(0))


def state_layout(config: QwenConfig, mesh: Mesh | AbstractMesh, settings: TrainSettings) -> TrainState:
    """The state's shapes and shardings. A weight's moments lie where the weight does; counters lie everywhere."""
    trained = {n: jax.ShapeDtypeStruct(shape, jnp.float32) for n, shape in shapes(config).items() if settings.trains(n)}
    by_name = shardings(config, mesh)

    def placed(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return leaf.update(sharding=by_name.get(getattr(path[-1], "key", ""), sharding(mesh)))

    initial = functools.partial(_initial_state, make_optimizer(settings.optimizer, ()))
    return jax.tree.map_with_path(placed, jax.eval_shape(initial, trained))


class Trainer:
    def __init__(self, policy: Policy, settings: TrainSettings, loss: Loss, *, reference: bool = False, **scoring: Any):
        """Trains a copy of the policy's weights. With `reference`, the loss also sees the policy as it is now.

        The reference shares all that is frozen, so under LoRA it costs only the adapters' first values.
        """
        self.settings, self.processor, self.step = settings, Processor.of(policy), 0
        self._shell = dataclasses.replace(policy, weights={})
        trained = {name: weight for name, weight in policy.weights.items() if settings.trains(name)}
        frozen = {name: weight for name, weight in policy.weights.items() if name not in trained}
        self._constants = Constants(frozen, cast(trained, policy.dtype) if reference else None, policy.kinds)

        optimizer = make_optimizer(settings.optimizer, policy.tokenizer.tag_ids)
        layout = state_layout(policy.config, policy.mesh, settings)
        placements = jax.tree.map(lambda leaf: leaf.sharding, layout)
        initialise = jax.jit(functools.partial(_initial_state, optimizer), out_shardings=placements)
        self.state: TrainState = initialise(trained)
        remat = settings.remat_keeps if settings.remat else None
        objective = Objective(policy.config, policy.dtype, loss, remat=remat, **scoring)
        self._update = Update(objective, optimizer, layout)

    @property
    def policy(self) -> Policy:
        """The current weights, which the next update consumes."""
        return dataclasses.replace(self._shell, weights=self.state.weights | self._constants.frozen)

    @property
    def remaining(self) -> range:
        return range(self.step, self.settings.steps)

    @property
    def pack(self) -> Callable[[Sequence[Group]], Packed]:
        """Packs this host's share of a batch. It holds no weights, as a thread that reads ahead may outlive a stage."""
        rows = self.settings.rows_per_device * ways(self._shell.mesh, "batch") // jax.process_count()
        return meter.phase("packing")(functools.partial(pack, row_tokens=self.settings.row_tokens, rows_at_once=rows))

    def _seen(self, batch: Packed) -> Packed:
        """A frozen tower runs ahead of the update, on this host alone."""
        if self.settings.train_vision:
            return batch
        tower = {name: weight for name, weight in self._constants.frozen.items() if in_tower(name)}
        return batch._replace(rows=seen(for_decoding(dataclasses.replace(self._shell, weights=tower)), batch.rows))

    def update(self, *batches: Packed) -> Report:
        """One step: an update from each batch in turn. It reports their means."""
        rate = learning_rate(self.settings.optimizer, self.step, self.settings.steps)
        reports = []
        for batch in batches:
            self.state, report = self._update(self.state, self._constants, self._seen(batch), rate)
            reports.append(report)
        self.step += 1
        means = {name: statistics.fmean(report[name] for report in reports) for name in reports[0]}
        counts = {"tokens": sum(report["tokens"] for report in reports), "skipped_steps": reports[-1]["skipped_steps"]}
        return means | counts | {"learning_rate": rate}
