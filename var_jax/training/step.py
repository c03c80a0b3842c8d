"""One update, for SFT and GRPO alike: accumulate the gradient over micro-batches, then step the master weights."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from var_jax.kernels.logprobs import PerToken, chunked_logprobs
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.decoder import Hidden
from var_jax.qwen.model import QwenVL, Weights, bind, cast, in_tower
from var_jax.training.batch import Batch
from var_jax.training.losses import Loss, Scores

Metrics = dict[str, Float[Array, ""]]


class TrainState(NamedTuple):
    weights: Weights  # Those that train, in float32.
    optimizer: optax.OptState
    skipped: Int[Array, ""]  # Steps dropped for a gradient that was not finite.


class Constants(NamedTuple):
    frozen: Weights
    reference: Weights | None  # The first values of the weights that train.
    kinds: Int[Array, " vocab"]


@dataclasses.dataclass(frozen=True)
class Objective:
    config: QwenConfig
    dtype: jnp.dtype
    loss: Loss
    temperature: float = 1.0
    remat: str | None = None  # What a layer keeps for the backward pass; by default, all.
    divisor: float | None = None  # Of the summed loss; by default the targets' total weight.


def score_tokens(
    objective: Objective, model: QwenVL, features: Hidden | None, rows: Batch, kinds: Int[Array, " vocab"]
) -> tuple[PerToken, PerToken]:
    """The log-prob and entropy of each target, from its parent's hidden state and under the mask it was drawn with."""
    hidden, _ = model.read(rows.inputs, features, remat=objective.remat)
    before = jax.vmap(lambda row, parents: row[parents])(hidden, rows.parent)
    allowed, wanted = rows.targets.allowed, rows.targets.weight != 0
    head = model.output_vocabulary.as_head()
    return chunked_logprobs(before, head, kinds, allowed, rows.inputs.tokens, objective.temperature, wanted)


def begin(objective: Objective, weights: Weights) -> tuple[Weights, Weights]:
    """The weights as the sampler sees them, and a float32 sum of no gradients."""
    return cast(weights, objective.dtype), jax.tree.map(jnp.zeros_like, weights)


def accumulate(
    objective: Objective, sums: Weights, weights: Weights, constants: Constants, rows: Batch, total: Float[Array, ""]
) -> tuple[Weights, Metrics]:
    """Adds one micro-batch's share of the gradient. `total` is the weight of all targets of the whole batch."""
    config, frozen, weight = objective.config, cast(constants.frozen, objective.dtype), rows.targets.weight
    tower_trains = any(map(in_tower, weights))

    def loss(weights: Weights) -> tuple[Array, Metrics]:
        model, reference_logprobs = bind(config, weights | frozen), None
        features = model.see(rows.inputs, remat=objective.remat)
        if constants.reference is not None:
            reference = bind(config, constants.reference | frozen)
            seen = reference.see(rows.inputs) if tower_trains else features
            reference_logprobs, _ = score_tokens(objective, reference, seen, rows, constants.kinds)
        scores = Scores(*score_tokens(objective, model, features, rows, constants.kinds), reference_logprobs)
        per_token, logged = objective.loss(scores, rows.targets)
        # Selected as well as weighed, since a user's loss may be NaN where there is no target.
        value = jnp.where(weight != 0, weight * per_token, 0).sum() / (objective.divisor or total)
        return value, {"loss": value} | {name: (weight * x).sum() / total for name, x in logged.items()}

    gradients, metrics = jax.grad(loss, has_aux=True)(weights)
    return jax.tree.map(jnp.add, sums, gradients), metrics


@jax.named_scope("optimizer")
def apply(
    optimizer: optax.GradientTransformation, state: TrainState, gradients: Weights, learning_rate: Float[Array, ""]
) -> tuple[TrainState, Metrics]:
    updates, moments = optimizer.update(gradients, state.optimizer, state.weights)
    weights = optax.apply_updates(state.weights, optax.tree.scale(learning_rate, updates))
    norm = optax.tree.norm(gradients)
    stepped, kept = TrainState(weights, moments, state.skipped), state._replace(skipped=state.skipped + 1)
    state = optax.tree.where(jnp.isfinite(norm), stepped, kept)
    return state, {"gradient_norm": norm, "skipped_steps": state.skipped}
