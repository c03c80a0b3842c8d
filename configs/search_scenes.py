"""Is the search worth its tokens? Table 3's row 3, decoded six ways on validation scenes as B or the votes grow.

    var-jax sweep --config=search_scenes --workdir=runs/search --config.sweep.stages=runs/table3_scenes/stages

Hardware: two CPU cores, 12 minutes after `table3_scenes`. Expected result: the full search gains 5 points.
"""

from ml_collections import ConfigDict
from var_jax.configs import base
from var_jax.configs.table3_scenes import DISTINCT, FORKED, ROOMY, row_3


def get_config() -> ConfigDict:
    config = row_3()
    config.evaluation.data = "scenes/medium:validation"
    config.sweep.update(name="search", seeds=(0, 1, 2), reference="none")
    no_search, wider = {"evaluation.search.backtrack": False}, {"evaluation.search.max_children": (2, 3, 5, 8)}
    sampled = no_search | {"evaluation.search.temperature": 0.7}
    base.add_variant(config, "none", no_search, "no search")
    base.add_variant(config, "vote", sampled, "majority vote", {"evaluation.votes": (3, 5)})
    base.add_variant(config, "own", ROOMY | {"evaluation.search.validators": ()}, "own backtracks", wider)
    base.add_variant(config, "full", ROOMY, "with validators", wider)
    base.add_variant(config, "distinct", ROOMY | DISTINCT, "and distinct boxes", wider)
    base.add_variant(config, "forked", ROOMY | DISTINCT | FORKED, "and forked retries", wider)
    return config
