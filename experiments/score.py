"""Prints a benchmark's official metrics for saved predictions, ours or another tool's, as JSON.

var-jax score --benchmark=pope --predictions=answers.jsonl --annotations=coco_pope_adversarial.json
"""

import json
import sys

from absl import flags
from var_jax.experiments import cli

from var_jax.evaluation.benchmarks import BENCHMARKS
from var_jax.rewards.judge import KEY_VARIABLE, JudgeSettings
from var_jax.workflows.evaluation.score import score

BENCHMARK = flags.DEFINE_string(
    "benchmark", None, f"One of {', '.join(BENCHMARKS)}; or records, for your own.", required=True
)
PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "A JSON Lines, JSON, TSV, CSV, xlsx or parquet file, or a folder.", required=True
)
ANNOTATIONS = flags.DEFINE_string("annotations", "", "The benchmark's files or hub id, if the predictions lack labels.")
IMAGES = flags.DEFINE_string("images", "", "The folder of its images, if the judge needs them and they lie elsewhere.")
JUDGE_URL = flags.DEFINE_string("judge_url", "", f"An endpoint, for the judged sets. Its key is in {KEY_VARIABLE}.")
JUDGE_MODEL = flags.DEFINE_string("judge_model", "", "The judge's name there.")


def main(_: list[str]) -> None:
    judging = JudgeSettings(JUDGE_URL.value, JUDGE_MODEL.value)
    scores = score(BENCHMARK.value, PREDICTIONS.value, ANNOTATIONS.value, IMAGES.value, judging)
    for gap in scores["gaps"]:
        print(f"warning: {gap}", file=sys.stderr)
    print(json.dumps(scores, indent=2))


if __name__ == "__main__":
    cli.run(main)
