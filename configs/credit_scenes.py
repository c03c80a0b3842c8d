"""Which credit should abandoned branches get, and should GRPO's validators see labels? Scored on validation scenes.

    var-jax sweep --config=credit_scenes --workdir=runs/credit --config.sweep.stages=runs/table3_scenes/stages

Hardware: two CPU cores, 15 minutes after `table3_scenes`. Expected result: all within the noise; docs/ablations.md.
"""

from ml_collections import ConfigDict
from var_jax.configs import base, table3_scenes


def get_config() -> ConfigDict:
    config = table3_scenes.row_3()
    config.grpo.steps = 20
    config.evaluation.data = "scenes/medium:validation"
    config.sweep.update(name="credit", seeds=(0, 1, 2), reference="shared")
    base.add_variant(config, "shared", {"grpo.credit": "shared"})
    base.add_variant(config, "no_gain", {"grpo.credit": "no_gain"})
    base.add_variant(config, "token_cost", {"grpo.abandoned_token_cost": 0.002})
    base.add_variant(config, "labelled", {"grpo.labelled_validators": True})
    return config
