"""Libraries that are installed as extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from nncore.errors import UserError


@contextmanager
def needing(extra: str, what: str, refusal: type[Exception] = UserError) -> Iterator[None]:
    """Around the import of an extra's library."""
    try:
        yield
    except ImportError as error:
        raise refusal(
            f"{what} needs {error.name}. Install it with: pip install 'thetapipe[{extra}]'"
        ) from None
