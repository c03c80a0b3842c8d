"""`table3_scenes` at a larger size: a model of 10M parameters, and far more training.

    var-jax sweep --config=table3_scenes_gpu --workdir=runs/table3_scenes_gpu

Hardware: one GPU. Expected result: unknown; no GPU has run it, and its settings are not tuned.
"""

from ml_collections import ConfigDict
from var_jax.configs import table3_scenes


def get_config() -> ConfigDict:
    config = table3_scenes.get_config()
    config.mesh.fsdp = 1
    config.search.rows = 256
    config.pretrain.update(size="large", steps=2000, batch_size=32, rows_per_device=32)
    config.pretrain.optimizer.learning_rate = 5e-3
    config.cold_start.update(batch_size=32, rows_per_device=32)
    config.cold_start.optimizer.update(learning_rate=5e-4)
    config.grpo.update(steps=200, batch_size=32, rows_per_device=32)
    config.grpo.optimizer.learning_rate = 1e-4
    config.checkpoints.every_steps = 100
    return config
