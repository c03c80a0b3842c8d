"""Writes a model's predictions and scores on benchmarks, or on the config's evaluation data. Run it again to resume.

var-jax evaluate --model=runs/mine --benchmarks=vstar,pope,my_test.csv --workdir=runs/mine_eval
var-jax evaluate --config=scenes --model=runs/demo:cold_start --workdir=runs/wide --config.search.max_children=6
"""

from absl import flags
from var_jax.experiments import cli, config_flag, hosts_flags

from var_jax import hosts
from var_jax.evaluation.benchmarks import BENCHMARKS
from var_jax.reporting.terminal import results_table
from var_jax.workflows.evaluation.run import evaluate

CONFIG = flags.DEFINE_string("config", "base", config_flag.HELP)
MODEL = flags.DEFINE_string("model", None, f"{cli.MODEL_HELP} By default, the config's.")
ENDPOINT = flags.DEFINE_string(
    "endpoint", "", "An OpenAI-compatible URL that serves --model. Its key is in VAR_JAX_MODEL_KEY."
)
BENCHMARK_NAMES = flags.DEFINE_list(
    "benchmarks", None, f"In place of the config's: your own files, or {', '.join(BENCHMARKS)}."
)
WORKDIR = flags.DEFINE_string("workdir", None, "Where predictions, results and tables go.", required=True)
flags.adopt_module_key_flags(hosts_flags)


def main(overrides: list[str]) -> None:
    overrides += [f"--config.evaluation.endpoint.url={ENDPOINT.value}"] * bool(ENDPOINT.value)
    if BENCHMARK_NAMES.value is not None:
        overrides.append(f"--config.evaluation.benchmarks={tuple(BENCHMARK_NAMES.value)!r}")
    settings = config_flag.resolve(CONFIG.value, overrides)
    with hosts_flags.joined():
        results = evaluate(settings, MODEL.value or settings.model, WORKDIR.value)
    if hosts.is_first():
        print(results_table(results))


if __name__ == "__main__":
    cli.run(main)
