"""A user's own records as a benchmark, graded as the rewards grade them."""

from collections.abc import Iterator
from typing import Any

from var_jax.data.readers import formats
from var_jax.data.record import Query, Record
from var_jax.evaluation.benchmark import Benchmark, Item, Mark, Said
from var_jax.evaluation.rows import Row
from var_jax.evaluation.tally import Estimate, Tally
from var_jax.rewards.answers import chosen_option, closed_form, matches
from var_jax.rewards.geometry import geometric
from var_jax.rewards.grading import Attempt, case_for


def item_of(record: Record, name: str) -> Item:
    """Without its images."""
    facts: dict[str, Any] = {"boxes": [box.to_list() for box in record.boxes or ()]}
    facts |= {} if record.extras.get("suite") is None else {"category": str(record.extras["suite"])}
    return Item(name, record.query.question, record.query.options, record.answer, facts)


def _items(row: Row, name: str) -> Iterator[Item]:
    for turn, draft in enumerate(formats.drafts({"images": [], **row.cells}, name)):
        yield item_of(draft.record, f"{name}/{turn + 1}" if turn else name)


def _mark(item: Item, said: Said) -> Mark:
    """IoU is R_geo, where there is a gold box: silence earns none."""
    answer, gold, options = said["answer"], item.gold, item.options
    case = case_for(Attempt(Record(Query(item.question, options=options), gold), answer))
    correct = None if case and not closed_form(gold, options) else matches(answer, gold, options)
    is_read = chosen_option(answer, options) is not None if options else answer
    overlap = geometric(said["boxes"], item.facts["boxes"]) if item.facts["boxes"] else None
    return Mark(answer if is_read else None, correct, overlap, case, ("CORRECT",))


def _metrics(tally: Tally) -> dict[str, Estimate]:
    return {"accuracy": tally.mean(), "iou": tally.mean(lambda line: line["iou"])}


RECORDS = Benchmark(
    title="records", split="all", items=_items, mark=_mark, extractor="exact matching, then any judge", metrics=_metrics
)
