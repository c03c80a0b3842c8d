"""A micro-batch: rows of token trees as the arrays that the update takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import DTypeLike

from var_jax import meter
from var_jax.qwen.config import VisionConfig
from var_jax.qwen.inputs import Extent, collate
from var_jax.qwen.model import Inputs
from var_jax.qwen.vision import Windows
from var_jax.trajectory.packing import Row
from var_jax.trajectory.tree import Targets


class Batch(NamedTuple):
    inputs: Inputs
    parent: Any
    targets: Targets

    @classmethod
    def of(cls, rows: Sequence[Row], extent: Extent, vision: VisionConfig, dtype: DTypeLike) -> "Batch":
        inputs, trees = collate(rows, extent, vision, dtype)
        targets = Targets(*map(np.stack, zip(*(tree.targets for tree in trees), strict=True)))
        return cls(inputs, np.stack([tree.parent for tree in trees]), targets)

    def count_work(self) -> None:
        end, cell = self.inputs.end, self.inputs.cell
        meter.count(targets=(self.targets.weight != 0).sum(), trained_pairs=(end - np.arange(end.shape[1])[None]).sum())
        meter.count(trained_cells=(cell >= 0).sum() * isinstance(self.inputs.images, Windows))
