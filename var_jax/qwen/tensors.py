"""Weights in safetensors files: checked by their headers, then moved one tensor at a time."""

import functools
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding
from jaxtyping import DTypeLike

from var_jax.errors import UserError, require
from var_jax.qwen.config import QwenConfig
from var_jax.qwen.model import EMBEDDING, HEAD, shapes

INDEX = "model.safetensors.index.json"
FILE_BYTES = 4 * 2**30
_DTYPES = {"BF16": jnp.bfloat16, "F16": np.float16, "F32": np.float32}


class Tensor(NamedTuple):
    """A weight that takes no memory until it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    rows: Callable[[slice], np.ndarray]

    def read(self) -> np.ndarray:
        return self.rows(slice(None))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @classmethod
    def computed(cls, shape: tuple[int, ...], dtype: DTypeLike, compute: Callable[[], np.ndarray]) -> "Tensor":
        return cls(shape, np.dtype(dtype), lambda rows: np.asarray(compute()[rows], dtype))

    @classmethod
    def of(cls, weight: jax.Array) -> "Tensor":
        """If the weight lies on several hosts, all of them must read it together."""

        def fetch() -> np.ndarray:
            if weight.is_fully_addressable:
                return np.asarray(weight.copy())  # Or JAX would keep the host's copy alive beside the array.
            return multihost_utils.process_allgather(weight, tiled=True)

        return cls.computed(weight.shape, weight.dtype, fetch)


Tensors = dict[str, Tensor]


def release_name(key: str) -> str:
    """The name in the original release, for a key in either of transformers' layouts."""
    return re.sub(r"^model\.(?=visual\.)|(?<=^model\.)language_model\.", "", key)


def _read_rows(file: Path, key: str, rows: slice) -> np.ndarray:
    with safetensors.safe_open(file, "numpy") as opened:
        return opened.get_slice(key)[rows]


def in_file(file: Path) -> Tensors:
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            headers = {key: opened.get_slice(key) for key in opened.keys()}  # noqa: SIM118 (not a dict)
            found = {key: (tuple(header.get_shape()), header.get_dtype()) for key, header in headers.items()}
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"cannot read {file.name} ({error}); copy or download it again") from error
    require(all(dtype in _DTYPES for _, dtype in found.values()), f"{file.name} is quantised; use the full weights")
    return {
        release_name(key): Tensor(shape, np.dtype(_DTYPES[dtype]), functools.partial(_read_rows, file, key))
        for key, (shape, dtype) in found.items()
    }


def in_folder(folder: Path) -> Tensors:
    files = ["model.safetensors"]
    if (folder / INDEX).exists():
        files = sorted(set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()))
    return {name: tensor for file in files for name, tensor in in_file(folder / file).items()}


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:4]) + (f" and {len(listed) - 4} more" if len(listed) > 4 else "")


def checked(stored: Tensors, config: QwenConfig) -> Tensors:
    """The parameters, in the model's order. An absent, unknown or misshapen tensor is an error."""
    stored, expected = dict(stored), shapes(config)
    if config.tie_word_embeddings and HEAD in stored and EMBEDDING in stored:
        same = np.array_equal(stored.pop(HEAD).read(), stored[EMBEDDING].read())
        require(same, f"tie_word_embeddings is true, but {HEAD} differs from the embedding; set it to false")
    absent, unknown = expected.keys() - stored, stored.keys() - expected
    require(not absent, f"config.json calls for tensors that are absent: {_some(absent)}")
    require(not unknown, f"config.json has no place for these unknown tensors: {_some(unknown)}")
    for name, shape in expected.items():
        require(stored[name].shape == shape, f"{name} has shape {stored[name].shape}, but config.json implies {shape}")
    return {name: stored[name] for name in expected}


def inherited(base: Tensors, config: QwenConfig) -> Tensors:
    """What a model takes from the one that it was trained from, with the rows that its vocabulary has gained."""

    def grown(tensor: Tensor) -> Tensor:
        gained = (0, config.vocab_size - tensor.shape[0])
        shape = (config.vocab_size, *tensor.shape[1:])
        return Tensor.computed(shape, tensor.dtype, lambda: np.pad(tensor.read(), (gained, (0, 0))))

    kept = {name: base[name] for name in shapes(config) if name in base}
    short = [name for name in (EMBEDDING, HEAD) if name in kept and kept[name].shape[0] < config.vocab_size]
    return kept | {name: grown(kept[name]) for name in short}


def fingerprint(tensors: Tensors) -> str:
    """Tells one model from another by the first row of each weight, which takes no time to read."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].rows(slice(1)).astype(np.float32).tobytes())
    return digest.hexdigest()


def digest(tensors: Tensors) -> str:
    """Of every value, which takes about a second a gigabyte."""
    whole = hashlib.sha256()
    for name in sorted(tensors):
        whole.update(name.encode())
        whole.update(np.ascontiguousarray(tensors[name].read()).view(np.uint8).data)
    return whole.hexdigest()


def place(tensor: Tensor, placement: NamedSharding, dtype: DTypeLike) -> jax.Array:
    whole = tensor.read()
    placed = jax.make_array_from_callback(tensor.shape, placement, lambda at: np.asarray(whole[at], dtype))
    return placed.block_until_ready()  # Or tensors would pile up on the host, waiting to be sent.


def write_file(tensors: Mapping[str, Tensor], file: Path) -> None:
    arrays: dict[str, Any] = {name: tensor.read() for name, tensor in tensors.items()}
    file.touch()
    usual = file.stat().st_mode  # safetensors would leave the file readable by its owner alone.
    try:
        safetensors.numpy.save_file(arrays, file, metadata={"format": "pt"})
        file.chmod(usual)
    except safetensors.SafetensorError as error:
        raise UserError(f"cannot write {file}: {error}") from error


def write_folder(tensors: Tensors, folder: Path) -> None:
    groups: list[Tensors] = [{}]
    for name, tensor in tensors.items():
        if groups[-1] and sum(each.nbytes for each in groups[-1].values()) + tensor.nbytes > FILE_BYTES:
            groups.append({})
        groups[-1][name] = tensor

    weight_map: dict[str, str] = {}
    for number, group in enumerate(groups, start=1):
        file = f"model-{number:05d}-of-{len(groups):05d}.safetensors"
        write_file(group, folder / file)
        weight_map |= dict.fromkeys(group, file)
    metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
    (folder / INDEX).write_text(json.dumps({"metadata": metadata, "weight_map": weight_map}, indent=2))
