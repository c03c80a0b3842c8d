"""Writes a model's predictions and scores on the config's evaluation data.

var-jax evaluate --config=scenes --model=runs/demo:cold_start --workdir=runs/wide --config.search.max_children=6
"""

from absl import flags
from var_jax.experiments import cli, config_flag, hosts_flags

from var_jax import hosts
from var_jax.reporting.terminal import results_table
from var_jax.workflows.evaluate import evaluate

CONFIG = flags.DEFINE_string("config", None, config_flag.HELP, required=True)
MODEL = flags.DEFINE_string("model", None, f"{cli.MODEL_HELP} By default, the config's.")
WORKDIR = flags.DEFINE_string("workdir", None, "Where predictions and results go.", required=True)
flags.adopt_module_key_flags(hosts_flags)


def main(overrides: list[str]) -> None:
    settings = config_flag.resolve(CONFIG.value, overrides)
    with hosts_flags.joined():
        results = evaluate(settings, MODEL.value or settings.model, WORKDIR.value)
    if hosts.is_first():
        print(results_table(results))


if __name__ == "__main__":
    cli.run(main)
