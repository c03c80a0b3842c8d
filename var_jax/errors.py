"""What ends a command with one message: a user's mistake, or being told to stop."""

import contextlib
import difflib
from collections.abc import Iterator, Sequence


class UserError(ValueError):
    """Names a cause and its fix. Commands print it without a traceback."""


class Stopped(Exception):
    """A run answered SIGTERM. The message says where it stopped."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_key(key: str, known: Sequence[str], group: str) -> None:
    guess = difflib.get_close_matches(key, known, n=1)
    hint = f"did you mean '{guess[0]}'?" if guess else f"the keys are {', '.join(known)}"
    require(key in known, f"{group}.{key} is not a setting; {hint}")


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Prefixes any `UserError` with the file or record that it is about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from error
