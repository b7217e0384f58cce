"""The phrases that the summaries of all flows share."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

Result = dict[str, Any]
"""What a flow returns, and `--json` prints."""


class Figure(NamedTuple):
    """A figure that judges scores: its key in metrics, its name, and the key of what guessing would get."""

    key: str
    name: str
    guess: str = ""

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]


#: The figures by which a status judges served scores. A lower loss is better.
LOSS, RANKING = Figure("log_loss", "log loss", "guess_log_loss"), Figure("auc", "AUC")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def shape(layers: list[int]) -> str:
    return "-".join(map(str, layers))


def measures(metrics: Mapping[str, Any]) -> dict[str, str]:
    """The figures that judge a model, ready to show."""
    formats = {"accuracy": ".2%", "log_loss": ".4f", "auc": ".4f"}
    names = {"accuracy": "accuracy", "log_loss": "log loss", "auc": "AUC"}
    shown = {names[k]: format(metrics[k], spec) for k, spec in formats.items() if metrics.get(k) is not None}
    if interval := metrics.get("log_loss_interval"):
        shown["log loss"] += f" (95% interval {interval[0]:.4f} to {interval[1]:.4f})"
    return shown


def listed(metrics: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in measures(metrics).items())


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
