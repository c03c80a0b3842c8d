"""A user's own function, named in a config as `path/to/file.py:name` or `package.module:name`."""

import ast
import functools
import hashlib
import importlib
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from var_jax.errors import UserError, require
from var_jax.storage import Path, absolute


def is_reference(text: str) -> bool:
    return ":" in text


def require_known(text: str, built_in: Iterable[str], what: str) -> None:
    known = list(built_in)
    require(text in known or is_reference(text), f"{what} must be of {known}, or FILE.py:FUNCTION; not '{text}'")


def name_of(reference: str) -> str:
    return reference.rpartition(":")[2]


def load(reference: str) -> Callable[..., Any]:
    function: Any = getattr(_module_of(reference), name_of(reference), None)
    require(callable(function), f"{reference}: there is no function '{name_of(reference)}' in it")
    return function


def source(reference: str) -> bytes:
    """The whole file that defines the function."""
    return Path(_module_of(reference).__file__ or "").read_bytes()


def sources(reference: str) -> list[bytes]:
    """That file, and those beside it that it imports, however indirectly."""
    found = [Path(_module_of(reference).__file__ or "")]
    for file in found:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                names = [*(f"{modules[0]}.{name}" for name in modules[1:]), *modules, modules[0].rpartition(".")[2]]
                beside = (
                    folder.joinpath(*name.split("."))
                    for folder in (found[0].parent, file.parent)
                    for name in names
                    if name
                )
                files = (each for path in beside for each in (Path(f"{path}.py"), path / "__init__.py"))
                found += [each for each in dict.fromkeys(files) if each not in found and each.exists()]
    return [file.read_bytes() for file in found]


def _module_of(reference: str) -> ModuleType:
    place = reference.rpartition(":")[0]
    try:
        return _run(absolute(place)) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:  # It is the user's own code, and can raise anything.
        raise UserError(f"cannot load {reference}: {type(error).__name__}: {error}") from error


@functools.cache
def _run(file: Path) -> ModuleType:
    sys.path.append(str(file.parent))  # It may import its neighbours, as a script may.
    # Under a name of its own, so that a file called `json.py` hides nothing.
    name = f"var_jax_user_{hashlib.sha256(str(file).encode()).hexdigest()[:12]}"
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    return module
