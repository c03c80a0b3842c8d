"""Puts the paper's two lemmas to the test, and sets a trained policy's predicted success beside the observed.

var-jax theory --gamma=0.5 --delta=0.1 --max_depth=10 --model=runs/demo
"""

import itertools
import json

from absl import flags
from var_jax.experiments import cli

from var_jax.errors import UserError
from var_jax.reporting.lemmas import account
from var_jax.theory.lemma1 import Lemma1
from var_jax.workflows import theory

GAMMA = flags.DEFINE_list("gamma", "0.3,0.5,0.8", "The chances of a right step to try.")
DELTA = flags.DEFINE_list("delta", "0.05,0.1", "Success is promised at 1 - 2 delta.")
MAX_DEPTH = flags.DEFINE_list("max_depth", "2,5,10", "The values of T_max.")
TRIALS = flags.DEFINE_integer("trials", 1000, "Searches for each case.")
MODEL = flags.DEFINE_string("model", "", f"A policy whose gamma and epsilon to estimate. {cli.MODEL_HELP}")
DATA = flags.DEFINE_string(
    "data", "", "Records with traces, for --model. By default, those that its run was scored on."
)
JSON = flags.DEFINE_bool("json", False, "Print every figure as JSON.")


def main(_: list[str]) -> None:
    try:
        grid = list(itertools.product(map(float, GAMMA.value), map(float, DELTA.value), map(int, MAX_DEPTH.value)))
    except ValueError as error:
        raise UserError(f"--gamma, --delta and --max_depth take numbers, with commas between: {error}") from error
    lemmas = list(itertools.starmap(Lemma1, grid))
    policy = {"policy": theory.of_model(MODEL.value, DATA.value)} if MODEL.value else {}
    found = theory.of_lemmas(lemmas, TRIALS.value) | policy
    print(json.dumps(found, indent=2) if JSON.value else account(found))


if __name__ == "__main__":
    cli.run(main)
