"""The plots of the status page, as PNG."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from matplotlib import dates
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from thetapipe.reports.figures import AUC, Figure, task_of
from thetapipe.reports.phrases import Result
from thetapipe.reports.plots import png

#: With more versions than there are colours, the served figures are drawn as one line.
MAX_COLOURED_VERSIONS = 20
_MARKS: dict[str, dict[str, Any]] = {
    "champion": {"marker": "*", "s": 160, "color": "tab:green", "zorder": 3},
    "former champion": {"marker": "o", "s": 22, "color": "tab:blue"},
    "rolled back": {"marker": "v", "s": 40, "color": "tab:red"},
    "not promoted": {"marker": "s", "s": 22, "color": "tab:orange"},
    "rejected": {"marker": "x", "s": 26, "color": "tab:grey"},
}


def served(periods: Sequence[Result], shown: Figure) -> bytes:
    """One figure by period, with a colour for each version that served, beside that of guessing."""
    key, name, guess = shown.key, shown.name, shown.guess
    figure, axes = _axes("period", name)
    versions = sorted({each["version"] for each in periods})
    if len(versions) <= MAX_COLOURED_VERSIONS:
        axes.plot(*_line(periods, key), color="0.8", linewidth=1)
        for number, version in enumerate(versions):
            own = [each for each in periods if each["version"] == version]
            axes.plot(*_line(own, key), marker="os"[number // 10], markersize=4, label=f"version {version}")
    else:
        axes.plot(*_line(periods, key), marker=".", label="as served")
    if shown is task_of(*periods).loss:
        axes.plot(
            *_line(periods, guess), color="0.3", linestyle="--", linewidth=1, marker="_", label="guessing"
        )
    else:  # An axis that fits the points would make noise look like a trend.
        axes.set_ylim(min(0.5 if shown is AUC else 0, axes.get_ylim()[0]), 1.02)
    locator = dates.AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return _finished(figure, axes)


def by_version(versions: Sequence[Result], judged: Sequence[Result], loss: Figure) -> bytes:
    """What each training reported, marked by what became of its version; and what its served scores reached."""
    figure, axes = _axes("version", loss.name)
    for standing, mark in _MARKS.items():
        if own := [each for each in versions if each["standing"] == standing]:
            axes.scatter(
                [each["version"] for each in own],
                [each[loss.key] for each in own],
                label=f"reported, {standing}",
                **mark,
            )
    if judged:
        points = [each["version"] for each in judged], [each[loss.key] for each in judged]
        axes.scatter(*points, label="as served", marker="D", s=30, facecolor="none", edgecolor="black")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.margins(0.05, 0.15)
    return _finished(figure, axes)


def _line(periods: Sequence[Result], key: str) -> tuple[list[datetime], list[float]]:
    """A point for each period, over all its versions."""
    parts: dict[str, list[Result]] = {}
    for each in periods:
        if each.get(key) is not None and each["rows"]:
            parts.setdefault(each["period"], []).append(each)
    return [*map(datetime.fromisoformat, parts)], [task_of(*own).pooled(own, key) for own in parts.values()]


def _axes(x_name: str, y_name: str) -> tuple[Canvas, Any]:
    figure = Canvas((9, 2.8), layout="constrained")
    axes = figure.add_subplot(xlabel=x_name, ylabel=y_name)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _finished(figure: Canvas, axes: Any) -> bytes:
    columns = 1 + len(axes.get_legend_handles_labels()[1]) // 14
    figure.legend(frameon=False, loc="outside right upper", fontsize=8, ncols=columns)
    return png(figure)
