"""COCO's instance annotations, made into existence, counting and relation questions with their boxes."""

import collections
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import ijson

from var_jax.data.conventions import Convention
from var_jax.data.readers.draft import Draft, Fault
from var_jax.data.readers.fields import as_box, as_text
from var_jax.data.readers.formats import FORMATS
from var_jax.data.readers.tables import Rows, opened_text, parsed
from var_jax.data.record import Query, Record
from var_jax.data.traces import write_evidence, write_trace
from var_jax.errors import UserError, located, require
from var_jax.storage import Path
from var_jax.trajectory.reply import Box

XYWH = Convention("xywh", "pixels")
MAX_COUNT = 10  # Beyond this, annotators tend to stop.
_ABSENT_TRIES = 20


class Question(NamedTuple):
    suite: str
    text: str
    answer: str
    things: Sequence[tuple[str, Box]]
    step: str


Things = Mapping[str, Sequence[Box | None]]  # By category. None is a crowd, which has no count or single box.


def is_coco(file: Path) -> bool:
    """Whether it is one object, with annotations or categories ahead of any column that would make it a record."""
    if file.suffix.lower() != ".json":
        return False
    with opened_text(file) as text:
        if not text.read(1 << 16).lstrip().startswith("{"):
            return False
    for prefix, event, key in parsed(file, ijson.parse, what=""):
        if not prefix and (event == "end_map" or key in (*FORMATS, "annotations", "categories")):
            return key in ("annotations", "categories")
    return False


def _a(name: str) -> str:
    return f"{'an' if name[:1].lower() in 'aeiou' else 'a'} {name}"


def _relations(things: Things) -> Iterator[Question]:
    """Between two things that are each alone of their kind, along an axis on which they do not overlap."""
    alone = [(name, boxes[0]) for name, boxes in things.items() if len(boxes) == 1 and boxes[0]]
    axes = [(("left", "right"), "to the left or to the right of"), (("above", "below"), "above or below")]
    for (a, box_a), (b, box_b) in itertools.permutations(alone[:MAX_COUNT], 2):
        for axis, (sides, phrase) in enumerate(axes):
            (start_a, size_a), (start_b, size_b) = (list(box)[axis::2] for box in (box_a, box_b))
            if start_a + size_a <= start_b or start_b + size_b <= start_a:
                side = sides[start_a > start_b]
                step = f"The {a} is {side}{'' if axis else ' of'} the {b}."
                yield Question("relation", f"Is the {a} {phrase} the {b}?", side, [(a, box_a), (b, box_b)], step)


def questions(things: Things, others: Sequence[str], rng: random.Random) -> Iterator[Question]:
    """At most one of each: a thing that is there, one that is not, a count and a relation.

    The absent thing is drawn from `others`, the categories of all images, so that its name does not give it away.
    """
    countable = {
        name: [(name, box) for box in boxes if box]
        for name, boxes in things.items()
        if None not in boxes and len(boxes) <= MAX_COUNT
    }
    if countable:
        name = rng.choice(list(countable))
        yield Question("existence", f"Is there {_a(name)} in the image?", "yes", countable[name], f"I see {_a(name)}.")
        if absent := next((name for name in rng.choices(others, k=_ABSENT_TRIES) if name not in things), None):
            yield Question("existence", f"Is there {_a(absent)} in the image?", "no", [], f"I see no {absent}.")
        # Most categories have one instance, and a constant answer should not do well.
        name = rng.choice([name for name in countable if len(countable[name]) > 1] or list(countable))
        count = str(len(countable[name]))
        text = f'How many objects of the kind "{name}" are in the image?'
        yield Question("counting", text, count, countable[name], f"That makes {count}.")
    if relations := list(_relations(things)):
        yield rng.choice(relations)


def _draft(question: Question, image: Mapping[str, Any], name: str) -> Draft:
    seen = write_evidence(tuple(part for label, box in question.things for part in (f" {label} ", box))).strip()
    trace = write_trace(seen or "It is not in the image.", [question.step], question.answer)
    query = Query(question.text, (image["file_name"],), name=f"{name} ({question.suite}: {question.answer})")
    extras = {"suite": question.suite, "image_id": image["id"]}
    record = Record(query, question.answer, tuple(box for _, box in question.things), trace, extras)
    size = (
        f"{image['width']} x {image['height']}".replace(".0", "")
        if image.get("width") and image.get("height")
        else None
    )
    return Draft("COCO", record, XYWH, size)


def _entries(file: Path, kind: str, *keys: str) -> Iterator[dict[str, Any]]:
    """Lists ahead of this one may be long, so the limit of a record cannot apply."""
    with file.open("rb") as stream:
        stream.seek(3 * (stream.read(3) == "\ufeff".encode()))
        try:
            for number, entry in enumerate(ijson.items(stream, f"{kind}.item", use_float=True), start=1):
                with located(f"entry {number} of `{kind}`"):
                    require(isinstance(entry, dict), "it is not an object")
                    # Tools write the same number as 1, 1.0 or "1".
                    yield entry | {key: as_text(entry.get(key), key).removesuffix(".0") for key in keys}
        except ijson.JSONError as error:
            raise UserError(f"not JSON ({' '.join(str(error).split())[:200]})") from error


def rows(file: Path, name: str) -> Rows:
    """The file is read three times, so that only boxes are held, and not outlines."""
    names = {each["id"]: each["name"] for each in _entries(file, "categories", "id", "name")}
    by_image: dict[str, dict[str, list[Box | None]]] = collections.defaultdict(dict)
    faults: dict[str, Fault] = {}
    for each in _entries(file, "annotations", "image_id", "category_id"):
        image, category = each["image_id"], names.get(each["category_id"])
        try:
            if category is None:
                raise Fault("unreadable", f"category {each['category_id']} is not among `categories`")
            is_crowd = each.get("iscrowd") in (1, "1")
            by_image[image].setdefault(category, []).append(None if is_crowd else as_box(each.get("bbox")))
        except Fault as fault:
            faults[image] = fault
    others = [category for things in by_image.values() for category in things]
    for entry in _entries(file, "images", "id", "file_name"):
        image, place = entry["id"], f"image {entry['id']}"
        if image in faults:
            yield place, faults[image]
            continue
        for question in questions(by_image.get(image, {}), others, random.Random(image)):
            yield place, _draft(question, entry, f"{name}, {place}")
