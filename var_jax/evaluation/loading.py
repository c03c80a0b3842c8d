"""A benchmark's items, from its files."""

import collections
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator

import huggingface_hub

from var_jax import storage
from var_jax.data.readers import files
from var_jax.errors import UserError, located, require
from var_jax.evaluation.benchmark import Benchmark, Item
from var_jax.evaluation.rows import Row, Shared, read_rows
from var_jax.journal import key_of
from var_jax.storage import Path

REPEAT = "~"  # Before the count, in the name of an item whose id was used already.


def _unpacked(source: str) -> str:
    """SafeBench is published as the pieces of one archive. They are unpacked once, into the hub's cache."""
    folder = files.folder_of(source, ["part_a?", "category.csv"])
    if not (parts := sorted(folder.glob("part_a?"))):
        return source
    digest = key_of([(str(part.resolve()), part.stat().st_size) for part in parts])
    if not (out := huggingface_hub.cached_assets_path("var-jax", "unpacked") / digest).exists():
        with storage.atomically(Path(out)) as draft, tempfile.TemporaryFile(dir=out.parent) as whole:
            for part in parts:
                with part.open("rb") as piece:
                    shutil.copyfileobj(piece, whole)
            whole.seek(0)
            try:
                with tarfile.open(fileobj=whole) as archive:
                    archive.extractall(draft, filter="data")
            except (tarfile.TarError, EOFError) as error:
                raise UserError(f"the parts of {source} do not make a whole archive: {error}") from error
            for listing in folder.glob("category.csv"):
                shutil.copyfile(listing, draft / listing.name)
    return str(out)


def find(benchmark: Benchmark, source: str, *, with_images: bool = True) -> files.Files:
    return files.find(
        _unpacked(source) if benchmark.is_in_parts else source, with_images=with_images, patterns=benchmark.files
    )


def numbered(names: Iterable[str]) -> Iterator[str]:
    """A few of SEED-Bench's ids are used twice."""
    seen = collections.Counter[str]()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}{REPEAT}{seen[name]}"


def items_in(benchmark: Benchmark, rows: Iterable[Row]) -> tuple[list[Item], list[Row]]:
    """The items, and the row of each. Images inside a table wait in temporary files."""
    items, origins, seen = list[Item](), list[Row](), set[str]()
    for row in rows:
        with located(row.place):
            own = list(benchmark.items(row, benchmark.name_of(row)))
            for item in own:
                require((key := key_of(*item[:4])) not in seen, f"item {item.name} appears twice")
                seen.add(key)
        items += [item._replace(images=tuple(map(storage.spooled, item.images))) for item in own]
        origins += [row.without_images()] * len(own)
    require(items, f"the files hold no item of {benchmark.title}")
    withheld = [row.place for item, row in zip(items, origins, strict=True) if benchmark.is_withheld(item)]
    require(
        len(withheld) in (0, len(items)),
        f"{''.join(withheld[:1])}: `{benchmark.gold_column}` is empty, unlike other rows'",
    )

    images = {row.text("index"): item.images for item, row in zip(items, origins, strict=True)}

    def own_images(item: Item, row: Row) -> tuple[Path, ...]:
        shared = next((image for image in item.images if isinstance(image, Shared)), None)
        found = images.get(shared.row, (shared,)) if shared else item.images
        require(
            not any(isinstance(image, Shared) for image in found), f"{row.place}: its image is in no row of the file"
        )
        return found

    names = numbered(item.name for item in items)
    return [
        i._replace(name=n, images=own_images(i, row)) for i, row, n in zip(items, origins, names, strict=True)
    ], origins


def load(benchmark: Benchmark, source: str, images: str = "", *, to_ask: bool = True) -> tuple[list[Item], list[Row]]:
    found = find(benchmark, source, with_images=to_ask and not images)
    folder = storage.absolute(images) if images else None
    return items_in(benchmark, read_rows(found, to_ask=to_ask, images=folder, header=benchmark.header))
