"""Table 3 on the medium scenes: eight rows, each with three seeds.

    var-jax sweep --config=table3_scenes --workdir=runs/table3_scenes --parallel=2

Hardware: two CPU cores, 46 minutes. Expected result: row 3 near 0.78, row 2 near 0.70; see docs/ablations.md.
"""

from ml_collections import ConfigDict
from var_jax.configs import scenes, table3

# How the trained models search, as chosen on validation scenes. `search_scenes` shows what each part adds.
ROOMY = {"evaluation.search.max_tokens": 512}
DISTINCT = {"evaluation.search.max_overlap": 0.5}  # No two things of a scene overlap, and a trace names each once.
FORKED = {"evaluation.search.fork_retries": True}


def row_3() -> ConfigDict:
    config = scenes.get_config()
    config.pretrain.level = "medium"
    config.cold_start.data = "scenes/medium:train"
    config.grpo.update(data="scenes/medium:multi_box", steps=60)
    config.evaluation.data = "scenes/medium:test"
    return config


def get_config() -> ConfigDict:
    table3.add_rows(config := row_3(), ROOMY | DISTINCT | FORKED | {"evaluation.search.max_children": 8})
    return config
