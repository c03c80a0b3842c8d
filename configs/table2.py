"""Table 2: a model beside the base, on visual reasoning, vision-centric and document benchmarks. It needs no judge.

    var-jax evaluate --config=table2 --model=runs/table3 --workdir=runs/table2

Hardware: one GPU of 80 GB or more. Expected result: unknown; it has not been run on Qwen's weights or on the real
benchmarks.
"""

from ml_collections import ConfigDict
from var_jax.configs import table1

from var_jax.reporting.paper import TABLES


def get_config() -> ConfigDict:
    config = table1.get_config()
    config.evaluation.update(table="table2", benchmarks=(*TABLES["table2"].benchmarks, "realworldqa"))
    return config
