"""Finds the files of a source: a file, a folder, or a data set on the Hugging Face hub."""

import fnmatch
import pathlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import huggingface_hub

from var_jax import storage
from var_jax.errors import UserError, require
from var_jax.storage import Path

HUB = "hf://datasets/"
SUFFIXES = ((".parquet",), (".jsonl",), (".json",), (".csv", ".tsv"))  # Of a folder's files, only the first kind found.
_ANY_SUFFIX = tuple(suffix for kind in SUFFIXES for suffix in kind)
_HIDDEN = re.compile(r"(^|/)(\.|dataset_infos?\.json)")
_IMAGES = ("*.[jJ][pP][gG]", "*.[jJ][pP][eE][gG]", "*.[pP][nN][gG]", "*.webp", "*.gif", "*.bmp", "*.tif", "*.tiff")
_HELD_OUT = re.compile(r"(?<![a-z])(test(mini)?|val|valid|validation|dev|eval)(?![a-z])")


class Files(NamedTuple):
    tables: dict[str, Path]  # By their names in messages.
    folder: Path  # What images' paths are relative to, unless the user says otherwise.
    is_foreign: bool = False  # Then its paths must not lead out of that folder.
    left_out: tuple[str, ...] = ()


def _is_on_hub(source: str) -> bool:
    """OWNER/NAME, unless it looks like a mistyped path."""
    path = pathlib.Path(source)
    is_local = path.parent.exists() or path.suffix.lower() in (*_ANY_SUFFIX, ".gz", ".xlsx")
    return source.startswith(HUB) or (bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not is_local)


def _downloaded(source: str, patterns: Sequence[str]) -> tuple[pathlib.Path, str, str]:
    """The folder in the hub's cache, the data set's id, and the file or folder in it that `source` names."""
    owner, repository, part = (*source.removeprefix(HUB).strip("/").split("/", 2), "", "")[:3]
    name = f"{owner}/{repository}"
    try:
        root = huggingface_hub.snapshot_download(
            name, repo_type="dataset", allow_patterns=[*filter(None, [part]), *patterns]
        )
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{name} is not a local file, and the hub did not serve it: {cause}") from error
    return pathlib.Path(str(root)), name, part


def folder_of(source: str, patterns: Sequence[str]) -> pathlib.Path:
    """The source itself or, if it is on the hub, a folder with those of its files that match."""
    return _downloaded(source, patterns)[0] if _is_on_hub(source) else pathlib.Path(source).expanduser()


def find(source: str, *, with_images: bool = True, patterns: Sequence[str] = ()) -> Files:
    """Of a folder, the files that match the first of `patterns` to match any, where `|` joins alternatives.

    With no patterns, it is all the files of one kind.
    """
    if _is_on_hub(source):
        part = "".join(source.removeprefix(HUB).strip("/").split("/", 2)[2:])
        under = f"{part}/" * bool(part)
        wanted = "|".join(patterns).split("|") if patterns and not part else [f"{under}*{s}" for s in _ANY_SUFFIX]
        found = _downloaded(source, [*wanted, *_IMAGES * with_images])
        return _in_folder(*found, patterns)._replace(is_foreign=True)
    place = storage.absolute(source)
    if place.is_file():
        file = Path(source).expanduser()  # As typed: a link's target may have no suffix, and other neighbours.
        return Files({str(file): file}, storage.absolute(file.parent))
    require(place.is_dir(), f"cannot read {source}: there is no such file or folder")
    require(not storage.is_remote(place), f"{source} is a folder in a bucket; name one file")
    return _in_folder(pathlib.Path(place), source, "", patterns)


def _in_folder(root: pathlib.Path, name: str, part: str, patterns: Sequence[str]) -> Files:
    top, place = root / part, f"{name.rstrip('/')}/{part}"
    names = [file.relative_to(root).as_posix() for file in ([top] if top.is_file() else sorted(top.rglob("*")))]
    names = [each for each in names if each.lower().endswith(_ANY_SUFFIX) and not _HIDDEN.search(each)]
    require(names, f"{place} holds no parquet, JSON or CSV file")
    if patterns:
        matching = ([n for n in names if any(fnmatch.fnmatchcase(n, p) for p in each.split("|"))] for each in patterns)
        chosen = next(filter(None, matching), names if len(names) == 1 else [])
        require(chosen, f"{place} holds no file like {' or '.join(patterns)}; name the file itself")
    else:  # Test and validation files are left out when there are others, or they would be trained on.
        found = next(filter(None, ([each for each in names if each.lower().endswith(kind)] for kind in SUFFIXES)))
        chosen = [each for each in found if not _HELD_OUT.search(each.lower().removeprefix(part.lower()))] or found
    others = tuple(sorted(set(names) - set(chosen)))
    return Files({f"{name.rstrip('/')}/{each}": Path(root, each) for each in chosen}, Path(root), False, others)
