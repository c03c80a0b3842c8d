"""What `prepare` prints of a data set."""

from collections.abc import Iterator, Mapping
from typing import Any

from var_jax.reporting.terminal import printable, table

_SHOWN_NAMES = 4


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def _names(names: list[str], most: int = _SHOWN_NAMES) -> str:
    return printable(", ".join(names[:most])) + f" and {len(names) - most} more" * (len(names) > most)


def _facts(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    counts, kept = summary["counts"], sum(summary["splits"].values())
    if "files" in summary:
        yield "read", f"{_names(summary['files'])} ({_tally(summary['formats'])})"
    if summary.get("left_out"):
        yield "not read", _names(summary["left_out"])
    yield "kept", f"{kept:,} records: {_tally(summary['splits'])}"
    if "files" in summary:
        yield "dropped", _tally(summary["dropped"]) + "; see dropped.jsonl" * bool(summary["dropped"])
    labels = {"with boxes": counts["with_boxes"], "about an absent thing": counts["absent"]}
    labels |= {"never annotated": kept - sum(labels.values()), "with a trace": counts["with_trace"]}
    yield "labels", _tally(labels | {"with model-labelled boxes": counts["model_labelled"]})
    yield "boxes", f"{counts['boxes']:,}, of which {counts['too_small']:,} are too small to see after resizing"
    if counts["free_text"]:
        yield "free text", f"{counts['free_text']:,} answers, which only a judge can grade"
    if summary.get("columns"):
        yield "other columns", _names(summary["columns"], 12)


def _indented(cells: list[list[str]]) -> str:
    return "\n".join(f"  {line}" for line in table(cells).splitlines())


def _mix(summary: Mapping[str, Any]) -> Iterator[str]:
    steps = list(next(iter(summary["mix"].values())))
    rows = [[name, *(f"{counts[step]:,}" for step in steps)] for name, counts in summary["mix"].items()]
    yield _indented([["source", *steps], *rows])
    if summary["splits"]["train"] < summary["wanted"]:
        yield f"  The recipe asks for {summary['wanted']:,} records, which is more than its sources hold."


def _yields(summary: Mapping[str, Any]) -> Iterator[str]:
    yields, replies = summary["yields"], summary["replies"]
    origins, total = ("sampled", "given", "gold boxes", "none"), sum(sum(each.values()) for each in yields.values())
    cells = [["answer", "records", "share", *origins, "sampled yield"]]
    for answer, counts in yields.items():
        size = sum(counts.values())
        shares = [f"{size:,}", f"{size / total:.1%}", *(f"{counts.get(origin, 0):,}" for origin in origins)]
        cells.append([printable(answer), *shares, f"{counts.get('sampled', 0) / size:.1%}"])
    yield _indented(cells)
    if replies:
        yield f"  Replies: {_tally(replies)}. That is {replies.get('right', 0) / sum(replies.values()):.1%} right."
    yield f"  Majority baseline: always answering {next(iter(yields))!r} is {summary['majority']:.1%} right."
    if summary["too_long"]:
        yield f"  {summary['too_long']:,} given traces were not used: they pass search.max_tokens or max_depth."


def describe(summary: Mapping[str, Any]) -> str:
    parts = [_indented([list(fact) for fact in _facts(summary)])]
    parts += ["\n".join(more(summary)) for key, more in (("mix", _mix), ("yields", _yields)) if key in summary]
    return "\n\n".join(parts)
