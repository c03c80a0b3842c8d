"""HallusionBench and POPE: yes or no."""

import re
from collections.abc import Iterator

from var_jax.errors import require
from var_jax.evaluation import official, reading
from var_jax.evaluation.benchmark import Benchmark, Item, Mark, Said
from var_jax.evaluation.rows import Row
from var_jax.evaluation.tally import Estimate, Tally, average, ratio

YES_OR_NO = "Answer yes or no."
_HALLUSION_ID = ("category", "subcategory", "visual_input", "set_id", "figure_id", "question_id")


def _gold(row: Row, *columns: str) -> str | None:
    gold = row.text(*columns).lower()
    require(gold in ("", "yes", "no", "1", "0"), f"`{columns[0]}` must be yes or no, not {gold[:40]!r}")
    return {"1": "yes", "0": "no"}.get(gold, gold) or None


def _hallusion_name(row: Row) -> str:
    return row.text("index", "id") or "_".join(map(row.need, _HALLUSION_ID))


def _hallusion_items(row: Row, name: str) -> Iterator[Item]:
    require(len(parts := name.split("_")) == len(_HALLUSION_ID), f"`index` must be {'_'.join(_HALLUSION_ID)}")
    category, subcategory, visual_input, set_id, figure, question = parts
    if visual_input != "0":  # The text-only items can only be scored by the official judge's "unclear".
        cluster = f"{category}_{subcategory}_{set_id}"
        facts = {
            "category": category,
            "cluster": cluster,
            "figure": f"{cluster}_{figure}",
            "asks": f"{cluster}_{question}",
        }
        images = row.images("image", "filename", "image_path", under="hallusion_bench")
        yield Item(name, row.asked("question"), (), _gold(row, "gt_answer", "answer"), facts, images)


def _by_verdict(item: Item, said: Said) -> Mark:
    verdict = reading.yes_or_no(said["answer"])
    return Mark(verdict, verdict == item.gold)


def _hallusion_metrics(tally: Tally) -> dict[str, Estimate]:
    three = {"aAcc": tally.mean(), "fAcc": tally.all_right("figure"), "qAcc": tally.all_right("asks")}
    return {"accuracy": three["aAcc"], **three, "mean_of_three": average(three.values())}


HALLUSIONBENCH = Benchmark(
    title="HallusionBench",
    split="the items with an image",
    hub="lmms-lab-encoder/HallusionBench",
    files=("*HallusionBench.json", "*.parquet"),
    sizes=(951,),
    name_of=_hallusion_name,
    items=_hallusion_items,
    gold_column="gt_answer",
    instruction=YES_OR_NO,
    mark=_by_verdict,
    extractor="yes or no, if only one of them occurs",
    metrics=_hallusion_metrics,
    headline="mean_of_three",
)


def _pope_settings(row: Row) -> list[str]:
    """VLMEvalKit keeps a question once, with a list of the settings that ask it."""
    return (
        row.text("category").split(",")
        if row.text("category")
        else re.findall("random|popular|adversarial", row.file.name)
    )


def _pope_name(row: Row) -> str:
    """Ids start again in each setting."""
    return row.text("index") or "/".join([*_pope_settings(row)[:1], row.need("question_id", "id")])


def _pope_items(row: Row, name: str) -> Iterator[Item]:
    question, images = row.asked("question", "text"), row.images("image", "image_path", under="val2014")
    image = row.text("image_source") or (row.value("image") if row.value("label") else name)
    for setting in (settings := _pope_settings(row)) or [""]:
        facts = {"category": setting, "cluster": image or name}
        yield Item(
            f"{setting}/{name}" if len(settings) > 1 else name,
            question,
            (),
            _gold(row, "label", "answer"),
            facts,
            images,
        )


def _pope_mark(item: Item, said: Said) -> Mark:
    """The official reading takes a reply with no verdict for a yes. It is scored so, and counted as unread."""
    verdict = "yes" if official.pope_says_yes(said["answer"]) else "no"
    is_stated = verdict == "no" or reading.yes_or_no(said["answer"].partition(".")[0]) == "yes"
    return Mark(verdict if is_stated else None, verdict == item.gold)


def _pope_metrics(tally: Tally) -> dict[str, Estimate]:
    hits = tally.mean(lambda line: line["correct"] and line["gold"] == "yes")
    said_yes = tally.mean(lambda line: line["correct"] == (line["gold"] == "yes"))
    are_yes = tally.mean(lambda line: line["gold"] == "yes")
    rates = {"precision": ratio(hits, said_yes), "recall": ratio(hits, are_yes), "yes_ratio": said_yes}
    return {"accuracy": tally.mean(), "f1": ratio(2 * hits, said_yes + are_yes), **rates}


POPE = Benchmark(
    title="POPE",
    split="COCO, its settings pooled",
    hub="lmms-lab-encoder/POPE",
    files=("data/test*.parquet", "*coco_pope_*.json"),
    sizes=(9000, 3000),
    name_of=_pope_name,
    items=_pope_items,
    gold_column="label",
    instruction=YES_OR_NO,
    mark=_pope_mark,
    extractor="official",
    metrics=_pope_metrics,
    headline="f1",
)
