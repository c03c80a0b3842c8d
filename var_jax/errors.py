"""The error for a user's mistake."""

import contextlib
from collections.abc import Iterator


class UserError(ValueError):
    """Names a cause and its fix. Commands print it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Prefixes any `UserError` with the file or record that it is about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from error
