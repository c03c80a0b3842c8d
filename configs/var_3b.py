"""The paper's recipe on one card: Qwen2.5-VL-3B-Instruct, with its whole decoder trained.

    var-jax train --config=var_3b --workdir=runs/3b --config.cold_start.data=traces.jsonl \\
        --config.grpo.data=train.jsonl --config.evaluation.data=test.jsonl

Hardware: one GPU of 80 GB. Expected result: unknown; it has not been run on Qwen's weights.
"""

from ml_collections import ConfigDict
from var_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "Qwen/Qwen2.5-VL-3B-Instruct"
    return config
