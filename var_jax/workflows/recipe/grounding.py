"""Boxes for records that have none, from a grounding model. Such records are marked as model-labelled."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator, Sequence

from var_jax.data.conventions import Convention, to_pixels
from var_jax.data.images import Frame, checked_size
from var_jax.data.prompts import Ruler, with_options
from var_jax.data.readers.fields import as_box
from var_jax.data.record import Query, Record, Records, each
from var_jax.data.traces import write_evidence
from var_jax.errors import require
from var_jax.trajectory.reply import Box
from var_jax.workflows.recipe.pool import digest_of
from var_jax.workflows.recipe.replies import Replies

# Qwen2.5-VL's own form for boxes, which it writes in pixels of the image that it sees.
REQUEST = (
    "\nFind the things in the image that this reasoning relies on. Give only a JSON list, with "
    '{"bbox_2d": [x1, y1, x2, y2], "label": "name"} for each.'
)
RESIZED = Convention("xyxy", "resized")
MAX_FOUND = 16  # In one image.
_QUOTED_CHARACTERS = 4000


def request(record: Record, image: int) -> Query:
    """About one image at a time, since that form cannot say which image a box is on."""
    question = with_options(record.query.question, record.query.options)
    reasoning = " ".join(re.sub(r"<node>\d\d|</?[a-z_]+>", " ", record.trace or record.answer).split())
    text = f"Question: {question[:_QUOTED_CHARACTERS]}\nReasoning: {reasoning[:_QUOTED_CHARACTERS]}{REQUEST}"
    return Query(text, record.query.images[image : image + 1], name=record.query.name)


def found_in(reply: str, frame: Frame) -> dict[Box, str]:
    """Each proper box, in original pixels, with its label."""
    found: dict[Box, str] = {}
    for text in re.findall(r"\{[^{}]*+\}", reply):
        with contextlib.suppress(ValueError, KeyError, RecursionError):
            thing = json.loads(text)
            label = " ".join(re.sub("[<>\ud800-\udfff]", " ", str(thing.get("label", ""))).split())
            found.setdefault(to_pixels(as_box(thing["bbox_2d"]), RESIZED, [frame]), label)
    return dict(list(found.items())[:MAX_FOUND])


def _with_found(record: Record, replies: Sequence[str], ruler: Ruler, model: str) -> Record:
    found: dict[Box, str] = {}
    for index, reply in enumerate(replies):
        asked = request(record, index)
        (frame,) = ruler.frames(asked, list(map(checked_size, asked.images)))
        image = index if len(replies) > 1 else None
        found |= {dataclasses.replace(box, image=image): label for box, label in found_in(reply, frame).items()}
    if not found:  # That the model found nothing does not show that nothing is there.
        return record
    seen = write_evidence(tuple(part for box, label in found.items() for part in (f" {label} ", box)))
    trace = record.trace and record.trace.replace("</visual_perception>", f"{seen}</visual_perception>", 1)
    return dataclasses.replace(
        record, boxes=tuple(found), trace=trace, extras={**record.extras, "model_labelled": model}
    )


def grounded(records: Records, replies: Replies, ruler: Ruler, model: str) -> Iterator[Record]:
    """All the records, with boxes added to those that were never annotated."""

    def asked(place: int, image: int) -> Query:
        return request(records[place], image)

    digests = {
        (place, image): digest_of(request(record, image))
        for place, record in enumerate(each(records))
        for image in range(len(record.query.images) * (record.boxes is None))
    }
    said = replies.to({digest: functools.partial(asked, *where) for where, digest in digests.items()}, "grounding")
    labelled = 0
    for place, record in enumerate(each(records)):
        if record.boxes is None:
            texts = [said[digests[place, image]][0] or "" for image in range(len(record.query.images))]
            record = _with_found(record, texts, ruler, model)
            labelled += bool(record.boxes)
        yield record
    example = next((text for (text,) in said.values() if text), "(each was cut off by search.max_tokens)")
    require(
        labelled or not said,
        f"{model} gave no usable box in {len(said)} replies, such as {example[:200]!r}; "
        "name a Qwen2.5-VL that can ground as --config.recipe.grounding_model",
    )
