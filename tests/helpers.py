"""Small models and inputs that the tests share."""

import dataclasses
import functools
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import portpicker
from PIL import Image

from var_jax.data.scenes.model import make_tokenizer
from var_jax.qwen import checkpoint
from var_jax.qwen.config import QwenConfig, VisionConfig
from var_jax.qwen.inputs import Extent, collate
from var_jax.qwen.model import bind, random_weights, shapes
from var_jax.qwen.policy import Limits, Policy, with_tags
from var_jax.qwen.tensors import Tensor, write_folder
from var_jax.sharding import MeshShape, make_mesh
from var_jax.training import losses
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.step import Constants, Objective
from var_jax.training.trainer import TrainSettings, state_layout
from var_jax.training.update import Update
from var_jax.trajectory.kinds import Kind
from var_jax.trajectory.packing import Group, bucket, pack
from var_jax.trajectory.tree import Span, chain

FLOAT32 = jnp.dtype("float32")
TINY = QwenConfig(
    num_hidden_layers=2,
    hidden_size=32,
    intermediate_size=48,
    num_attention_heads=4,
    num_key_value_heads=2,
    vocab_size=448,
    rope_theta=100.0,
    mrope_section=(1, 1, 2),
    vision=VisionConfig(depth=1, hidden_size=16, intermediate_size=24, num_heads=2, fullatt_block_indexes=(0,)),
)
BIASES = {
    **dict.fromkeys([Kind.PERCEPTION_END, Kind.NODE_END, Kind.ANSWER_END], 1.2),
    **dict.fromkeys([Kind.BOX, Kind.COMMA, Kind.RIGHT_BRACKET], 0.8),
    Kind.NODE: 0.15,
    **dict.fromkeys([Kind.BACKTRACK, Kind.DONE], 0.0),
}


def one_device():
    return make_mesh(MeshShape(fsdp=1))


@functools.cache
def tokenizer():
    return make_tokenizer()


def base_policy(mesh=None):
    mesh = mesh or one_device()
    # Louder attention than at initialisation, so that a wrong context shows in the logits.
    weights = {name: w * (10 if "o_proj" in name else 1) for name, w in random_weights(TINY, mesh, seed=0).items()}
    return Policy(TINY, weights, tokenizer(), Limits(), mesh, FLOAT32)


@functools.cache
def tagged_policy(mesh=None):
    """Random weights, with a head that favours tags and digits enough for searches to branch and backtrack."""
    policy = with_tags(base_policy(mesh))
    embedding, head = (np.array(policy.weights[name]) for name in ("model.embed_tokens.weight", "lm_head.weight"))
    embedding[:, 0] = 6.0  # A constant feature, which acts as a bias on the logits.
    head[:, 0] = 0
    for kind, bias in BIASES.items():
        head[policy.tokenizer.ids[kind]] *= 0.5
        head[policy.tokenizer.ids[kind], 0] = bias
    changed = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    changed = {name: jax.device_put(value, policy.weights[name].sharding) for name, value in changed.items()}
    return dataclasses.replace(policy, weights=policy.weights | changed)


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


@functools.partial(jax.jit, static_argnums=0)
def all_logits(config, weights, inputs):
    model = bind(config, weights)
    return model.output_vocabulary.as_head()(model(inputs)[0])


def inputs_of(rows, tokens, config=TINY):
    return collate(rows, Extent.of(rows, tokens, config.vision), config.vision, FLOAT32)[0]


def packed(trees, row_tokens, rows_at_once=1):
    return pack(list(map(Group.of, trees)), row_tokens=row_tokens, rows_at_once=rows_at_once)


def fresh_logits(policy, spans, reply=()):
    """The logits after each token of a prompt and a reply, from one pass with no cache."""
    root = chain([*spans, Span(reply)] if len(reply) else spans)
    inputs = inputs_of([[root]], bucket(len(root), 256), policy.config)
    return np.asarray(all_logits(policy.config, policy.weights, inputs))[0, : len(root)]


@functools.cache
def update_for(config, mesh, loss=losses.cross_entropy, **scoring):
    settings = TrainSettings(steps=1, batch_size=1, optimizer=OptimizerSettings(1.0), train_vision=True)
    return Update(Objective(config, FLOAT32, loss, **scoring), None, state_layout(config, mesh, settings))


def gradient_of(policy, batch, **objective):
    """Of every weight, with the loss and what it logs."""
    update = update_for(policy.config, policy.mesh, **objective)
    gradients, metrics = update.gradient(policy.weights, Constants({}, None, policy.kinds), batch)
    del metrics["tokens"], metrics["padding"]
    return jax.device_get(gradients), metrics


def save_model(contents, folder):
    checkpoint.describe(contents, folder)
    write_folder(contents.tensors, folder)


def write_random_model(folder, config):
    """A model of any size in bfloat16, made with no device."""
    pool = np.random.default_rng(0).standard_normal(1_000_003, np.float32)

    def draw(name, shape):
        if len(shape) == 1:
            return np.full(shape, name.endswith("weight"))
        return np.resize((np.roll(pool, sum(name.encode())) * 0.02).astype(jnp.bfloat16), shape)

    tensors = {n: Tensor.computed(s, jnp.bfloat16, functools.partial(draw, n, s)) for n, s in shapes(config).items()}
    save_model(checkpoint.Contents(config, tensors, tokenizer(), Limits()), folder)
    return folder


def write_records(file, count, size=(56, 56), has_image=lambda index: True):
    with file.open("w") as lines:
        for index in range(count):
            row = {"images": [], "question": "What colour is the ring?" + " Say." * (index % 3), "answer": "red"}
            if has_image(index):
                noise(*size, index).save(file.with_name(f"{file.stem}{index}.jpg"))
                row |= {"images": [f"{file.stem}{index}.jpg"], "boxes": [[2, 3, 20 + index % 30, 40]]}
            print(json.dumps({"boxes": []} | row), file=lines)
    return file


def overrides(changes):
    return [f"--config.{key}={value}" for key, value in changes.items()]


def launch(name, *arguments, devices=1, env=(), **options):
    """Starts a command, in a process of its own."""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | dict(env)
    program = [sys.executable, "-P", "-m", f"var_jax.experiments.{name}", *map(str, arguments)]
    return subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env, **options)


def on_two_hosts(name, *flags):
    address = f"127.0.0.1:{portpicker.pick_unused_port()}"
    joining, env = [f"--coordinator={address}", "--hosts=2"], {"JAX_COORDINATOR_BIND_ADDRESS": address}
    return [launch(name, *flags, *joining, f"--host={host}", devices=2, env=env) for host in range(2)]


def finish(process, status=0):
    """What it printed, and what it said besides."""
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status and "Traceback" not in err, err
    return out, err
