"""Every stage for a few steps, to check an installation.

    var-jax train --config=smoke --workdir=runs/smoke

Hardware: two CPU cores, under a minute. Expected result: it ends; the scores mean nothing.
"""

from ml_collections import ConfigDict
from var_jax.configs import scenes


def get_config() -> ConfigDict:
    config = scenes.get_config()
    config.search.update(max_tokens=96, rows=8)
    config.pretrain.update(steps=4, batch_size=4, rows_per_device=4)
    config.pretrain.optimizer.update(name="adamw", learning_rate=3e-3)
    config.cold_start.update(data="scenes/easy:validation[:64]", steps=4, batch_size=4, rows_per_device=8)
    config.grpo.update(data="scenes/easy:validation[:64]", steps=2, batch_size=2, group_size=4, rows_per_device=8)
    config.evaluation.data = "scenes/easy:test[:8]"
    return config
