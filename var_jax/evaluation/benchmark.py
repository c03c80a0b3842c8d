"""What a benchmark declares, and the marking and scoring that all of them share."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from var_jax.data.prompts import brief
from var_jax.data.record import LETTERS, Query
from var_jax.evaluation import reading
from var_jax.evaluation.rows import IDS, Row
from var_jax.evaluation.scores import wilson_interval
from var_jax.evaluation.tally import Estimate, Line, Tally, interval
from var_jax.rewards.judge import Case, Judge

Said = Mapping[str, Any]  # A reply's `answer` and `text`, and more if it is ours. Empty if the model's endpoint failed.


class Item(NamedTuple):
    name: str
    question: str = ""
    options: tuple[str, ...] = ()
    gold: Any = None
    facts: Mapping[str, Any] = {}  # For the metrics and the judge. `category` and `cluster` are known to all.
    images: tuple[Any, ...] = ()
    verbatim: str = ""  # The whole prompt, where the benchmark publishes one.


class Mark(NamedTuple):
    read: str | None  # What the reply was taken to say. None: it could not be read.
    correct: bool | None
    iou: float | None = None
    case: Case | None = None  # For the judge, whose verdict then stands in for the first two.
    passes: tuple[str, ...] = ()  # The verdicts that are correct.


def by_letter(item: Item, said: Said) -> Mark:
    """The option that the answer names; see `reading.choice`."""
    letter = reading.choice(said["answer"], item.options)
    return Mark(letter, letter == item.gold)


def row_id(row: Row) -> str:
    """Its place, if it has no id."""
    return row.text(*IDS) or f"#{row.number}"


def accuracy(tally: Tally) -> dict[str, Estimate]:
    return {"accuracy": tally.mean()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    title: str
    split: str  # And which variant of it.
    hub: str = ""
    files: tuple[str, ...] = ()  # In a folder, the first of these that matches any. `|` joins patterns.
    is_in_parts: bool = False  # Of one archive.
    header: tuple[str, ...] = ()  # For CSV files that have none.
    sizes: tuple[int, ...] = ()  # Its published counts of items.
    categories: tuple[str, ...] = ()  # That a whole copy has.
    name_of: Callable[[Row], str] = row_id
    items: Callable[[Row, str], Iterable[Item]]  # From a row and its name.
    gold_column: str = "answer"  # Empty if it has no gold, and only a judge can score it.
    judge_sees_images: bool = False
    instruction: str | None = None  # After a question with no options. None asks plain mode alone to be brief.
    mark: Callable[[Item, Said], Mark] = by_letter
    extractor: str = "the option named by letter or text"
    metrics: Callable[[Tally], dict[str, Estimate]] = accuracy
    headline: str = "accuracy"

    def query(self, item: Item, images: tuple[Any, ...], *, plain: bool) -> Query:
        """All that the model is shown. A search takes the options as it was trained to, and needs no instruction."""
        if not plain and all(item.options) and (item.options or self.instruction is None):
            return Query(item.question, images, item.options, item.name)
        if item.verbatim:
            text = item.verbatim
        elif item.options or self.instruction is None:
            letters = "".join(letter for letter, option in zip(LETTERS, item.options, strict=False) if option)
            text = brief(item.question, list(filter(None, item.options)), letters)
        else:
            text = f"{item.question}\n{self.instruction}".strip()
        return Query(text, images, name=item.name)

    def is_withheld(self, item: Item) -> bool:
        return bool(self.gold_column) and item.gold is None


def marked(benchmark: Benchmark, items: Sequence[Item], replies: Sequence[Said], judge: Judge | None) -> list[Line]:
    """A line for each item. `failed` says who kept it from being scored: the model, the judge or the labels."""
    lines, marks = [], {}
    for index, (item, said) in enumerate(zip(items, replies, strict=True)):
        failed = "model" if not said else "labels" if benchmark.is_withheld(item) else None
        marks[index] = mark = Mark(None, None) if failed else benchmark.mark(item, said)
        asked = {name: getattr(item, name) for name in ("name", "question", "options", "gold", "facts")}
        lines.append(asked | {"read": mark.read, "correct": mark.correct, "iou": mark.iou, "failed": failed, **said})
    cases = {index: mark.case for index, mark in marks.items() if mark.case and (judge or mark.correct is None)}
    verdicts = judge.verdicts(list(cases.values())) if judge else [None] * len(cases)
    for index, verdict in zip(cases, verdicts, strict=True):
        found = {
            "read": verdict,
            "correct": verdict and verdict in marks[index].passes,
            "failed": None if verdict else "judge",
        }
        lines[index] |= found | {"judge": judge and judge.settings.model}
    return lines


def counts(lines: Sequence[Line]) -> dict[str, Any]:
    spent = [line["tokens"] for line in lines if line.get("tokens") is not None]
    return {
        "items": len(lines),
        "unread": sum(line["read"] is None and not line["failed"] for line in lines),
        "cut_off": sum(line.get("stop") == "budget" for line in lines),
        "unanswered": sum(line["failed"] == "model" for line in lines),
        "unjudged": sum(line["failed"] == "judge" for line in lines),
        "tokens": statistics.fmean(spent) if spent else None,
    }


def _values(estimates: Mapping[str, Estimate]) -> dict[str, float | None]:
    return {name: float(each[0]) if math.isfinite(each[0]) else None for name, each in estimates.items()}


def scored(benchmark: Benchmark, lines: Sequence[Line]) -> tuple[dict[str, Any], Estimate | None]:
    """The scores with their method, and the headline's replicates. Without its labels or its judge there are none."""
    tally, judges = Tally(lines, benchmark.title), {line["judge"] for line in lines if line.get("judge")}
    estimates, failed = benchmark.metrics(tally), [line["failed"] for line in lines if line["failed"]]
    method = {"benchmark": benchmark.title, "split": benchmark.split, "headline": benchmark.headline}
    method |= {"extractor": benchmark.extractor, **({"judge": ", ".join(sorted(judges))} if judges else {})}
    lacks = {
        f"it has no labels in a column `{benchmark.gold_column}`": "labels" in failed,
        "it needs a judge": "judge" in failed and not judges,
        "no item counts towards its metric": not math.isfinite(estimates[benchmark.headline][0]),
    }
    if reason := next(filter(lacks.get, lacks), ""):
        return dict.fromkeys(estimates) | counts(lines) | method | {"no_score": reason}, None

    def bounds(estimate: Estimate) -> list[float]:
        low, high = interval(estimate)  # With all right or all wrong, no resample differs.
        return wilson_interval(low * tally.clusters, tally.clusters) if low == high else [low, high]

    values, categories = _values(estimates), {}
    intervals = {f"{name}_interval": bounds(each) for name, each in estimates.items() if values[name] is not None}
    for category in filter(None, tally.values("category")):
        own = [line for line in lines if line["facts"].get("category") == category]
        categories[category] = {"items": len(own)} | _values(benchmark.metrics(Tally(own, "", resamples=0)))
    return values | counts(lines) | intervals | method | {"categories": categories}, estimates[benchmark.headline]


def gaps(benchmark: Benchmark, items: Sequence[Item]) -> list[str]:
    """How this copy differs from the published benchmark."""
    found, present = [], {item.facts.get("category") for item in items}
    if benchmark.sizes and len(items) not in benchmark.sizes:
        found.append(
            f"{benchmark.title} has {' or '.join(map(str, benchmark.sizes))} items, and this copy {len(items)}"
        )
    if missing := [category for category in benchmark.categories if category not in present]:
        found.append(f"this copy of {benchmark.title} lacks {', '.join(missing)}")
    return found
