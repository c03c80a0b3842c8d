"""Saved predictions, ours or another tool's, as items and replies."""

from collections.abc import Sequence
from typing import Any

from var_jax.data.readers import files
from var_jax.data.traces import boxes_in
from var_jax.errors import located, require
from var_jax.evaluation import loading
from var_jax.evaluation.benchmark import Benchmark, Item, Said
from var_jax.evaluation.rows import PREDICTIONS, Row, read_rows
from var_jax.trajectory.text import answer_in, block

FORMAT_VERSION = 1
_OURS = ("answer", "text", "boxes", "tokens", "stop")


def said_in(text: str) -> dict[str, object]:
    """For a reply that is only text. Its answer block wins over its reasoning."""
    boxes = boxes_in(block(text, "visual_perception") or text)
    return {"answer": answer_in(text), "text": text, "boxes": [box.to_list() for box in boxes]}


def is_ours(row: Row) -> bool:
    version = row.cells.get("format_version")
    require(version in (None, FORMAT_VERSION), f"{row.file} has format version {version}; upgrade var-jax to open it")
    return version is not None


def saved_rows(benchmark: Benchmark, source: str) -> list[Row]:
    rows = list(read_rows(files.find(source, with_images=False, patterns=benchmark.files), to_ask=False))
    require(rows, f"{source} holds no predictions")
    return rows


def _replies(rows: Sequence[Row], columns: Sequence[str]) -> list[Said]:
    if is_ours(rows[0]):
        return [{name: row.cells[name] for name in _OURS if name in row.cells} for row in rows]
    present = {name.strip().lower() for row in rows for name in row.cells}
    column = next((column for column in columns if column in present), "")
    require(column, f"{rows[0].place}: the column `prediction` is missing; it has {list(rows[0].cells)}")
    return [said_in(row.text(column)) for row in rows]


def _our_item(row: Row) -> Item:
    line = row.cells
    facts = line.get("facts", {"boxes": [], "category": line.get("suite")})
    return Item(line["name"], line["question"], tuple(line.get("options", ())), line["gold"], facts)


def standing_marks(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """By name, the marks that cannot be made again: a judge's, and those of lines with no options or gold boxes."""
    lines = [row.cells for row in rows if is_ours(row)]
    judged = {
        line["name"]: {key: line[key] for key in ("read", "correct", "failed", "judge")}
        for line in lines
        if line.get("judge")
    }
    bare = (line for line in lines if "facts" not in line)
    return judged | {
        line["name"]: {
            "correct": line["correct"],
            "iou": line["iou"],
            "failed": "judge" if line["correct"] is None else None,
        }
        for line in bare
    }


def self_contained(benchmark: Benchmark, rows: Sequence[Row]) -> tuple[list[Item], list[Said]]:
    """Each row has its own labels."""
    if is_ours(rows[0]):
        items = list(map(_our_item, rows))
        require(len({item.name for item in items}) == len(items), f"{rows[0].file} has an item twice")
        return items, _replies(rows, ())
    with located("with no --annotations, each row must hold its item"):
        items, origins = loading.items_in(benchmark, rows)
        column = f"the column `{benchmark.gold_column}` is missing"
        require(not benchmark.is_withheld(items[0]), f"{rows[0].place}: {column}; it has {list(rows[0].cells)}")
    return items, _replies(origins, PREDICTIONS)


def joined(benchmark: Benchmark, items: Sequence[Item], rows: Sequence[Row]) -> tuple[list[Item], list[Said], int]:
    """Each item's reply, found by its id. The last value counts the predictions that are for no item."""

    def name_of(row: Row) -> str:
        with located(row.place):
            return row.cells["name"] if is_ours(row) else benchmark.name_of(row)

    names = list(loading.numbered(map(name_of, rows)))
    # Beside annotations, a column `text` or `answer` can only be the reply, unless the labels are there too.
    loose = ("text", "answer") * (not rows[0].value("label", "gt_answer", "ground_truth", "question"))
    by_name = dict(zip(names, zip(rows, _replies(rows, PREDICTIONS + loose), strict=True), strict=True))

    def key(item: Item) -> str:
        """POPE's names start with their setting, which a file of replies may not state."""
        return item.name if item.name in by_name else item.name.partition("/")[2] or item.name

    keys = list(map(key, items))
    missing = [item.name for item, found in zip(items, keys, strict=True) if found not in by_name]
    require(not missing, f"{len(missing)} of {len(items)} items have no prediction, such as {''.join(missing[:1])}")
    questions = {(found, item.question, item.facts.get("cluster")) for item, found in zip(items, keys, strict=True)}
    require(len(questions) == len(set(keys)), "the predictions' ids fit several items; give one file of annotations")
    spare = set(by_name) - set(keys)
    repeated = sorted({name.partition(loading.REPEAT)[0] for name in spare} & set(keys))
    require(not repeated, f"item {''.join(repeated[:1])} has more than one prediction")

    def completed(item: Item, row: Row) -> Item:
        asked = row.text("question", "query")
        in_order = not item.name.startswith("#") or not asked or asked.strip() in (item.verbatim or item.question)
        require(
            in_order, f"{row.place}: rows with no id are matched in order, but this is not item {item.name}'s question"
        )
        is_blank = item.options and not any(item.options)
        return item._replace(options=row.options(needed=False) or item.options) if is_blank else item

    pairs = [by_name[found] for found in keys]
    return (
        [completed(item, row) for item, (row, _) in zip(items, pairs, strict=True)],
        [said for _, said in pairs],
        len(spare),
    )
