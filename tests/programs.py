"""The update and the decode loop at real shapes, with nothing allocated."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from tests.helpers import noise, tagged_policy
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.qwen.inputs import Extent
from var_jax.qwen.model import shapes, shardings
from var_jax.search import cache
from var_jax.search.driver import path_room
from var_jax.search.kernel import Rules
from var_jax.search.rows import idle_rows
from var_jax.search.scheduler import Room, Scheduler
from var_jax.sharding import sharding, ways
from var_jax.training import grpo, step
from var_jax.training.batch import Batch
from var_jax.training.optimizer import make_optimizer
from var_jax.training.trainer import state_layout
from var_jax.training.update import Update
from var_jax.trajectory.packing import Group, pack
from var_jax.trajectory.tree import LEARNT, Span

BFLOAT16 = jnp.dtype("bfloat16")
TAGS = tuple(range(151_665, 151_677))


def like(tree, mesh, axes=()):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding(mesh, axes, x.shape)), tree)


def weights_of(config, mesh):
    placements = shardings(config, mesh)
    return {name: jax.ShapeDtypeStruct(s, BFLOAT16, sharding=placements[name]) for name, s in shapes(config).items()}


def update_programs(config, mesh, settings, reply_tokens=384):
    """GRPO's programs, each with its arguments, for groups of equal replies on an image of 896 x 896."""
    config, rows = settings.lora.applied_to(config, TAGS), ways(mesh, "batch")
    prompt = Processor.of(tagged_policy()).prompt(Query("What colour is the ring? " * 16, (noise(896, 896),)))
    features = np.zeros((32, 32, config.hidden_size), BFLOAT16)
    seen = [dataclasses.replace(span, image=None if span.image is None else features) for span in prompt.spans]
    group = Group(
        prompt.spans if settings.train_vision else seen, [[Span([20] * reply_tokens, LEARNT)]] * settings.group_size
    )
    packed = pack([group] * rows, row_tokens=settings.row_tokens, rows_at_once=rows)
    batch = Batch.of(packed.rows[:rows], Extent.of(packed.rows, packed.length, config.vision), config.vision, BFLOAT16)

    frozen, layout = weights_of(config, mesh), state_layout(config, mesh, settings)
    reference = {name: frozen.pop(name) for name in layout.weights}
    kinds = like(np.zeros(config.vocab_size, np.int32), mesh)
    constants = step.Constants(frozen, reference if settings.kl_weight else None, kinds)
    remat = settings.remat_keeps if settings.remat else None
    objective = step.Objective(config, BFLOAT16, grpo.make_loss(settings), remat=remat)
    update, scalar = Update(objective, make_optimizer(settings.optimizer, TAGS), layout), like(np.float32(0), mesh)
    micro_batch = like(batch, mesh, ("batch",))
    return {
        "begin": (update.begin, (layout.weights,)),
        "accumulate": (update.accumulate, (layout.weights, reference, constants, micro_batch, scalar)),
        "apply": (update.apply, (layout, layout.weights, scalar)),
    }


def decode_program(config, mesh, search):
    room, capacity = Room.for_search(search, 128, 8, ways(mesh, "batch")), path_room(search)
    rows, seating = room.rows, Scheduler(0, 8, room).seating(np.zeros(room.slots, np.int32))

    def layers(count, tokens):
        entries = jax.ShapeDtypeStruct((count, tokens, config.num_key_value_heads * config.head_dim), BFLOAT16)
        return like([cache.KeyValues(entries, entries)] * config.num_hidden_layers, mesh, ("batch", None, "heads"))

    prompts = layers(room.slots, 1536), like(cache.Context(seating, seating.seat), mesh, ("batch",))
    state = like(idle_rows(rows, search.max_depth, capacity), mesh, ("batch",))
    rules, kinds = like((jax.tree.map(jnp.asarray, Rules.of(search)), np.zeros(config.vocab_size, np.int32)), mesh)
    return cache.decode, (config, weights_of(config, mesh), *prompts, layers(rows, capacity), state, rules, kinds)
