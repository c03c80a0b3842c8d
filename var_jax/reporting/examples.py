"""Which evaluated items a report shows, and in what form. It stays small and quick, however many there are."""

import base64
import collections
import io
import itertools
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image

from var_jax.data.images import open_image
from var_jax.data.prompts import with_options
from var_jax.data.record import ImageSource

Line = Mapping[str, Any]  # Of a predictions file.
Thumbnail = dict[str, Any]  # The original's `width` and `height`, and a small copy as a `url`.
MAX_EXAMPLES = 600  # Of one row, over all its benchmarks.
MAX_BYTES = 12_000_000  # Of all examples in a report.
THUMBNAIL_SIDE, LOSSLESS_SIDE = 480, 128


class Scored(NamedTuple):
    """One row's predictions on one benchmark."""

    title: str
    counts: dict[str, int]
    examples: list[tuple[Line, Sequence[Thumbnail] | None]]  # None: it was evaluated with no thumbnails kept.

    @classmethod
    def of(cls, title: str, lines: Sequence[Line], benchmarks: int, images: Mapping[str, Any]) -> "Scored":
        marks = collections.Counter(line["correct"] for line in lines)
        backtracked = sum(bool(line.get("backtracked")) for line in lines)
        counts = {"all": len(lines), "right": marks[True], "wrong": marks[False], "backtracked": backtracked}
        return cls(
            title, counts, [(lines[at], images.get(str(at), {}).get("images")) for at in sample(lines, benchmarks)]
        )


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(source: ImageSource) -> Thumbnail:
    small = open_image(source)
    width, height = small.size
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    kind = "png" if max(width, height) <= LOSSLESS_SIDE else "jpeg"
    small.save(out := io.BytesIO(), kind, quality=60, exif=b"", icc_profile=None, comment=b"")
    return {"width": width, "height": height, "url": data_url(out.getvalue(), kind)}


def _in_turns(groups: Iterable[Sequence[Any]]) -> list[Any]:
    return [each for turn in itertools.zip_longest(*groups) for each in turn if each is not None]


def sample(lines: Sequence[Line], benchmarks: int) -> list[int]:
    """Right, wrong and backtracked items take turns, so that a rare kind shows. Rows favour the same items."""
    kinds = collections.defaultdict(list)
    for at in sorted(range(len(lines)), key=lambda at: zlib.crc32(str(at).encode())):
        kinds[not lines[at].get("backtracked"), not lines[at]["correct"]].append(at)
    return _in_turns(kinds[kind] for kind in sorted(kinds))[: max(MAX_EXAMPLES // benchmarks, 1)]


def shown(line: Line) -> dict[str, Any]:
    """As `page/example.js` takes it. An endpoint's reply has no tree, so it gets one of a single vertex."""
    root: dict[str, Any] = {
        "id": 0,
        "parent": None,
        "role": "root",
        "text": "",
        "boxes": [],
        "kept": True,
        "rejection": None,
    }
    whole = root | {"id": 1, "parent": 0, "role": "plain", "text": line.get("text", ""), "boxes": line.get("boxes", [])}
    facts = {"answer": line.get("answer"), "gold": line.get("gold")}
    facts |= {"IoU": None if line.get("iou") is None else f"{line['iou']:.2f}"}
    facts |= {name: line.get(name) for name in ("tokens", "stop", "failed")} | {"item": line.get("name")}
    return {
        "question": with_options(line["question"], line.get("options", ())),
        "correct": line.get("correct"),
        "backtracked": bool(line.get("backtracked")),
        "boxes": line.get("boxes", []),
        "gold_boxes": line.get("facts", {}).get("boxes") or [],
        "facts": {name: str(value) for name, value in facts.items() if value is not None},
        "tree": line.get("tree") or [root, whole],
    }


def _blank(item: Mapping[str, Any]) -> list[Thumbnail]:
    """Room for the boxes of an item whose image is not at hand."""
    boxes = [*item["gold_boxes"], *(box for vertex in item["tree"] for box in vertex["boxes"])]
    side = max((max(box[:4]) for box in boxes), default=0) * 1.05
    return [{"width": side, "height": side, "url": None}] if side > 0 else []


def within_budget(sets: Sequence[Scored]) -> tuple[list[dict[str, Any]], list[str]]:
    """The sets take turns until `MAX_BYTES` are spent. Each image is held once, and items give its number."""
    pages: list[dict[str, Any]] = [{"title": each.title, "counts": each.counts, "items": []} for each in sets]
    numbers, spent = dict[str, int](), 0
    for page, (line, images) in _in_turns(
        [[(page, each) for each in held.examples] for page, held in zip(pages, sets, strict=True)]
    ):
        if spent > MAX_BYTES and page["items"]:
            break
        item = shown(line)
        for url in (image["url"] for image in images or () if image["url"] not in numbers):
            numbers[url], spent = len(numbers), spent + len(url)
        item["images"] = (
            _blank(item) if images is None else [image | {"url": numbers[image["url"]]} for image in images]
        )
        page["items"].append(item)
        spent += len(json.dumps(item))
    return pages, list(numbers)
