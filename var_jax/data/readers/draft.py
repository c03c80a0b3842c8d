"""A record as its file gives it, and what can be wrong with one."""

import contextlib
import dataclasses
from collections.abc import Iterator

from var_jax.data.conventions import Convention
from var_jax.data.record import Record
from var_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Draft:
    """Unchecked. Its images are bytes or paths as written, and its boxes, in the traces too, follow `convention`."""

    format: str
    record: Record
    convention: Convention
    annotated_size: str | None = None  # "WIDTH x HEIGHT" of its image, if the file states that.


class Fault(UserError):
    """What is wrong with one record. Dropped records are counted by `reason`."""

    def __init__(self, reason: str, cause: str):
        super().__init__(cause)
        self.reason = reason


@contextlib.contextmanager
def because(reason: str) -> Iterator[None]:
    """Gives any refusal within it a reason, unless it has one."""
    try:
        yield
    except Fault:
        raise
    except UserError as error:
        raise Fault(reason, str(error)) from error
    except RecursionError as error:
        raise Fault(reason, "its values are nested too deeply") from error
