"""Runs the whole method on the built-in scenes: a base model from scratch, the cold start, GRPO and evaluation.

var-jax demo --workdir=runs/demo
"""

from absl import flags
from var_jax.experiments import cli, config_flag

from var_jax.storage import Path
from var_jax.workflows.demo import demo

CONFIG = flags.DEFINE_string("config", "scenes", config_flag.HELP)
WORKDIR = flags.DEFINE_string("workdir", "runs/demo", "Where models, metrics and results go.")


def main(overrides: list[str]) -> None:
    print(demo(config_flag.resolve(CONFIG.value, overrides), Path(WORKDIR.value).expanduser()))


if __name__ == "__main__":
    cli.run(main)
