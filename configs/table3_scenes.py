"""Table 3 on the hard scenes: eight rows, each with three seeds.

    var-jax sweep --config=table3_scenes --workdir=runs/table3_scenes --parallel=2

Hardware: two CPU cores, under 90 minutes. Expected result: see docs/ablations.md.
"""

from ml_collections import ConfigDict
from var_jax.configs import scenes, table3


def row_3() -> ConfigDict:
    config = scenes.get_config()
    config.search.max_tokens = 512
    config.pretrain.level = "hard"
    config.cold_start.update(data="scenes/hard:train[:2000]", steps=250, wrong_branch_rate=0.5)
    config.grpo.update(data="scenes/hard:train[2000:]", steps=60)
    config.evaluation.data = "scenes/hard:test"
    return config


def get_config() -> ConfigDict:
    table3.add_rows(config := row_3())
    return config
