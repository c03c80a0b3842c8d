"""A prepared data set: a folder that is whole or absent.

dataset_info.json, features.json, *.array_record-*   the TFDS data set
config.json          the format version, the summary, and each split's digest
contact_sheet.jpg    some of its records, with their boxes drawn
dropped.jsonl        each record that was left out, and why
"""

import collections
import contextlib
import json
import pathlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from var_jax import storage
from var_jax.data.images import Frame, to_model
from var_jax.data.readers.source import Dropped
from var_jax.data.record import Record
from var_jax.errors import UserError, require
from var_jax.reporting.contact_sheet import ContactSheet
from var_jax.rewards.answers import closed_form
from var_jax.storage import Path
from var_jax.workflows import workdir as files
from var_jax.workflows.lock import flocked

SUMMARY, SHEET, DROPPED = storage.LAST_FILE, "contact_sheet.jpg", "dropped.jsonl"
MIN_VISIBLE_PIXELS = 7  # Half a patch of the vision tower.
_OURS = ("dataset_info.json", "features.json", SUMMARY, SHEET, DROPPED)

Summary = dict[str, Any]
Placed = tuple[str, Record, Sequence[Frame]]  # A record, after its split and before its images' frames.


def is_prepared(folder: Path) -> bool:
    return (folder / SUMMARY).exists() and (folder / "features.json").exists()


def read_summary(folder: Path) -> Summary:
    return files.read_json(folder / SUMMARY)


def _counts(record: Record, frames: Sequence[Frame]) -> dict[str, int]:
    seen = [to_model(box, frames) for box in record.boxes or ()]
    return {
        "with_boxes": bool(record.boxes),
        "absent": record.boxes == (),
        "with_trace": bool(record.trace),
        "free_text": not closed_form(record.answer, record.query.options),
        "model_labelled": "model_labelled" in record.extras,
        "boxes": len(seen),
        "too_small": sum(min(x2 - x1, y2 - y1) < MIN_VISIBLE_PIXELS for x1, y1, x2, y2 in seen),
    }


def require_writable(out: Path, overwrite: bool) -> None:
    if not out.exists():
        return
    names = [file.name for file in out.iterdir()] if out.is_dir() else [out.name]
    ours = is_prepared(out) and all(name in _OURS or ".array_record-" in name for name in names)
    require(ours or not names, f"{out} holds files that are not a prepared data set; choose another --out")
    can_replace = not storage.is_remote(out)  # A bucket cannot swap two folders.
    fix = "choose another --out" + ", or replace it with --overwrite" * can_replace
    require(not names or (overwrite and can_replace), f"{out} already holds a data set; {fix}")


@contextlib.contextmanager
def _replacing(out: Path, overwrite: bool) -> Iterator[pathlib.Path]:
    """Where to write. A data set that is at `out` stays there until its successor is whole."""
    if storage.is_remote(out):
        require_writable(out, overwrite)
        with storage.atomically(out) as draft:
            yield draft
        return
    new, old, lock = (out.with_name(f".{out.name}.{state}") for state in ("new", "old", "lock"))
    with flocked(lock, f"another `prepare` is writing {out}"):
        try:
            if old.exists() and not out.exists():  # A kill fell between the two renames below.
                old.rename(out)
            require_writable(out, overwrite)
            shutil.rmtree(new, ignore_errors=True)
            with storage.atomically(new) as draft:
                yield draft
            require_writable(out, overwrite)
            shutil.rmtree(old, ignore_errors=True)
            if out.exists():
                out.rename(old)
            new.rename(out)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            lock.unlink()


def write(
    records: Iterable[Placed],
    out: Path,
    *,
    overwrite: bool = False,
    dropped: Sequence[Dropped] = (),
    facts: Callable[[], Summary] = dict,
) -> Summary:
    """`dropped` and `facts` are read once the records have run out."""
    from var_jax.data import dataset  # TFDS is slow to import.

    sheet, sizes, counts = ContactSheet(), collections.Counter[str](), collections.Counter[str]()

    def noted() -> Iterator[tuple[str, Record]]:
        for split, record, frames in records:
            sheet.consider(record)
            sizes[split] += 1
            counts.update(_counts(record, frames))
            yield split, record

    with _replacing(out, overwrite) as draft:
        draft.mkdir()
        try:
            digests = dataset.write_splits(noted(), draft)
        except RuntimeError as error:  # How ArrayRecord reports a full disk.
            raise UserError(f"cannot write {out}: {str(error).partition(';')[0]}") from error
        sheet.save(draft / SHEET)
        if dropped:
            with (draft / DROPPED).open("w") as lines:
                lines.writelines(json.dumps(each._asdict()) + "\n" for each in dropped)
        summary: Summary = {"splits": dict(sizes), "counts": {name: int(count) for name, count in counts.items()}}
        summary |= {"dropped": collections.Counter(each.reason for each in dropped), "digests": digests} | facts()
        files.write_json(draft / SUMMARY, summary)
    return summary
