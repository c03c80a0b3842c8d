"""Times training and decoding, phase by phase and beside their floors, and checks each fast route. No download.

var-jax speed --out=speed.json
"""

import sys

from absl import flags
from var_jax.experiments import cli

from var_jax.workflows.speed import account, suite
from var_jax.workflows.speed.workloads import SUITES

WORKLOADS = flags.DEFINE_list("workloads", [], f"By default all, in this order: {', '.join(SUITES['real'])}.")
SIZE = flags.DEFINE_enum("size", None, list(SUITES), "The 7B and 3B, or small models. By default small on a CPU.")
CHANGES = flags.DEFINE_string("changes", "", 'To the workloads, as JSON: {"prompts": 8, "dtype": "bfloat16"}.')
OUT = flags.DEFINE_string("out", "speed.json", "Where the figures go, as each workload ends.")
MINUTES = flags.DEFINE_float("minutes", 8.9, "The limit of the whole run. Workloads past it are marked and left out.")
PEER = flags.DEFINE_string("peer", "", "A command that times a rival's steps, such as third_party/trl_step.py.")
PROFILE = flags.DEFINE_string("profile", "", "A folder for traces of the timed steps, for XProf or Perfetto.")


def main(_: list[str]) -> None:
    request = suite.Request(WORKLOADS.value, SIZE.value, CHANGES.value, MINUTES.value, PEER.value, PROFILE.value)
    for name, figures in suite.run(request, OUT.value):
        print(account.of_workload(name, figures["workloads"][name]), end="\n\n", flush=True)
    print(account.of_run(figures))
    if faulty := suite.faulty(figures):
        sys.exit(f"error: {', '.join(faulty)} failed")


if __name__ == "__main__":
    cli.run(main)
