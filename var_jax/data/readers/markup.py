"""What other projects write inside a question or a reply: boxes, options, reasoning and the answer."""

import itertools
import re
from typing import NamedTuple

from var_jax.data.conventions import PIXELS, Convention
from var_jax.data.readers.draft import Fault
from var_jax.data.record import LETTERS
from var_jax.data.traces import boxes_in, from_reasoning, from_reply, write_evidence
from var_jax.trajectory.reply import Box
from var_jax.trajectory.text import block, well_formed

IMAGE = "<image>"
_N = r"\s*+(-?[0-9]{1,9}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,2})?)\s*+"
_FOUR = rf"\[{_N},{_N},{_N},{_N}\]"

# Each way to write a box declares its convention, or leaves that to the user.
MARKUPS: dict[str, tuple[str, Convention]] = {
    "VGR": (rf"(?i)<sot>\s*+{_FOUR}\s*+<eot>", Convention("xyxy", "0-1")),
    "TreeVGR": (rf"<box>\s*+{_FOUR}\s*+</box>", PIXELS),
    "Qwen2-VL": (
        rf"<(?:box|\|box_start\|)>\s*+\({_N},{_N}\),\s*+\({_N},{_N}\)\s*+<(?:/box|\|box_end\|)>",
        Convention("xyxy", "0-1000"),
    ),
    # Qwen2.5-VL writes this in resized pixels, and Qwen3-VL in thousandths.
    "bbox_2d": (rf'"bbox_2d"\s*+:\s*+{_FOUR}', Convention("xyxy")),
}
_LEFTOVERS = re.compile(r"(?i)<image>|<[se]ot>|</?ref>|<\|object_ref_(?:start|end)\|>")
_FINAL = re.compile(r"(?i)\*{0,2}\bfinal answer\*{0,2}:\*{0,2}")
_OPTION = re.compile(r"(?:^[ \t]*+\(?([A-Z])[.):]|(?<=[ :])\(([A-Z])\))[ \t]++", re.M)


class Response(NamedTuple):
    answer: str
    trace: str | None
    boxes: tuple[Box, ...] | None
    markup: str  # Empty if it has no box.

    @property
    def convention(self) -> Convention:
        return MARKUPS[self.markup][1] if self.markup else Convention()


def with_our_boxes(text: str) -> tuple[str, str]:
    """The text with its boxes in our tags but in their own numbers, and the name of the markup that they had."""
    used = [name for name, (pattern, _) in MARKUPS.items() if re.search(pattern, text)]
    if len(used) > 1:
        raise Fault("bad box", f"it writes boxes both as {used[0]} and as {used[1]} does")

    def ours(match: re.Match[str]) -> str:
        x1, y1, x2, y2 = map(float, match.groups())
        return write_evidence((Box(x1, y1, x2, y2),))

    return _LEFTOVERS.sub("", re.sub(MARKUPS[used[0]][0], ours, text) if used else text), "".join(used)


def read_response(text: str) -> Response:
    """An assistant's turn. The answer is in its answer block, after "Final answer:", or after the thinking."""
    text, markup = with_our_boxes(text)
    thought, _, said = text.rpartition("</think>")
    *more, answer = _FINAL.split(said)
    answer = (answer if block(text, "answer") is None else block(text, "answer") or "").strip()
    if not answer or "<think>" in answer:
        raise Fault("no answer", "the assistant's turn ends with no answer")
    reasoning = "\n".join([thought.replace("<think>", ""), *more]).partition("<answer>")[0].strip()
    if boxes_in(answer):  # Grounding data, whose boxes are its answer. Answers hold none, so they become what is seen.
        reasoning, answer = f"{reasoning}\n{answer}", _without_boxes(answer)
    trace = (
        from_reply(text) if well_formed(text) and answer in text else reasoning and from_reasoning(reasoning, answer)
    )
    boxes = tuple(boxes_in(text))
    return Response(answer, trace or None, boxes or None, markup or "TreeVGR" * bool(boxes))


def _without_boxes(answer: str) -> str:
    labels = dict.fromkeys(re.findall(r'"label"\s*:\s*"([^"]+)"', answer))
    words = ", ".join(labels) or " ".join(re.sub(r"<box>[^<]*+</box>", " ", answer).split())
    if not re.search(r"\w", words.replace("```json", "")):
        raise Fault("no answer", "the assistant's turn has boxes and no words")
    return words


def split_options(question: str, answer: str) -> tuple[str, tuple[str, ...], str]:
    """The question, its options and the answer, if it lists options as "A." or "(A)" and the answer is one of them."""
    marks = list(_OPTION.finditer(question))
    letters = "".join(mark[1] or mark[2] for mark in marks)
    if len(marks) < 2 or letters != LETTERS[: len(marks)]:
        return question, (), answer
    last, _, after = question[marks[-1].end() :].partition("\n")
    between = (question[mark.end() : following.start()] for mark, following in itertools.pairwise(marks))
    options = tuple(option.strip() for option in (*between, last))
    lettered = re.match(rf"\(?([{letters}])(?:[.):]|$)", answer)
    if not all(options) or not (lettered or answer in options):
        return question, (), answer
    stem = question[: marks[0].start()].strip().removesuffix("Options:").strip()
    return f"{stem}\n{after}".strip(), options, lettered[1] if lettered else answer
