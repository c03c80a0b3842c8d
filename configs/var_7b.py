"""The paper's recipe: Qwen2.5-VL-7B-Instruct, with its whole decoder trained.

    var-jax train --config=var_7b --workdir=runs/7b --config.cold_start.data=traces.jsonl \\
        --config.grpo.data=train.jsonl --config.evaluation.data=test.jsonl

Hardware: 8 A100s of 80 GB. Expected result: unknown; it has not been run on Qwen's weights.
"""

from ml_collections import ConfigDict
from var_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.mesh.fsdp = 8
    config.search.rows = 1024  # All of a step's replies at once, 128 on each device.
    config.cold_start.remat_keeps = config.grpo.remat_keeps = "matmuls"
    return config
