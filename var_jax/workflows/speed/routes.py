"""Each fast route against the plain one on this device, and how tree attention grows."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from var_jax.kernels import attention, blocks, logprobs, plain
from var_jax.qwen.policy import compute_dtype
from var_jax.trajectory.kinds import ANY, KINDS
from var_jax.trajectory.packing import bucket
from var_jax.trajectory.tree import Span, lay_out
from var_jax.workflows.speed.floors import median_seconds
from var_jax.workflows.speed.workloads import MODELS, Workload

TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}


def _normal(workload: Workload, *shapes: tuple[int, ...]) -> list[jax.Array]:
    dtype = compute_dtype(workload.dtype)
    return [jax.random.normal(jax.random.key(seed), shape).astype(dtype) for seed, shape in enumerate(shapes)]


def _with_gradients(function: Callable[..., Any], *inputs: jax.Array) -> tuple[jax.Array, ...]:
    out, pull_back = jax.vjp(function, *inputs)
    return out, *pull_back(jax.random.normal(jax.random.key(9), out.shape).astype(out.dtype))


def _error(
    fast: Callable[..., Any], slow: Callable[..., Any], inputs: list[jax.Array], *, gradients: bool = True
) -> float:
    """The worst of `|fast - slow| / |slow|` over the results and their gradients. `slow` computes in float32."""
    fast, slow = (jax.jit(functools.partial(_with_gradients, f) if gradients else f) for f in (fast, slow))
    found, norm = fast(*inputs), jnp.linalg.norm
    with jax.default_matmul_precision("highest"):
        expected = slow(*(x.astype(jnp.float32) for x in inputs))
    return float(np.max([norm(a - b) / norm(b) for a, b in zip(found, expected, strict=True)]))


def _group(prompt: int, reply: int, replies: int) -> Span:
    return Span([0] * prompt, children=[Span([0] * reply)] * replies)


def check(workload: Workload) -> dict[str, Any]:
    """At the model's own widths, with lengths that no tile divides."""
    config, vision = MODELS[workload.model], MODELS[workload.model].vision
    heads = [(count, config.head_dim) for count in (config.num_attention_heads, *[config.num_key_value_heads] * 2)]
    end: Any = lay_out([_group(301, 97, 8), Span([0] * 50, children=[_group(33, 70, 3)] * 2)], 1664).end[None]
    qkv, ancestors = (
        _normal(workload, *((*end.shape, *each) for each in heads)),
        jnp.asarray(blocks.ancestors(end[0], 512)[None]),
    )
    route, dense = attention.route(qkv[0]), functools.partial(plain.tree_attention, end=end)
    patches = _normal(workload, *[(4, 256, vision.num_heads, vision.hidden_size // vision.num_heads)] * 3)
    lengths = np.array([256, 4, 37, 129], np.int32)
    decoding = _normal(workload, (4, 56, *heads[1]), *[(4, 256, *heads[1])] * 2)

    def against_plain(name: str, inputs: list[jax.Array], **options: bool) -> float:
        fast, slow = (functools.partial(getattr(each, name), lengths=lengths) for each in (route, plain))
        return _error(fast, slow, inputs, **options)

    errors = {
        "tree": _error(functools.partial(attention.tree_attention, end=end), dense, qkv),
        "tree_in_blocks": _error(functools.partial(attention.tree_attention, end=end, ancestors=ancestors), dense, qkv),
        "tower": against_plain("prefix_attention", patches),
        "decode": against_plain("partial_attention", decoding, gradients=False),
        "logprobs": _logprobs_error(workload),
    }
    agree = all(error <= TOLERANCES[compute_dtype(workload.dtype).name] for error in errors.values())
    return {"route": route.__name__.rpartition(".")[2], "errors": errors, "agree": agree}


def _logprobs_error(workload: Workload) -> float:
    words, width = MODELS[workload.model].vocab_size, MODELS[workload.model].hidden_size
    rng, shape = np.random.default_rng(0), (1, 2 * logprobs.chunk_tokens(words) + 7)
    fixed = rng.integers(KINDS, size=words), np.full(shape, ANY), rng.integers(words, size=shape), 1.0
    wanted = jnp.asarray(rng.random(shape) < 0.7)

    def score(scorer: Callable[..., Any], hidden: jax.Array, rows: jax.Array) -> jax.Array:
        head = logprobs.Head(logprobs.logits_of, rows=rows * width**-0.5)
        return wanted * scorer(hidden, head, *fixed)[0]

    scorers = functools.partial(logprobs.chunked_logprobs, wanted=wanted), logprobs.plain_logprobs
    fast, slow = (functools.partial(score, scorer) for scorer in scorers)
    return _error(fast, slow, _normal(workload, (*shape, width), (words, width)))


def growth(workload: Workload) -> dict[str, Any]:
    """One layer's tree attention, forward and backward, as a group doubles: in blocks, and under a dense mask."""
    config, ((width, height),) = MODELS[workload.model], workload.images
    prompt = width * height // config.vision.cell_size**2 + workload.text_tokens
    heads = (config.num_attention_heads, *[config.num_key_value_heads] * 2)

    @jax.jit
    def attend(qkv: list[jax.Array], end: jax.Array, ancestors: jax.Array | None) -> tuple[jax.Array, ...]:
        return _with_gradients(functools.partial(attention.tree_attention, end=end, ancestors=ancestors), *qkv)

    def measure(replies: int) -> dict[str, float]:
        end = lay_out([group := _group(prompt, workload.reply_tokens, replies)]).end
        qkv = _normal(workload, *((1, len(end), count, config.head_dim) for count in heads))
        found: dict[str, float] = {
            "replies": replies,
            "tokens": len(end),
            "pairs": int((end - np.arange(len(end))).sum()),
        }
        for name, ancestors in {"blocks": blocks.ancestors(end, bucket(group.depth))[None], "dense": None}.items():
            program: Any = attend.lower(qkv, end[None], ancestors).compile()
            found[f"{name}_s"] = median_seconds(program, qkv, end[None], ancestors, repeats=1)
            found[f"{name}_bytes"] = program.memory_analysis().temp_size_in_bytes
        return found

    return {"groups": [measure(workload.samples // fewer) for fewer in (4, 2, 1)]}
