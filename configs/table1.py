"""Table 1 and Figure 3: a model beside the base, on ten benchmarks of understanding, hallucination and safety.

    var-jax evaluate --config=table1 --model=runs/table3 --workdir=runs/table1 \\
        --config.judge.url=https://api.openai.com/v1 --config.judge.model=gpt-4o

Hardware: one GPU of 80 GB or more, and a judge that sees images. Expected result: unknown; it has not been run on
Qwen's weights or on the real benchmarks. MLLMGuard is gated on the hub, and RSBench needs `evaluation.sources.rsbench`.
"""

from ml_collections import ConfigDict
from var_jax.configs import base

from var_jax.reporting.paper import TABLES


def get_config() -> ConfigDict:
    config = base.get_config()
    config.evaluation.update(table="table1", benchmarks=TABLES["table1"].benchmarks)
    base.add_baseline(config, "base", model=config.model)
    return config
