"""The mesh, and the one table that maps logical axes onto it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TypeVar

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from var_jax.errors import require

Axes = tuple[str | None, ...]
Tree = TypeVar("Tree")

RULES: dict[str | None, tuple[str, ...]] = {
    None: (),
    "batch": ("data", "fsdp"),
    "embed": ("fsdp",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
}


@dataclasses.dataclass(frozen=True)
class MeshShape:
    """Devices along each axis. One axis may be -1, and takes all that are left."""

    data: int = 1
    fsdp: int = -1
    tensor: int = 1


ALL_DEVICES = MeshShape()


def make_mesh(shape: MeshShape = ALL_DEVICES) -> Mesh:
    sizes, devices = dataclasses.asdict(shape), jax.devices()
    fixed = math.prod(size for size in sizes.values() if size != -1)
    require(sum(size < 1 for size in sizes.values()) <= 1 <= fixed, f"mesh {sizes}: sizes are positive, or -1 once")
    require(fixed <= len(devices), f"mesh {sizes} needs {fixed} devices, but JAX sees {len(devices)}")
    resolved = tuple(len(devices) // fixed if size == -1 else size for size in sizes.values())
    return jax.make_mesh(resolved, tuple(sizes), (AxisType.Auto,) * len(sizes), devices=devices[: math.prod(resolved)])


def ways(mesh: Mesh | AbstractMesh, axis: str | None) -> int:
    """How many pieces a logical axis is cut into."""
    return math.prod(mesh.shape[name] for name in RULES[axis])


def _spec(mesh: Mesh | AbstractMesh, axes: Axes, shape: Sequence[int]) -> PartitionSpec:
    # A dimension that the mesh does not divide, such as 2 key-value heads on 4 devices, stays whole.
    cuts = (RULES[axis] if size % ways(mesh, axis) == 0 else () for axis, size in zip(axes, shape, strict=False))
    return PartitionSpec(*(cut or None for cut in cuts))


def sharding(mesh: Mesh, axes: Axes = (), shape: Sequence[int] = ()) -> NamedSharding:
    """The sharding of an array whose leading dimensions have these logical axes."""
    return NamedSharding(mesh, _spec(mesh, axes, shape))


def put(tree: Tree, mesh: Mesh, axes: Axes) -> Tree:
    return jax.device_put(tree, jax.tree.map(lambda leaf: sharding(mesh, axes, leaf.shape), tree))


def constrain(array: jax.Array, axes: Axes) -> jax.Array:
    """Pins an activation's layout, under `jax.set_mesh`."""
    mesh = jax.sharding.get_abstract_mesh()
    return array if mesh.empty else jax.lax.with_sharding_constraint(array, _spec(mesh, axes, array.shape))
