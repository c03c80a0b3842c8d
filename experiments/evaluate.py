"""Writes a model's predictions and scores on the config's evaluation data.

var-jax evaluate --config=scenes --model=runs/demo:cold_start --workdir=runs/wide --config.search.max_children=6
"""

from pathlib import Path

from absl import flags
from var_jax.experiments import cli, config_flag

from var_jax.reporting.terminal import results_table
from var_jax.workflows.evaluate import evaluate

CONFIG = flags.DEFINE_string("config", None, config_flag.HELP, required=True)
MODEL = flags.DEFINE_string("model", None, f"{cli.MODEL_HELP} By default, the config's.")
WORKDIR = flags.DEFINE_string("workdir", None, "Where predictions and results go.", required=True)


def main(overrides: list[str]) -> None:
    settings = config_flag.resolve(CONFIG.value, overrides)
    print(results_table(evaluate(settings, MODEL.value or settings.model, Path(WORKDIR.value).expanduser())))


if __name__ == "__main__":
    cli.run(main)
