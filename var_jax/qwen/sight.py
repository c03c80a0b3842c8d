"""The vision tower as a program of its own, for wherever it does not train.

An image is seen once, among others of its size, and then travels as features. So it is not padded to a batch's largest
or seen again for the update, and the decoder's programs do not depend on its shape.
"""

import collections
import functools
from collections.abc import Iterator, Sequence

import jax
from jaxtyping import Array, Float

from var_jax import meter
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.model import Weights, bind, in_tower
from var_jax.qwen.policy import Policy
from var_jax.qwen.vision import Windows
from var_jax.qwen.windows import cell_slots, cut, window_count
from var_jax.sharding import put, ways
from var_jax.trajectory.packing import Row, bucket
from var_jax.trajectory.tree import Cells, Features, Span, has_pixels

WINDOWS = 64  # For each device at a time, unless one image has more.
IN_FLIGHT = 4  # Calls that are sent ahead, so that the device never waits for the host.


@functools.partial(jax.jit, static_argnames="config")
def tower(config: QwenConfig, weights: Weights, windows: Windows) -> Float[Array, "images cells width"]:
    return bind(config, weights).visual(windows)


def seen(policy: Policy, rows: Sequence[Sequence[Span]]) -> list[Row]:
    """The same spans, with features in place of pixels. `policy` is laid out for decoding."""
    images = {id(image): image for row in rows for span in row for image in span.images if has_pixels(image)}
    if not images:
        return list(map(list, rows))
    with meter.phase("vision"):
        features = {id(image): found for image, found in _see(policy, list(images.values()))}

    def replaced(span: Span) -> Span:
        children = list(map(replaced, span.children))
        return Span(span.tokens, span.targets, children, features.get(id(span.image), span.image))

    return [list(map(replaced, row)) for row in rows]


def _see(policy: Policy, images: Sequence[Cells]) -> Iterator[tuple[Cells, Features]]:
    vision, by_size = policy.config.vision, collections.defaultdict(list)
    weights = {name: weight for name, weight in policy.weights.items() if in_tower(name)}
    for image in images:
        by_size[bucket(window_count(image, vision))].append(image)
        meter.count(cells=(cells := image.shape[0] * image.shape[1]), cell_pairs=cells**2)

    def collect(some: Sequence[Cells], found: Array) -> Iterator[tuple[Cells, Features]]:
        for image, cells in zip(some, jax.device_get(found), strict=False):
            yield image, cells[cell_slots([image], vision)[0]].reshape(*image.shape[:2], -1)

    sent: collections.deque[tuple[Sequence[Cells], Array]] = collections.deque()
    for windows, alike in by_size.items():
        size = max(min(WINDOWS // windows, bucket(len(images), steps=1)), 1) * ways(policy.mesh, "batch")
        for some in (alike[start : start + size] for start in range(0, len(alike), size)):
            rows = [[image] for image in some] + [[]] * (size - len(some))
            pixels = put(cut(rows, vision, windows=windows, images=1, largest=windows), policy.mesh, ("batch",))
            with jax.set_mesh(policy.mesh):
                found = tower(policy.config, weights, pixels)
            sent.append((some, found))
            found.copy_to_host_async()
            if len(sent) > IN_FLIGHT:
                yield from collect(*sent.popleft())
    for each in sent:
        yield from collect(*each)
