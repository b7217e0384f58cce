"""The phrases that the summaries of all flows share."""

from collections.abc import Mapping
from typing import Any

Result = dict[str, Any]
"""What a flow returns, and `--json` prints."""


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


def threshold(result: Result) -> list[str]:
    if "threshold" not in result:
        return []
    return [
        f"The positive class is {result['positive']!r}, predicted from a threshold of {result['threshold']:.3g}."
    ]
