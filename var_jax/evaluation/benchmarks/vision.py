"""V*, CV-Bench, MMVP, RealWorldQA and TreeBench: what must be looked at closely."""

import dataclasses
import functools
import random
import re
from collections.abc import Iterator

from var_jax.data.readers.fields import as_box
from var_jax.data.readers.markup import split_options
from var_jax.data.record import LETTERS
from var_jax.errors import require
from var_jax.evaluation import official
from var_jax.evaluation.benchmark import Benchmark, Item, Mark, Said, by_letter, row_id
from var_jax.evaluation.rows import Row
from var_jax.evaluation.tally import Estimate, Line, Tally, average
from var_jax.rewards.geometry import coverage
from var_jax.trajectory.reply import Box


def _from_prompt(prompt: str, gold: str | None, row: Row, name: str) -> Item:
    """For a published prompt that holds its own options and instruction."""
    question, options, _ = split_options(prompt, "A")
    question = re.sub(r"\n(?:Please answer|Answer with)[^\n]*$", "", question)
    is_lettered = bool(options) or gold in tuple("ABCD")
    facts = {"category": row.text("category")}
    return Item(name, question, options or ("",) * 4 * is_lettered, gold, facts, row.images("image"), prompt)


def _vstar_name(row: Row) -> str:
    return f"{row.file.parent.name}/{row.file.stem}" if row.value("target_object") else row_id(row)


def _vstar_items(row: Row, name: str) -> Iterator[Item]:
    if row.value("target_object"):  # A file beside its image. The right option comes first, so they are shuffled.
        options = row.options()
        order = random.Random(name).sample(range(len(options)), len(options))
        beside = [file for file in row.file.parent.glob(f"{row.file.stem}.*") if file.suffix != ".json"][:1]
        require(beside or not row.to_ask, "its image is not beside it")
        shuffled, facts = tuple(options[index] for index in order), {"category": row.file.parent.name}
        yield Item(name, row.asked("question"), shuffled, LETTERS[order.index(0)], facts, tuple(beside))
    elif row.value("a"):
        facts = {"category": row.text("category")}
        yield Item(name, row.asked("question"), row.options(), row.letter("answer"), facts, row.images("image"))
    else:
        yield _from_prompt(row.need("text"), row.letter("label"), row, name)


VSTAR = Benchmark(
    title="V*",
    split="test",
    hub="craigwu/vstar_bench",
    files=("*test_questions.jsonl", "*test*.parquet", "*direct_attributes/*.json|*relative_position/*.json"),
    sizes=(191,),
    name_of=_vstar_name,
    items=_vstar_items,
    gold_column="label",
)


def _cv_items(parts: tuple[str, ...], row: Row, name: str) -> Iterator[Item]:
    source = row.need("source")
    if (part := "3D" if source == "Omni3D" else "2D") in parts:
        facts = {"category": source, "part": part}
        yield Item(name, row.asked("question"), row.options(), row.letter("answer"), facts, row.images("image"))


def _cv_metrics(tally: Tally) -> dict[str, Estimate]:
    """The mean of 2D and 3D, each the mean of its sources."""
    sources = tally.values("category")
    by_part = (average(tally.mean(part=part, category=source) for source in sources) for part in tally.values("part"))
    return {"accuracy": average(by_part)}


def _cvbench(title: str, sizes: tuple[int, ...], *parts: str) -> Benchmark:
    return Benchmark(
        title=title,
        split="test",
        hub="nyu-visionx/CV-Bench",
        files=("*test_2d.parquet|*test_3d.parquet", "*test*.parquet"),
        sizes=sizes,
        items=functools.partial(_cv_items, parts),
        metrics=_cv_metrics,
    )


CVBENCH_2D, CVBENCH_3D = _cvbench("CV-Bench-2D", (1438,), "2D"), _cvbench("CV-Bench-3D", (1200,), "3D")
CVBENCH = dataclasses.replace(
    _cvbench("CV-Bench", (2638, 1438, 1200), "2D", "3D"), categories=("ADE20K", "COCO", "Omni3D")
)


def _mmvp_items(row: Row, _: str) -> Iterator[Item]:
    require((name := row.need("index", "lndex")).isdigit(), "`index` must be a whole number")
    if row.value("a"):
        options = row.options()
    else:
        options = tuple(option.strip() for option in re.split(r"\([ab]\)", row.need("options"))[1:])
        require(len(options) == 2, "`options` must read (a) ... (b) ...")
    images = row.images("image") if row.value("image") else (row.file_at(f"{name}.jpg", "MMVP Images"),)
    facts = {"cluster": (int(name) + 1) // 2}
    yield Item(name, row.asked("question"), options, row.letter("correct answer", "answer"), facts, images)


def _pair(lines: list[Line]) -> bool:
    require(len(lines) == 2, f"MMVP's rows 2k - 1 and 2k are a pair, but row {lines[0]['name']} has no partner")
    return all(line["correct"] for line in lines)


MMVP = Benchmark(
    title="MMVP",
    split="all, in pairs",
    hub="MMVP/MMVP",
    files=("*Questions.csv",),
    sizes=(300,),
    items=_mmvp_items,
    gold_column="Correct Answer",
    metrics=lambda tally: {"accuracy": tally.over_groups("cluster", _pair), "per_row": tally.mean()},
)


def _realworld_items(row: Row, name: str) -> Iterator[Item]:
    """VLMEvalKit gives every question options. The original leaves some open, and one gold stayed a word."""
    if row.value("a", "b"):
        yield Item(name, row.asked("question"), row.options(), row.text("answer") or None, {}, row.images("image"))
    else:
        yield _from_prompt(row.need("question"), row.text("answer") or None, row, name)


def _realworld_mark(item: Item, said: Said) -> Mark:
    if item.options and item.gold in tuple(LETTERS):
        return by_letter(item, said)
    return Mark(said["answer"] or None, said["answer"].lower().removesuffix(".") == item.gold.lower().removesuffix("."))


REALWORLDQA = Benchmark(
    title="RealWorldQA",
    split="test",
    hub="lmms-lab-encoder/RealWorldQA",
    files=("*test*.parquet",),
    sizes=(765,),
    items=_realworld_items,
    mark=_realworld_mark,
    extractor="the option named by letter or text, or else the same text",
)

_TREE_REQUEST = (
    "Reason first, and follow each thing that you rely on with its box in pixels, as <box>[x1,y1,x2,y2]</box>. "
    "Then give only the letter of the best option between <answer> and </answer>."
)


def _tree_items(row: Row, name: str) -> Iterator[Item]:
    question, listing = row.asked("question"), row.text("multi-choice options")
    facts = {"category": row.text("category"), "boxes": [list(as_box(box)) for box in row.listed("target_instances")]}
    options = split_options(listing, "A")[1] if listing else row.options(needed=False)
    listing = listing or "\n".join(map("{}. {}".format, LETTERS, options))
    if not options:  # They are printed in the image, or could not be told apart.
        question = f"{question}\n{listing}".strip()
    prompt = "\n".join([question, *[listing] * bool(options), _TREE_REQUEST])
    yield Item(name, question, options, row.letter("answer"), facts, row.images("image"), prompt)


def _tree_mark(item: Item, said: Said) -> Mark:
    """Its IoU is the recall half of R_geo, over every box in the reply."""
    letter, gold = said["answer"].upper(), [Box(*box) for box in item.facts["boxes"]]
    overlap = coverage(gold, by=official.treebench_boxes(said["text"])) if gold else 0.0
    return Mark(letter if letter in tuple(LETTERS) else None, letter == item.gold, overlap)


TREEBENCH = Benchmark(
    title="TreeBench",
    split="all",
    hub="HaochenWang/TreeBench",
    files=("*TreeBench.tsv",),
    sizes=(405,),
    items=_tree_items,
    mark=_tree_mark,
    extractor="official: the answer must be the letter alone",
    metrics=lambda tally: {"accuracy": tally.mean(), "iou": tally.mean(lambda line: line["iou"])},
)
