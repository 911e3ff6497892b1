"""The error that the command line shows without a traceback."""

import contextlib
from collections.abc import Iterator


class UserError(ValueError):
    """A problem that the user can fix. The message names the place and the cause."""


@contextlib.contextmanager
def at(place: object) -> Iterator[None]:
    """Puts a place, such as a file or a line, before the message of any UserError."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
