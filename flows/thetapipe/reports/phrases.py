"""The phrases that the summaries of all flows share."""

from datetime import UTC, datetime
from typing import Any

Result = dict[str, Any]
"""What a flow returns, and `--json` prints."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def shape(layers: list[int]) -> str:
    return "-".join(map(str, layers))


def left_out(result: Result) -> list[str]:
    """What `where` and `window` left out. Files of text that their folders rule out are not opened to count them."""
    counts = result.get("left_out") or {}
    lines = [
        f"`{key}` left out {count(counts[key], 'row')}." for key in ("where", "window") if counts.get(key)
    ]
    return lines + [
        f"Left out by their folders' names: {count(n, 'file')}." for n in [counts.get("files")] if n
    ]


def threshold(result: Result) -> list[str]:
    if "threshold" not in result:
        return []
    return [
        f"The positive class is {result['positive']!r}, predicted from a threshold of {result['threshold']:.3g}."
    ]


def moment(stamp: str) -> datetime:
    """A stored time or date. One without a zone is in UTC."""
    found = datetime.fromisoformat(stamp)
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def span(seconds: float) -> str:
    for unit, size, least in (("day", 86_400, 2), ("hour", 3600, 2), ("minute", 60, 1)):
        if (number := int(seconds // size)) >= least:
            return f"{number:,} {unit}" + "s" * (number > 1)
    return "under a minute"


def when(stamp: str, now: datetime) -> str:
    """A past time, as in 2027-01-04 02:00 UTC (7 hours ago)."""
    then = moment(stamp).astimezone(UTC)
    return f"{then:%F %H:%M} UTC ({span((now - then).total_seconds())} ago)"
