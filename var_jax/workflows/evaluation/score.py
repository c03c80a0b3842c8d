"""`score`: a benchmark's metrics for saved predictions."""

from typing import Any

from var_jax import storage
from var_jax.errors import require
from var_jax.evaluation import loading, saved
from var_jax.evaluation.benchmark import Benchmark, gaps, marked, scored
from var_jax.evaluation.benchmarks import BENCHMARKS, RECORDS, known_as
from var_jax.evaluation.rows import Row
from var_jax.rewards.judge import JudgeSettings
from var_jax.workflows.judging import open_judge


def _named(name: str) -> Benchmark:
    key = known_as(name)
    require(
        key or name == RECORDS.title,
        f"--benchmark must be {RECORDS.title}, for your own, or one of {', '.join(BENCHMARKS)}",
    )
    return BENCHMARKS[key] if key else RECORDS


def _require_same(benchmark: Benchmark, row: Row) -> None:
    written = str(row.cells.get("benchmark", RECORDS.title))
    is_same = written.startswith(benchmark.title) if known_as(written) else benchmark is RECORDS
    require(is_same or not saved.is_ours(row), f"{row.file} holds predictions for {written}, not {benchmark.title}")


def score(
    name: str, predictions: str, annotations: str = "", images: str = "", judging: JudgeSettings | None = None
) -> dict[str, Any]:
    """With no judge, the verdicts that `evaluate` saved stand. A judge's new ones are kept beside the predictions."""
    benchmark, judging = _named(name), judging or JudgeSettings()
    rows, spare = saved.saved_rows(benchmark, predictions), 0
    _require_same(benchmark, rows[0])
    needs_images = benchmark.judge_sees_images and bool(judging.url)
    require(annotations or not needs_images, f"{benchmark.title}'s judge looks at the images; give --annotations")
    if annotations:
        items, _ = loading.load(benchmark, annotations, images, to_ask=needs_images)
        items, replies, spare = saved.joined(benchmark, items, rows)
    else:
        items, replies = saved.self_contained(benchmark, rows)

    is_on_hub = predictions.startswith("hf://")
    judge = open_judge(judging, None if is_on_hub else storage.absolute(predictions).parent)
    lines, earlier = marked(benchmark, items, replies, judge), {} if judge else saved.standing_marks(rows)
    lines = [line | earlier.get(line["name"], {}) for line in lines]
    if judge:
        judge.require_enough(sum(line["failed"] == "judge" for line in lines), len(lines))
    scores, _ = scored(benchmark, lines)
    failed = scores["unjudged"] + scores["unanswered"]
    lacking = "--judge_url and --judge_model" if scores["unjudged"] else "--annotations"
    require("no_score" not in scores, f"there is no score, as {scores.get('no_score')}; give {lacking}")
    require(
        judge or failed <= judging.max_failed * len(lines),
        f"there is no score: {failed} of {len(lines)} items lack a reply or a verdict",
    )
    return scores | {"gaps": gaps(benchmark, items) + [f"{spare} predictions are for no item"] * bool(spare)}
