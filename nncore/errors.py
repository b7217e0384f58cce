"""The errors that users can mend, and the limits past which input is refused."""

import json
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

MAX_CLASSES = 10_000
MAX_FEATURES = 20_000_000
MAX_PARAMETERS = 1_000_000_000
MAX_LINE_BYTES = 32 * 2**20
MAX_SHEET_CELLS = 40_000_000
MAX_PIPELINE_BYTES = 256 * 2**10

#: In these URLs, what stands before the @ is a container or a bucket, not a user.
_CONTAINER_SCHEMES = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://", "oci://")
#: Network clients whose errors are no OSError. They are named, because most are optional.
_CLIENTS = {
    "aiobotocore",
    "aiohttp",
    "azure",
    "botocore",
    "distributed",
    "ftplib",
    "gcsfs",
    "httpx",
    "paramiko",
}
#: A shorter secret is not looked for in text, where it would also match ordinary words and paths.
_MIN_SECRET_CHARACTERS = 8
#: The secrets that this process has read from its environment, and what is shown for each.
_secrets: dict[str, str] = {}


class UserError(ValueError):
    """A mistake that a retry cannot mend. The message names the place, the cause and the remedy."""


class Unfinished(UserError):
    """A run that failed in part. `result` says what it did all the same."""

    def __init__(self, message: str, result: dict[str, Any]) -> None:
        super().__init__(message, result)
        self.message, self.result = message, result

    def __str__(self) -> str:
        return self.message


def may_pass(error: BaseException) -> bool:
    """Whether a fault lies with a network, a disk or a worker, so that another attempt may succeed."""
    if isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError | IsADirectoryError):
        return False
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _CLIENTS


def printable(text: str) -> str:
    """Text that can be written as UTF-8. The bytes of a file name in another encoding become \\xe9."""
    return re.sub("[\udc80-\udcff]", lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text)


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


def amount(value: float) -> str:
    """Four significant digits, or all those before the point."""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value:#.4g}"


def keep_secret(value: str, shown: str) -> None:
    """From now on, `without_credentials` replaces this value by `shown`."""
    if len(value) >= _MIN_SECRET_CHARACTERS:
        _secrets[value] = _secrets[json.dumps(value)[1:-1]] = shown


def without_credentials(text: str) -> str:
    """Text that holds no known secret, and in which no URL has a user, a password or a signed query."""
    for value, shown in _secrets.items():
        text = text.replace(value, shown)

    def container(found: re.Match[str]) -> str:
        return found[0] if ":" not in found[0] and text.endswith(_CONTAINER_SCHEMES, 0, found.start()) else ""

    text = re.sub(r"(?<=://)[^/\s\"]+@", container, text)
    return re.sub(r"(://[^\s\"'?]+)\?[^\s\"'=/]+=[^\s\"']*", r"\1", text)
