"""Writes a model as a folder that transformers and vLLM load, with any LoRA merged.

var-jax export --model=runs/demo --out=exports/demo
"""

from absl import flags
from var_jax.experiments import cli

from var_jax.workflows import accounts
from var_jax.workflows.export import DTYPES, export

MODEL = flags.DEFINE_string("model", None, cli.MODEL_HELP, required=True)
OUT = flags.DEFINE_string("out", None, "A new or empty folder.", required=True)
DTYPE = flags.DEFINE_string("dtype", "auto", f"{', '.join(DTYPES)}, or auto: the narrowest that loses nothing learnt.")


def main(_: list[str]) -> None:
    print(accounts.of_export(export(MODEL.value, OUT.value, DTYPE.value)))


if __name__ == "__main__":
    cli.run(main)
