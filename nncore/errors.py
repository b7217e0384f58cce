"""The errors that users can mend, and the limits past which input is refused."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

MAX_CLASSES = 10_000
MAX_FEATURES = 20_000_000
MAX_PARAMETERS = 1_000_000_000
MAX_LINE_BYTES = 32 * 2**20
MAX_PIPELINE_BYTES = 256 * 2**10


class UserError(ValueError):
    """A mistake that a retry cannot mend. The message names the place, the cause and the remedy."""


def nearest(name: str, options: Iterable[str]) -> str:
    """A sentence that suggests the option nearest to a misspelt name, or else lists the options."""
    by_folded = {option.casefold(): option for option in options}
    if close := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {listing(by_folded.values())}."


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values as they read in a message: quoted, and cut short when there are many."""
    shown = [repr(value)[:60] for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def without_credentials(text: str) -> str:
    """Text in which no URL has a user, a password or a signed query."""
    text = re.sub(r"(?<=://)[^/\s\"]+@", "", text)
    return re.sub(r"(://[^\s\"'?]+)\?[^\s\"'=/]+=[^\s\"']*", r"\1", text)
