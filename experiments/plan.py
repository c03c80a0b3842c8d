"""Works out the memory that a config needs on each device, with no accelerator and no weights.

var-jax plan --config=var_7b --device=a100-80
"""

import sys

from absl import flags
from var_jax.experiments import cli, config_flag

from var_jax.workflows import accounts
from var_jax.workflows.plan import DEVICES, plan

CONFIG = flags.DEFINE_string("config", None, config_flag.HELP, required=True)
DEVICE = flags.DEFINE_string("device", "a100-80", f"One of {', '.join(DEVICES)}, or a device's memory in GB.")
COUNT = flags.DEFINE_integer("devices", None, "How many, if an axis of the config's mesh is -1. By default it is 1.")
PROMPT = flags.DEFINE_integer(
    "prompt_tokens", None, "The longest prompt. By default, one largest image and a question."
)


def main(overrides: list[str]) -> None:
    found = plan(config_flag.resolve(CONFIG.value, overrides), DEVICE.value, COUNT.value, PROMPT.value)
    print(accounts.of_plan(found))
    sys.exit(0 if found.fits else 1)


if __name__ == "__main__":
    cli.run(main)
