"""Runs a config's stages in order: cold start, GRPO, evaluation. Run it again to go on after the last finished stage.

var-jax train --config=smoke --workdir=runs/smoke --config.grpo.group_size=4
"""

from pathlib import Path

from absl import flags
from var_jax.experiments import cli, config_flag

from var_jax.reporting.terminal import results_table
from var_jax.workflows.train import train

CONFIG = flags.DEFINE_string("config", None, config_flag.HELP, required=True)
WORKDIR = flags.DEFINE_string("workdir", None, "Where models, metrics and results go.", required=True)


def main(overrides: list[str]) -> None:
    if results := train(config_flag.resolve(CONFIG.value, overrides), Path(WORKDIR.value).expanduser()):
        print(results_table(results))


if __name__ == "__main__":
    cli.run(main)
