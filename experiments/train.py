"""Runs a config's stages in order: cold start, GRPO, evaluation. Run it again to resume.

var-jax train --config=smoke --workdir=runs/smoke --config.grpo.group_size=4
"""

from absl import flags
from var_jax.experiments import cli, config_flag, hosts_flags

from var_jax import hosts
from var_jax.reporting.terminal import results_table
from var_jax.workflows import accounts
from var_jax.workflows.check import check
from var_jax.workflows.train import train

CONFIG = flags.DEFINE_string("config", None, config_flag.HELP, required=True)
WORKDIR = flags.DEFINE_string(
    "workdir", None, "Where models, metrics and results go: a folder, or gs://.", required=True
)
CHECK = flags.DEFINE_bool("check", False, "Only check the run, try two steps of each stage, and project the hours.")
flags.adopt_module_key_flags(hosts_flags)


def main(overrides: list[str]) -> None:
    settings = config_flag.resolve(CONFIG.value, overrides)
    with hosts_flags.joined():
        if CHECK.value:
            account = accounts.of_check(check(settings, WORKDIR.value))
        else:
            account = results_table(results) if (results := train(settings, WORKDIR.value)) else ""
    if account and hosts.is_first():
        print(account)


if __name__ == "__main__":
    cli.run(main)
