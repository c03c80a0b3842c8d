"""Every setting at its default: the paper's recipe on Qwen2.5-VL-7B-Instruct, for records of your own.

    var-jax train --config=base --workdir=runs/7b --config.cold_start.data=traces.jsonl \\
        --config.grpo.data=train.jsonl --config.evaluation.data=test.jsonl

Hardware: 8 GPUs of 80 GB. Expected result: unknown; it has not been run on Qwen's weights.
"""

import dataclasses

from ml_collections import ConfigDict

from var_jax import functions
from var_jax.workflows.settings import RunSettings


def get_config() -> ConfigDict:
    """Locked, so that a misspelt key is an error."""
    return ConfigDict(dataclasses.asdict(RunSettings())).lock()


def add_reward(config: ConfigDict, function: str, weight: float = 1.0) -> None:
    """Adds `FILE.py:NAME` to GRPO's rewards. Its weight is then `config.grpo.rewards.NAME`, and can be overridden."""
    config.grpo.reward_functions += (function,)
    with config.grpo.rewards.unlocked():
        config.grpo.rewards[functions.name_of(function)] = float(weight)
