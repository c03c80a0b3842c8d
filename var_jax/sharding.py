"""The mesh, and the one table that maps logical axes onto it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np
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

    def on(self, devices: int) -> "MeshShape":
        """With no -1 left."""
        sizes = dataclasses.asdict(self)
        fixed = math.prod(size for size in sizes.values() if size != -1)
        require(sum(size < 1 for size in sizes.values()) <= 1 <= fixed, f"mesh {sizes}: sizes are positive, or -1 once")
        require(fixed <= devices, f"mesh {sizes} needs {fixed} devices, but has only {devices}")
        return MeshShape(*(devices // fixed if size == -1 else size for size in sizes.values()))

    def abstract(self) -> AbstractMesh:
        """For working out shardings with no devices."""
        return AbstractMesh(dataclasses.astuple(self), _NAMES, _AUTO)


ALL_DEVICES = MeshShape()
_NAMES, _AUTO = ("data", "fsdp", "tensor"), (AxisType.Auto,) * 3


def make_mesh(shape: MeshShape = ALL_DEVICES) -> Mesh:
    devices, local = jax.devices(), jax.local_device_count()
    sizes = dataclasses.astuple(shape.on(len(devices)))
    if jax.process_count() == 1:
        return jax.make_mesh(sizes, _NAMES, _AUTO, devices=devices[: math.prod(sizes)])
    require(math.prod(sizes) == len(devices), f"on several hosts the mesh must use all {len(devices)} devices: {shape}")
    require(local % sizes[-1] == 0, f"the tensor axis, {sizes[-1]}, must divide the {local} devices of a host")
    # Host by host, so that each has whole rows of a batch, and a whole model to decode with.
    return Mesh(np.reshape(sorted(devices, key=lambda device: device.process_index), sizes), _NAMES, _AUTO)


def decoding_mesh(mesh: Mesh, *, local: bool = True) -> Mesh:
    """This host's devices, or all, with no FSDP axis: weights cut along it would be gathered again for every token."""
    devices = [device for device in mesh.devices.flat if not local or device.process_index == jax.process_index()]
    return Mesh(np.reshape(devices, (-1, 1, mesh.shape["tensor"])), _NAMES, _AUTO)


def ways(mesh: Mesh | AbstractMesh, axis: str | None) -> int:
    """How many pieces a logical axis is cut into."""
    return math.prod(mesh.shape[name] for name in RULES[axis])


def ways_in_force(axis: str) -> int:
    """Under `jax.set_mesh`."""
    mesh = jax.sharding.get_abstract_mesh()
    return 1 if mesh.empty else ways(mesh, axis)


def spec(mesh: Mesh | AbstractMesh, axes: Axes, shape: Sequence[int]) -> PartitionSpec:
    # A dimension that the mesh does not divide, such as 2 key-value heads on 4 devices, stays whole.
    cuts = (RULES[axis] if size % ways(mesh, axis) == 0 else () for axis, size in zip(axes, shape, strict=False))
    return PartitionSpec(*(cut or None for cut in cuts))


def sharding(mesh: Mesh | AbstractMesh, axes: Axes = (), shape: Sequence[int] = ()) -> NamedSharding:
    """The sharding of an array whose leading dimensions have these logical axes."""
    return NamedSharding(mesh, spec(mesh, axes, shape))


def put(tree: Tree, mesh: Mesh, axes: Axes) -> Tree:
    return jax.device_put(tree, jax.tree.map(lambda leaf: sharding(mesh, axes, leaf.shape), tree))


def from_hosts(tree: Tree, mesh: Mesh, axes: Axes) -> Tree:
    """Global arrays, of which each host holds its own rows."""
    placement = NamedSharding(mesh, PartitionSpec(*(RULES[axis] or None for axis in axes)))
    return jax.make_array_from_process_local_data(placement, tree)


def constrain(array: jax.Array, axes: Axes) -> jax.Array:
    """Pins an activation's layout, under `jax.set_mesh`."""
    mesh = jax.sharding.get_abstract_mesh()
    return array if mesh.empty else jax.lax.with_sharding_constraint(array, spec(mesh, axes, array.shape))


def take_locally(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array[index]` along the batch, for picks that each lie on their own device. The compiler then sees that."""
    own, picks = (x.reshape(ways_in_force("batch"), -1, *x.shape[1:]) for x in (array, index))
    return jax.vmap(lambda x, at: x[at % len(x)])(own, picks).reshape(len(index), *array.shape[1:])


def device_kind() -> str:
    """Of the mesh in force if there is one, so that a program for any device can be lowered anywhere."""
    return (jax.sharding.get_abstract_mesh().abstract_device or jax.devices()[0]).device_kind
