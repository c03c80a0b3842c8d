"""Is the search worth its tokens? Table 3's row 3, decoded four ways on validation scenes as B or the votes grow.

    var-jax sweep --config=search_scenes --workdir=runs/search --config.sweep.stages=runs/table3_scenes/stages

Hardware: two CPU cores, 5 minutes after `table3_scenes`. Expected result: validators gain 1 to 2 points.
"""

from ml_collections import ConfigDict
from var_jax.configs import base, table3_scenes


def get_config() -> ConfigDict:
    config = table3_scenes.row_3()
    config.evaluation.data = "scenes/medium:validation"
    config.sweep.update(name="search", seeds=(0, 1, 2), reference="none")
    no_search, wider = {"evaluation.search.backtrack": False}, {"evaluation.search.max_children": (2, 3, 5)}
    sampled = no_search | {"evaluation.search.temperature": 0.7}
    roomy = {"evaluation.search.max_tokens": 512}  # So that B is the limit.
    base.add_variant(config, "none", no_search, "no search")
    base.add_variant(config, "vote", sampled, "majority vote", {"evaluation.votes": (3, 5)})
    base.add_variant(config, "own", roomy | {"evaluation.search.validators": ()}, "own backtracks", wider)
    base.add_variant(config, "full", roomy, "with validators", wider)
    return config
