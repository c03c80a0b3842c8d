"""Weights in safetensors files: checked by their headers, then moved one tensor at a time."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jax.sharding import Mesh, NamedSharding

from var_jax.errors import UserError, require
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.model import EMBEDDING, HEAD, Weights, shapes, shardings

INDEX = "model.safetensors.index.json"
FILE_BYTES = 4 * 2**30


class Stored(NamedTuple):
    file: Path
    key: str
    shape: tuple[int, ...]

    def read(self, index: tuple[slice, ...] | None = None) -> np.ndarray:
        with safetensors.safe_open(self.file, "numpy") as tensors:
            return tensors.get_slice(self.key)[index or slice(None)]


def release_name(key: str) -> str:
    """The name in the original release, for a key in either of transformers' layouts."""
    return re.sub(r"^model\.(?=visual\.)|(?<=^model\.)language_model\.", "", key)


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:4]) + (f" and {len(listed) - 4} more" if len(listed) > 4 else "")


def survey(folder: Path, config: QwenConfig) -> dict[str, Stored]:
    """Where each parameter is stored. An absent, unknown or misshapen tensor is an error."""
    files = ["model.safetensors"]
    if (folder / INDEX).exists():
        files = sorted(set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()))
    stored = {}
    for file in files:
        try:
            with safetensors.safe_open(folder / file, "numpy") as tensors:
                for key in tensors.keys():  # noqa: SIM118 (not a dict)
                    stored[release_name(key)] = Stored(folder / file, key, tuple(tensors.get_slice(key).get_shape()))
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"cannot read {file} ({error}); copy or download it again") from error

    if config.tie_word_embeddings and HEAD in stored and EMBEDDING in stored:
        same = np.array_equal(stored.pop(HEAD).read(), stored[EMBEDDING].read())
        require(same, f"tie_word_embeddings is true, but {HEAD} differs from the embedding; set it to false")
    expected = shapes(config)
    absent, unknown = expected.keys() - stored, stored.keys() - expected
    require(not absent, f"config.json calls for tensors that are absent: {_some(absent)}")
    require(not unknown, f"config.json has no place for these unknown tensors: {_some(unknown)}")
    for name, shape in expected.items():
        require(stored[name].shape == shape, f"{name} has shape {stored[name].shape}, but config.json implies {shape}")
    return stored


def read_weights(stored: dict[str, Stored], config: QwenConfig, mesh: Mesh, dtype: np.dtype | None) -> Weights:
    """Each device reads only its own slice of each tensor. With no `dtype`, tensors keep the stored one."""

    def place(tensor: Stored, placement: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(tensor.shape, placement, lambda at: np.asarray(tensor.read(at), dtype))

    return {name: place(stored[name], placement) for name, placement in shardings(config, mesh).items()}


def write_weights(weights: Weights, folder: Path) -> None:
    groups: list[list[str]] = [[]]
    size = 0
    for name, weight in weights.items():
        if size and size + weight.nbytes > FILE_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(name)
        size += weight.nbytes

    weight_map: dict[str, str] = {}
    for number, names in enumerate(groups, start=1):
        file = f"model-{number:05d}-of-{len(groups):05d}.safetensors"
        # Through a copy, or JAX would keep every tensor's host copy alive beside the array.
        tensors = {name: np.asarray(weights[name].copy()) for name in names}
        safetensors.numpy.save_file(tensors, folder / file, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(names, file)
    metadata = {"total_size": sum(weight.nbytes for weight in weights.values())}
    (folder / INDEX).write_text(json.dumps({"metadata": metadata, "weight_map": weight_map}, indent=2))
