"""Writes a workdir's report.html from what it holds so far. The run may still be going.

var-jax report --workdir=runs/demo
"""

from absl import flags
from var_jax.experiments import cli

from var_jax.workflows.report import write_report

WORKDIR = flags.DEFINE_string("workdir", None, "That of demo, train, evaluate or sweep.", required=True)


def main(_: list[str]) -> None:
    print(write_report(WORKDIR.value))


if __name__ == "__main__":
    cli.run(main)
