"""`table3` on only the records that exact matching can grade, so that it needs no judge.

    var-jax prepare --config=table3_judge_free --images=llava_next_raw_format
    var-jax train --config=table3_judge_free --workdir=runs/table3_judge_free

Hardware: 8 A100s of 80 GB. Expected result: unknown; it has not been run on Qwen's weights or on VGR.
"""

from ml_collections import ConfigDict
from var_jax.configs import table3


def get_config() -> ConfigDict:
    config = table3.get_config()
    config.recipe.update(folder="data/table3_judge_free", exact_only=True)
    return config
