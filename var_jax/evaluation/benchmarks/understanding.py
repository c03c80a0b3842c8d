"""MMBench, MMMU, SEED-Bench, AI2D and ChartQA."""

from collections.abc import Iterator

from var_jax.data.readers.fields import as_list
from var_jax.data.record import LETTERS
from var_jax.errors import require
from var_jax.evaluation import official
from var_jax.evaluation.benchmark import Benchmark, Item, Mark, Said
from var_jax.evaluation.rows import Row
from var_jax.evaluation.tally import Estimate, Tally, average

SHORT = "Answer with a single word, phrase or number."
_PASS = 1_000_000  # Pass k of MMBench's question q has the index q + k times this.
_MMMU_IMAGES = tuple(f"image_{number}" for number in range(1, 8))
_MMMU_MOST_OPTIONS = 9


def _mmbench_items(row: Row, name: str) -> Iterator[Item]:
    """The file already holds each question's rotated passes. Its hub copy writes an empty cell as "nan"."""
    require((index := row.need("index")).isdigit(), "`index` must be a whole number")
    hint = "" if row.text("hint") == "nan" else row.text("hint")
    facts = {"category": row.text("l2-category"), "cluster": row.text("g_index") or str(int(index) % _PASS)}
    question, options = f"{hint}\n{row.asked('question')}".strip(), row.options(empty="nan")
    gold = None if row.text("answer") == "nan" else row.letter("answer")
    yield Item(name, question, options, gold, facts | {"is_first": int(index) < _PASS}, row.images("image"))


def _mmbench_metrics(tally: Tally) -> dict[str, Estimate]:
    return {"accuracy": tally.all_right("cluster"), "first_pass": tally.mean(is_first=True), "per_row": tally.mean()}


MMBENCH = Benchmark(
    title="MMBench",
    split="English dev, circular",
    hub="lmms-lab-encoder/MMBench",
    files=("en/dev*.parquet", "*MMBench_DEV_EN.tsv"),
    sizes=(4329, 4377),
    items=_mmbench_items,
    metrics=_mmbench_metrics,
)


def _mmmu_items(row: Row, _: str) -> Iterator[Item]:
    if (name := row.need("id")).startswith("dev_"):  # VLMEvalKit's file mixes these in.
        return
    is_choice, answer = row.need("question_type") == "multiple-choice", row.text("answer", "ground_truth")
    options: tuple[str, ...] = ()
    gold: str | list[str] | None = None if answer == "?" else answer or None
    if is_choice:  # The official file of answers has no options.
        options = row.options(needed=row.to_ask) or ("",) * _MMMU_MOST_OPTIONS
    elif gold and isinstance(several := as_list(row.value("answer", "ground_truth")), list):
        gold = list(map(str, several)) if all(isinstance(each, str) for each in several) else gold
    columns = [column for column in _MMMU_IMAGES if row.value(column)] or ["image"]
    images = tuple(image for column in columns for image in row.images(column, "image_1"))
    yield Item(name, row.asked("question"), options, gold, {"category": "_".join(name.split("_")[1:-1])}, images)


def _mmmu_mark(item: Item, said: Said) -> Mark:
    if item.options:
        letter = official.mmmu_choice(said["answer"], item.options)
        return Mark(letter, letter == item.gold)
    golds = item.gold if isinstance(item.gold, list) else [item.gold]
    return Mark(said["answer"] or None, official.mmmu_open(said["answer"], golds))


MMMU = Benchmark(
    title="MMMU",
    split="validation",
    hub="MMMU/MMMU",
    files=("*validation*.parquet", "*/output.json", "*answer_dict_val.json"),
    sizes=(900,),
    items=_mmmu_items,
    instruction=SHORT,
    mark=_mmmu_mark,
    extractor="official, without its random guess",
)


def _seed_items(row: Row, _: str) -> Iterator[Item]:
    if row.text("data_type") != "video":
        options = (*row.options(needed=row.to_ask), "", "", "", "")[
            :4
        ]  # Result files have lost options such as "None".
        facts = {"category": row.text("category", "question_type_id")}
        images = row.images("image", "data_id", under="SEED-Bench-image")
        yield Item(
            row.need("question_id", "index"), row.asked("question"), options, row.letter("answer"), facts, images
        )


SEEDBENCH = Benchmark(
    title="SEED-Bench",
    split="v1, the items with an image",
    hub="lmms-lab-encoder/SEED-Bench",
    files=("*test*.parquet", "*SEED-Bench.json"),
    sizes=(14232,),
    items=_seed_items,
)


def _ai2d_items(row: Row, name: str) -> Iterator[Item]:
    """On the hub the answer is an option's place, from 0."""
    options, answer = row.options(), row.text("answer")
    gold = LETTERS[int(answer)] if answer.isdigit() and int(answer) < len(options) else row.letter("answer")
    yield Item(name, row.asked("question"), options, gold, {}, row.images("image"))


AI2D = Benchmark(
    title="AI2D",
    split="test, masked",
    hub="lmms-lab-encoder/ai2d",
    files=("*test*.parquet",),
    sizes=(3088,),
    items=_ai2d_items,
)


def _chart_items(row: Row, name: str) -> Iterator[Item]:
    half = next((half for half in ("human", "augmented") if half in (row.text("split", "type") or row.file.name)), "")
    images = row.images("image", "imgname", under="png")
    yield Item(
        name, row.asked("question", "query"), (), row.text("answer", "label") or None, {"category": half}, images
    )


def _chart_metrics(tally: Tally) -> dict[str, Estimate]:
    return {"accuracy": average(tally.mean(category=half) for half in tally.values("category"))}


CHARTQA = Benchmark(
    title="ChartQA",
    split="test, the mean of its halves",
    hub="lmms-lab-encoder/ChartQA",
    files=("*test*.parquet", "*test_human.json|*test_augmented.json"),
    sizes=(2500,),
    items=_chart_items,
    instruction=SHORT,
    mark=lambda item, said: Mark(said["answer"] or None, official.chart_matches(said["answer"], item.gold)),
    extractor="relaxed accuracy",
    metrics=_chart_metrics,
)
