"""Reads a source from end to end: every record is checked, and every bad one is named or counted."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from var_jax import storage
from var_jax.data.conventions import Convention
from var_jax.data.prompts import Ruler
from var_jax.data.readers import coco, files, formats, tables
from var_jax.data.readers.checks import Checked, Checker
from var_jax.data.readers.draft import Draft, Fault, because
from var_jax.data.record import Record
from var_jax.errors import UserError, located, require

SHOWN = 10  # Bad records named in a refusal.
MAX_THREADS = 8
_CAUSE_CHARACTERS = 600


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadSettings:
    source: str = ""  # A file, a folder, or a data set on the hub.
    images: str = ""  # The folder that images' paths start from. By default, the source's own.
    boxes: str = ""  # "xyxy" or "xywh", in place of what the format declares,
    box_units: str = ""  # and "pixels", "0-1", "0-1000" or "resized".
    skip_bad: bool = False

    def __post_init__(self) -> None:
        Convention(self.boxes, self.box_units)


class Dropped(NamedTuple):
    name: str
    reason: str
    cause: str


class Reader:
    def __init__(self, settings: ReadSettings, ruler: Ruler, vet: Callable[[Record], None] = lambda record: None):
        """`vet` may refuse a record's answer."""
        self._vet = vet
        self.settings, self.files = settings, files.find(settings.source, with_images=not settings.images)
        folder = storage.absolute(settings.images) if settings.images else self.files.folder
        require(folder.is_dir(), f"there is no folder of images at {folder}")
        self._check = Checker(ruler, folder, Convention(settings.boxes, settings.box_units), self.files.is_foreign)
        self.formats: collections.Counter[str] = collections.Counter()
        self.dropped: list[Dropped] = []

    def __iter__(self) -> Iterator[Checked]:
        """Good records, in order. Unless bad ones are skipped, it stops yielding at one, and refuses at the end."""
        for draft, outcome in _ahead(self._outcome, self._drafts()):
            if isinstance(outcome, Dropped):
                self.dropped.append(outcome)
            elif isinstance(draft, Draft):
                self.formats[draft.format] += 1
                if self.settings.skip_bad or not self.dropped:
                    yield outcome
        if self.dropped and not (self.settings.skip_bad and self.formats):
            raise UserError(self._refusal())
        require(self.formats, f"{self.settings.source} holds no records")

    def fingerprint(self) -> str:
        """Changes with the tables' bytes, and when an image comes, goes or changes its size. It opens no image."""
        digest = hashlib.sha256(b"".join(map(storage.file_digest, self.files.tables.values())))
        for draft in self._drafts():
            for image in draft.record.query.images if isinstance(draft, Draft) else ():
                with contextlib.suppress(Fault, OSError):
                    if not isinstance(found := self._check.locate(image), bytes):
                        digest.update(f"{image!s} {found.stat().length}".encode())
        return digest.hexdigest()

    def _drafts(self) -> Iterator[Draft | Dropped]:
        for name, file in self.files.tables.items():
            with located(name):
                if is_coco := coco.is_coco(file):
                    as_declared = self._check.convention.over(coco.XYWH) == coco.XYWH
                    require(as_declared, "COCO's boxes are xywh in pixels; leave out --boxes and --box_units")
                for place, row in coco.rows(file, name) if is_coco else tables.rows(file, formats.COLUMNS):
                    yield from _drafts_of(row, f"{name}, {place}")

    def _outcome(self, draft: Draft | Dropped) -> Checked | Dropped:
        if isinstance(draft, Dropped):
            return draft
        try:
            with because("no answer"):
                self._vet(draft.record)
            with because("unreadable"):
                return self._check(draft)
        except Fault as fault:
            return _dropped(draft.record.query.name, fault)

    def _refusal(self) -> str:
        reasons = collections.Counter(each.reason for each in self.dropped)
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        lines = [f"{each.name}: {each.cause}" for each in self.dropped[:SHOWN]]
        total = len(self.dropped) + self.formats.total()
        fix = "Mend them, or leave them out with `var-jax prepare --skip_bad`." if self.formats else ""
        if reasons["missing image"] > total / 2:
            fix = f"Images were sought in {self._check.folder}; give `var-jax prepare` their folder as --images."
        return "\n  ".join([f"{len(self.dropped):,} of {total:,} records are bad ({counts}). {fix}".strip(), *lines])


def _dropped(name: str, fault: Fault) -> Dropped:
    """The cause quotes the file, so it is cut short, and spelt out where a terminal would obey it."""
    cause = str(fault)[:_CAUSE_CHARACTERS]
    return Dropped(name, fault.reason, cause if cause.isprintable() else repr(cause)[1:-1])


def _drafts_of(row: Any, name: str) -> list[Draft] | list[Dropped]:
    try:
        if isinstance(row, Fault):
            raise row
        with because("unreadable"):
            return [row] if isinstance(row, Draft) else list(formats.drafts(row, name))
    except Fault as fault:
        return [_dropped(name, fault)]


def _ahead(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each item with its result, in order. Threads work only a few items ahead, which bounds the memory."""
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[tuple[Any, concurrent.futures.Future[Any]]] = collections.deque()
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > 4 * threads:
                item, future = pending.popleft()
                yield item, future.result()
        yield from ((item, future.result()) for item, future in pending)
