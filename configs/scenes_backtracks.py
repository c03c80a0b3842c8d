"""Does a cold start teach the policy to backtrack? A long one on the scenes, then wrong steps planted in test traces.

    var-jax train --config=scenes_backtracks --workdir=runs/with
    var-jax train --config=scenes_backtracks --workdir=runs/without --config.cold_start.wrong_branch_rate=0

Hardware: two CPU cores, under 8 minutes each. Expected result: with wrong branches it backtracks after over 90% of
planted steps and almost no right ones; see docs/results.md.
"""

from ml_collections import ConfigDict
from var_jax.configs import scenes


def get_config() -> ConfigDict:
    config = scenes.get_config()
    config.cold_start.update(steps=2400, wrong_branch_rate=1.0, verifier_rate=0.25)
    config.grpo.steps = 0
    config.evaluation.planted = 600
    config.checkpoints.every_steps = 400
    return config
