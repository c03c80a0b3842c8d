"""The paper's recipe on one card: Qwen2.5-VL-7B-Instruct with LoRA. GRPO goes on with the cold start's adapters.

    var-jax train --config=var_7b_lora --workdir=runs/7b_lora --config.cold_start.data=traces.jsonl \\
        --config.grpo.data=train.jsonl --config.evaluation.data=test.jsonl

Hardware: one GPU of 80 GB. Expected result: unknown; it has not been run on Qwen's weights.
"""

from ml_collections import ConfigDict
from var_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    for stage in (config.cold_start, config.grpo):
        stage.lora.rank = 64
        stage.remat = False  # There is room to keep every activation.
        stage.optimizer.learning_rate *= 10  # Adapters need larger steps than whole weights do.
    return config
