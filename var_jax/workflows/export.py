"""`export`: a folder that transformers and vLLM load, written one tensor at a time with no device."""

import collections
import functools
import math
import os
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from var_jax import storage
from var_jax.errors import require
from var_jax.qwen import checkpoint, lora, tensors
from var_jax.qwen.model import EMBEDDING, HEAD, beside
from var_jax.qwen.tensors import Tensor
from var_jax.trajectory.kinds import Kind
from var_jax.workflows import models
from var_jax.workflows import workdir as files

DTYPES = ("float32", "bfloat16", "float16")

_CARD = """# A VAR model

Qwen2.5-VL, trained with var-jax to ground its reasoning in boxes. A reply has a `<visual_perception>`, then `<think>`
with a `<node>` for each step, then an `<answer>`. A `<box>` is in pixels of the image as the processor resized it.

Only var-jax has the search. Any other decoder writes one path, unchecked, and must not write `<backtrack>`
(token {backtrack}): it would keep the abandoned step in its context, which the model has never seen happen.

- transformers: `generation_config.json` suppresses that token.
- vLLM ignores that list. Pass `logit_bias={{{backtrack}: -100}}` with each request.
"""


class Rounding(NamedTuple):
    """Errors as fractions of a Frobenius norm."""

    of_weights: float
    of_adapters: float | None  # Of the change that LoRA made, in the matrices that it changed.


class Export(NamedTuple):
    dtype: str
    rounding: dict[str, Rounding]  # In the export's dtype, and in bfloat16, which other programs often load as.
    backtrack: int | None


def export(model: str, place: str | os.PathLike[str], dtype: str = "auto") -> Export:
    """By default the dtype is the narrowest that gives the model as it was trained."""
    require(dtype in ("auto", *DTYPES), f"--dtype is auto, {', '.join(DTYPES)}; not '{dtype}'")
    out = storage.absolute(place)
    is_free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    require(is_free, f"{out} is not empty; choose another --out")
    with models.opened(model) as (_, contents, stamp), storage.atomically(out) as draft:
        whole = lora.merged(contents)
        if dtype == "auto":
            as_trained = stamp.get("dtype", whole.tensors[EMBEDDING].dtype.name)
            dtype = as_trained if contents.config.adapters is None else "float32"
        squares: dict[str, float] = collections.defaultdict(float)
        compared = list(dict.fromkeys([dtype, "bfloat16"]))

        def measured(name: str) -> np.ndarray:
            exact = whole.tensors[name].read()
            adapted = name not in (EMBEDDING, HEAD) and beside(name, "lora_A") in contents.tensors and exact.ndim > 1
            squares["weights"] += _square(exact)
            squares["adapters"] += _square(exact, contents.tensors[name].read()) if adapted else 0
            for narrow in compared:
                error = 0 if exact.dtype == narrow else _square(exact, exact.astype(jnp.dtype(narrow)))
                squares[narrow] += error
                squares[f"{narrow}, adapted"] += error * adapted
            return exact

        rounded = {
            name: Tensor.computed(tensor.shape, jnp.dtype(dtype), functools.partial(measured, name))
            for name, tensor in whole.tensors.items()
        }
        checkpoint.describe(whole._replace(tensors=rounded), draft)
        tensors.write_folder(rounded, draft)
        require(math.isfinite(squares[dtype]), f"some weights are not finite in {dtype}")
        files.write_json(draft / models.STAMP, {key: stamp[key] for key in ("search", "limits") if key in stamp})
        backtrack = whole.tokenizer.ids[Kind.BACKTRACK] if whole.tokenizer.has_tags else None
        if backtrack is not None:
            (draft / "README.md").write_text(_CARD.format(backtrack=backtrack))

    def rounding(narrow: str) -> Rounding:
        of_adapters = math.sqrt(squares[f"{narrow}, adapted"] / squares["adapters"]) if squares["adapters"] else None
        return Rounding(math.sqrt(squares[narrow] / squares["weights"]), of_adapters)

    return Export(dtype, {narrow: rounding(narrow) for narrow in compared}, backtrack)


def _square(values: np.ndarray, less: np.ndarray | None = None) -> float:
    """The sum of squares of `values - less`, a few rows at a time, so that no copy is as large as a tensor."""
    total = 0.0
    for start in range(0, len(values), 1024):
        rows = values[start : start + 1024].astype(np.float32)
        total += float(np.square(rows if less is None else rows - less[start : start + 1024].astype(np.float32)).sum())
    return total
