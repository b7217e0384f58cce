"""The effect of each of the most important columns, as one PNG of small plots on one scale."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from thetapipe.reports.plots import png

Point = Mapping[str, Any]
#: In inches: the size of one plot, and the margins to its left, below it and above it.
WIDTH, HEIGHT, LEFT, BELOW, ABOVE = 2.55, 1.55, 0.85, 0.9, 0.3
#: Prefect's UI would shrink a wider figure until its ticks could not be read.
ACROSS = 2
#: Values are spaced evenly, and not to scale, if one gap between them is over this share of their range.
WIDEST_GAP = 0.4
HOUR = 3600e6
_NAMES = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "day of the month": [str(day) for day in range(1, 32)],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [str(hour) for hour in range(24)],
}


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def effects(columns: Sequence[Mapping[str, Any]], classes: Mapping[int, str], unit: str) -> bytes:
    """`classes` names the lines by their numbers in the table of classes, if there are several."""
    shown = [(rank, each) for rank, each in enumerate(columns, 1) if "curve" in each]
    across = min(len(shown), ACROSS)
    down, step = -(-len(shown) // across), ABOVE + HEIGHT + BELOW
    size = max(LEFT + across * (WIDTH + 0.25), 6.4 * bool(classes)), down * step + 0.3 * bool(classes)
    figure, first = Figure(size), None
    for k, (rank, each) in enumerate(shown):
        left, bottom = LEFT + k % across * (WIDTH + 0.25), (down - 1 - k // across) * step + BELOW
        box = left / size[0], bottom / size[1], WIDTH / size[0], HEIGHT / size[1]
        axes = figure.add_axes(box, sharey=first)
        first = first or axes
        axes.set_title(_text(each["column"], f"#{rank}", 30), size=10, parse_math=False)
        axes.tick_params(labelsize=8, labelleft=not k % across)
        axes.set_ylabel("" if k % across else unit, size=9)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _short(value)))
        axes.spines[["top", "right"]].set_visible(False)
        axes.axhline(0, color="0.75", linewidth=0.8)
        _draw(axes, each["curve"])
    if classes:
        lines = [Line2D([], [], color=f"C{k}", marker=".") for k in range(len(classes))]
        names = [_text(name, f"#{place}", 16) for place, name in classes.items()]
        legend = figure.legend(lines, names, loc="upper center", ncols=len(names), frameon=False, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return png(figure)


def _draw(axes: Axes, curve: Mapping[str, Any]) -> None:
    """The values lie from 0 to 1 on the axis. Missing and other values stand apart, to the right of them."""
    by, points, apart = curve["by"], curve["points"], curve["apart"]
    if by == "category":
        order = sorted(range(len(points)), key=lambda k: -points[k]["mean"][0])
        places, note, gap = np.linspace(0, 1, len(points)), "", 1 / max(len(points) - 1, 1)
        ticks = {
            x: _text(points[k]["value"], f"#{k + 1}", 18) for x, k in zip(places.tolist(), order, strict=True)
        }
        points = [points[k] for k in order]
    else:
        (places, ticks, note), gap = _axis(by, np.array([point["value"] for point in points])), 0.25
    beside = places.max(initial=0) + gap * np.arange(1, len(apart) + 1)
    ticks |= {x: f"({point['value']})" for x, point in zip(beside, apart, strict=True)}
    _marks(axes, places, points, joined=by != "category", gap=gap)
    _marks(axes, beside, apart, joined=False, gap=gap)
    crowded = len(ticks) * max(map(len, ticks.values())) > 34
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(list(ticks), list(ticks.values()), parse_math=False, **slant)
    axes.set_xlabel(note, size=8, color="0.35")
    margin = gap / 2 if by == "category" else 0.08
    axes.set_xlim(min([*places, *beside]) - margin, max([*places, *beside]) + margin)


def _marks(axes: Axes, places: Any, points: Sequence[Point], *, joined: bool, gap: float) -> None:
    if not points:
        return
    means, low, high = (np.array([point[key] for point in points]).T for key in ("mean", "low", "high"))
    for k, line in enumerate(means):
        shift = 0 if joined else (k - (len(means) - 1) / 2) * gap / 8
        axes.plot(places + shift, line, ".-" if joined else "o", color=f"C{k}", markersize=5 - (not joined))
    if len(means) == 1 and joined and len(points) > 1:
        axes.fill_between(places, low[0], high[0], color="C0", alpha=0.2, linewidth=0)
    elif len(means) == 1:
        axes.vlines(places, low[0], high[0], color="C0", alpha=0.2, linewidth=8)


def _axis(by: str, values: Any) -> tuple[Any, dict[float, str], str]:
    """Where each value lies on the axis, the ticks, and a note on the axis."""
    if not len(values):
        return values, {}, ""
    span = np.ptp(values) or 1
    places = (values - values[0]) / span
    if by in _NAMES:
        step = -(-len(values) // 7)
        return places, {x: _NAMES[by][k] for x, k in zip(places[::step], values[::step], strict=True)}, by
    note, even = "", np.linspace(0, 1, len(values))
    if len(values) <= 4 or np.diff(places).max() > WIDEST_GAP:
        places, note = even, "" if np.allclose(places, even) else "not to scale"
        chosen = np.unique(np.linspace(0, len(values) - 1, 6).round().astype(int))
        at, ticks = places[chosen], values[chosen]
    else:
        if by == "date":
            ticks = np.linspace(values[0], values[-1], 4)
        else:
            ticks = np.asarray(
                MaxNLocator(5, integer=not (values % 1).any()).tick_values(values[0], values[-1])
            )
            ticks = ticks[(ticks >= values[0] - span / 20) & (ticks <= values[-1] + span / 20)]
        at = (ticks - values[0]) / span
    return places, dict(zip(at, _dates(ticks) if by == "date" else _numbers(ticks), strict=True)), note


def _dates(microseconds: Any) -> list[str]:
    hours = np.ptp(microseconds) / HOUR
    unit = "M" if hours > 24 * 365 else "m" if 0 < hours < 72 and (microseconds % (24 * HOUR)).any() else "D"
    texts = [str(np.datetime64(int(value), "us").astype(f"datetime64[{unit}]")) for value in microseconds]
    return [text[5:].replace("T", " ") if unit == "m" else text for text in texts]


def _numbers(values: Any) -> list[str]:
    """With as few digits as tell them apart."""
    for digits in range(3, 18):
        texts = [
            f"{value:.0f}" if 1000 <= value < 10_000 and digits < 5 else _short(value, digits)
            for value in values
        ]
        if len(set(texts)) == len(texts):
            break
    return texts


def _short(value: float, digits: int = 3) -> str:
    for size, letter in ((1e9, "bn"), (1e6, "M"), (1e3, "k")):
        if max(size, 10_000) <= abs(value) < 1000 * size and digits < 5:
            return f"{value / size:.{digits}g}{letter}"
    return number(value, digits) if digits < 5 else f"{value:,.{digits}g}"


def is_drawable(text: str) -> bool:
    """Whether the font has letters for it."""
    return text.isprintable() and max(text, default="") <= "\u04ff"


def _text(text: str, otherwise: str, most: int) -> str:
    """A user's text, cut short in the middle, as names often differ only at their ends."""
    if not is_drawable(text):
        return otherwise
    return text if len(text) <= most else f"{text[: most - 6]}…{text[-5:]}"
