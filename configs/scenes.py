"""The demo: a small model learns the easy scenes from scratch, then is cold-started and trained by GRPO.

    var-jax demo --workdir=runs/demo

Hardware: two CPU cores, 4 to 10 minutes. Expected result: VAR at 0.88 to 0.98 accuracy; see docs/results.md.
"""

from ml_collections import ConfigDict
from var_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "scenes"
    config.search.update(max_tokens=256, max_depth=6, rows=32, slice_tokens=24)
    config.pretrain.update(steps=1300, batch_size=16, row_tokens=256, rows_per_device=2, remat=False)

    config.cold_start.update(data="scenes/easy:train", steps=60, batch_size=16)
    config.cold_start.update(row_tokens=256, rows_per_device=2, remat=False)
    config.cold_start.optimizer.update(learning_rate=2e-3, tag_learning_rate=2e-2)

    config.grpo.update(data="scenes/easy:multi_box", steps=80, batch_size=12)
    config.grpo.update(row_tokens=256, rows_per_device=2, remat=False)
    config.grpo.optimizer.update(learning_rate=4e-4, schedule="cosine", warmup=0.05)

    config.evaluation.data = "scenes/easy:test"
    config.checkpoints.every_steps = 50
    return config
