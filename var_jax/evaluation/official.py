"""The benchmarks that have a reading of their own, quirks included, since their published figures depend on it."""

import contextlib
import re
from collections.abc import Iterable, Sequence

from var_jax.data.record import LETTERS
from var_jax.trajectory.reply import Box

CHART_TOLERANCE = 0.05
_MMMU_CUES = ("could be ", "so ", "is ", "thus ", "therefore ", "final ", "answer ", "result ")
_MMMU_PUNCTUATION = ",.!?;:'"
_MMMU_NUMBERS = (
    r"-?\b\d{1,3}(?:,\d{3})+\b",
    r"-?\d+(?:\.\d+)?[eE][+-]?\d+",
    r"-?(?:\d+\.\d+|\.\d+|\d+\b)(?![eE][+-]?\d+)(?![,\d])",
)


def pope_says_yes(reply: str) -> bool:
    """Anything is yes unless its first sentence has one of three spellings of no."""
    return not {"No", "no", "not"} & set(reply.partition(".")[0].replace(",", "").split(" "))


def mmmu_choice(reply: str, options: Sequence[str]) -> str | None:
    """The last bracketed letter, or else the last spaced one, or else, in a long reply, the last option's text."""
    for mark in _MMMU_PUNCTUATION:
        reply = reply.strip(mark)
    padded, letters = f" {reply} ", LETTERS[: len(options)]
    searches = [(padded, [form.format(letter) for letter in letters]) for form in ("({})", " {} ")]
    if len(reply.split()) > 5:
        searches.append((padded.lower(), [option.lower() for option in options]))
    for text, needles in searches:
        places = [text.rfind(needle) if needle else -1 for needle in needles]
        if max(places) >= 0:
            return letters[places.index(max(places))]
    return None


def _mmmu_forms(texts: Iterable[str]) -> set[str | float]:
    forms: set[str | float] = set()
    for text in (text.strip().lower() for text in texts):
        try:
            forms.add(round(float(text.replace(",", "")), 2))
        except ValueError:
            forms |= {f" {text}", f"{text} "} if len(text) == 1 else {text}
    return forms


def mmmu_open(reply: str, golds: Sequence[str]) -> bool:
    """Whether a gold is among the lines' shortest tails after a cue word, or among the numbers in those."""
    whole, tails = reply.strip().strip(".").lower(), []
    for number, line in enumerate(lines := whole.split("\n"), start=1):
        tail = ""
        for cue in (cue for cue in _MMMU_CUES + ("=",) * (number == len(lines)) if cue in line):
            after = line.split(cue)[-1].strip()
            tail = after if not tail or len(after) < len(tail) else tail
        tails += [tail] * (tail not in ("", *_MMMU_PUNCTUATION))
    tails = tails or [whole]
    short = [re.sub(r"\d{400,}", "", tail) for tail in tails]  # No float is that long, and the search is quadratic.
    said = _mmmu_forms([*tails, *(hit for tail in short for form in _MMMU_NUMBERS for hit in re.findall(form, tail))])
    texts = [form for form in said if isinstance(form, str)]
    return any(
        any(gold in text for text in texts) if isinstance(gold, str) else gold in said for gold in _mmmu_forms(golds)
    )


def chart_matches(reply: str, gold: str) -> bool:
    """Numbers may be off by 5% of the gold, unless that is 0. Anything else must be the same text."""
    with contextlib.suppress(ValueError):
        ours, theirs = (float(text.rstrip("%")) / (100 if text.endswith("%") else 1) for text in (reply, gold))
        if theirs:
            return abs(ours - theirs) / abs(theirs) <= CHART_TOLERANCE
    return reply.lower() == gold.lower()


def treebench_boxes(reply: str) -> list[Box]:
    """Only four whole numbers with no spaces."""
    found = re.findall(r"<box>\s*+\[(\d{1,9}),(\d{1,9}),(\d{1,9}),(\d{1,9})\][^<]*+</box>", reply)
    return [Box(int(x1), int(y1), int(x2), int(y2)) for x1, y1, x2, y2 in found]
