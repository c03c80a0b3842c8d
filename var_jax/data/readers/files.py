"""Finds the files of a source: a file, a folder, or a data set on the Hugging Face hub."""

import pathlib
import re
from typing import NamedTuple

import huggingface_hub

from var_jax import storage
from var_jax.errors import UserError, require
from var_jax.storage import Path

HUB = "hf://datasets/"
SUFFIXES = ((".parquet",), (".jsonl",), (".json",), (".csv", ".tsv"))  # Of a folder's files, only the first kind found.
_IMAGES = ("*.[jJ][pP][gG]", "*.[jJ][pP][eE][gG]", "*.[pP][nN][gG]", "*.webp", "*.gif", "*.bmp", "*.tif", "*.tiff")
_HELD_OUT = re.compile(r"(?<![a-z])(test(mini)?|val|valid|validation|dev|eval)(?![a-z])")


class Files(NamedTuple):
    tables: dict[str, Path]  # By their names in messages.
    folder: Path  # What images' paths are relative to, unless the user says otherwise.
    is_foreign: bool = False  # Then its paths must not lead out of that folder.
    left_out: tuple[str, ...] = ()


def _is_hub_id(source: str) -> bool:
    """OWNER/NAME, unless it looks like a mistyped path."""
    path = pathlib.Path(source)
    is_local = path.parent.exists() or any(path.suffix.lower() in kind for kind in SUFFIXES)
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not is_local


def find(source: str, *, with_images: bool = True) -> Files:
    if source.startswith(HUB) or _is_hub_id(source):
        return _on_hub(source.removeprefix(HUB), with_images)
    place = storage.absolute(source)
    if place.is_file():
        file = Path(source).expanduser()  # As typed: a link's target may have no suffix, and other neighbours.
        return Files({str(file): file}, storage.absolute(file.parent))
    require(place.is_dir(), f"cannot read {source}: there is no such file or folder")
    require(not storage.is_remote(place), f"{source} is a folder in a bucket; name one file")
    return _in_folder(pathlib.Path(place), source, "")


def _on_hub(name: str, with_images: bool) -> Files:
    """`name` is OWNER/NAME, or that and a file or folder in it. What is downloaded stays in the hub's cache."""
    owner, repository, part = (*name.strip("/").split("/", 2), "", "")[:3]
    tables = [f"{part}{'/' * bool(part)}*{suffix}" for kind in SUFFIXES for suffix in kind]
    patterns = [*filter(None, [part]), *tables, *_IMAGES * with_images]
    try:
        root = huggingface_hub.snapshot_download(f"{owner}/{repository}", repo_type="dataset", allow_patterns=patterns)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name} is not a local file, and the hub did not serve it: {cause}") from error
    return _in_folder(pathlib.Path(str(root)), f"{owner}/{repository}", part)._replace(is_foreign=True)


def _in_folder(root: pathlib.Path, name: str, part: str) -> Files:
    """Test and validation files are left out when there are others, or they would be trained on."""
    top = root / part
    inner = [top] if top.is_file() else sorted(top.rglob("*"))
    names = [file.relative_to(root).as_posix() for file in inner]
    names = [each for each in names if not re.search(r"(^|/)(\.|dataset_infos?\.json)", each)]
    kinds = ([each for each in names if each.lower().endswith(kind)] for kind in SUFFIXES)
    found = next(filter(None, kinds), [])
    require(found, f"{name}/{part} holds no parquet, JSON or CSV file")
    chosen = [each for each in found if not _HELD_OUT.search(each.lower().removeprefix(part.lower()))] or found
    others = [each for each in names if each.lower().endswith(sum(SUFFIXES, ())) and each not in chosen]
    return Files({f"{name.rstrip('/')}/{each}": Path(root, each) for each in chosen}, Path(root), False, tuple(others))
