"""The least time that each phase could take: its useful work, over what this device sustains."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from var_jax.qwen.config import QwenConfig
from var_jax.qwen.model import in_tower, is_adapter, shapes


class Ceilings(NamedTuple):
    flops: float  # A second, in large matrix products.
    bytes: float  # A second, read from memory.


def median_seconds(function: Callable[..., Any], *arguments: Any, repeats: int = 5) -> float:
    def once() -> float:
        started = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return time.perf_counter() - started

    once()
    return statistics.median(once() for _ in range(repeats))


def ceilings(dtype: jnp.dtype) -> Ceilings:
    side, products, stored = (2048, 2, 2**27) if jax.default_backend() == "cpu" else (8192, 40, 2**31)
    matrix = (jax.random.normal(jax.random.key(0), (side, side)) / math.sqrt(side)).astype(dtype)
    multiply = jax.jit(lambda x: jax.lax.fori_loop(0, products, lambda _, y: y @ x, x, unroll=True))
    large = jnp.tile(matrix, (stored // side**2, 1))
    read = jax.jit(lambda x: x.sum(1, dtype=jnp.float32))
    return Ceilings(
        2 * products * side**3 / median_seconds(multiply, matrix), large.nbytes / median_seconds(read, large)
    )


def floors(
    config: QwenConfig, dtype: jnp.dtype, counts: Mapping[str, float], limits: Ceilings, *, reference: bool = False
) -> dict[str, float]:
    """Seconds for the work that `meter` counted. Padding, recomputation and a prompt's further copies are not work."""
    sizes, itemsize = {name: math.prod(shape) for name, shape in shapes(config).items()}, dtype.itemsize
    vision, head = config.vision, config.vocab_size * config.hidden_size
    layers = sum(size for name, size in sizes.items() if name.startswith("model.layers"))
    adapters = sum(size for name, size in sizes.items() if is_adapter(name))
    pair = 4 * config.num_hidden_layers * config.hidden_size  # FLOPs for a query and a key, in all layers.
    key_bytes = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * itemsize

    patches, whole = vision.spatial_merge_size**2, len(vision.fullatt_block_indexes)
    cell = 2 * sum(size * (1 if "merger" in name else patches) for name, size in sizes.items() if in_tower(name))
    cell_pairs = whole * counts["cell_pairs"] + (vision.depth - whole) * vision.window_cells**2 * counts["cells"]
    tower = cell * counts["cells"] + 4 * vision.hidden_size * patches**2 * cell_pairs

    forward = 2 * (layers * counts["trained_tokens"] + head * counts["targets"])
    attention = pair * counts["trained_pairs"]
    # Backward, a matrix costs its forward pass once for its input's gradient, and again if it trains.
    of_weights = 2 * adapters * counts["trained_tokens"] if adapters else forward
    gradient = 2 * forward + of_weights + 3 * attention + 3 * cell * counts["trained_cells"]
    flops = {
        "vision": tower,
        "prefill": 2 * layers * counts["prompt_tokens"] + pair * counts["prompt_pairs"],
        "decode": 2 * (layers + head) * counts["decoded_tokens"] + pair * counts["decoded_pairs"],
        "probe": 2 * layers * counts["probe_tokens"],
        "gradient": gradient + reference * (forward + attention),
        "optimizer": 0.0,
    }
    moved = {
        "decode": itemsize * (layers + head) * counts["decode_steps"] + key_bytes * counts["keys_read"],
        "optimizer": 4 * 7 * counts["stepped_weights"],  # It reads a gradient, and rewrites a weight and two moments.
    }
    return {name: max(work / limits.flops, moved.get(name, 0) / limits.bytes) for name, work in flops.items()}
