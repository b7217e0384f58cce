"""The report's plots, as PNG. They use no pyplot, so they need no screen and share no state."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

#: With more classes than these, the names on the axes and the counts in the cells would overlap.
MAX_NAMED_CLASSES, MAX_COUNTED_CLASSES = 30, 12


def curves(
    x_name: str, y_name: str, xs: Sequence[float], lines: Mapping[str, Sequence[float | None]]
) -> bytes:
    figure = Figure((6.4, 2.8), layout="constrained")
    axes = figure.add_subplot(xlabel=x_name, ylabel=y_name)
    for name, ys in lines.items():
        if points := [(x, y) for x, y in zip(xs, ys, strict=True) if y is not None]:
            axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 40 else "")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="best" if len(xs) < 1000 else "upper right")
    return png(figure)


def confusion(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> bytes:
    """Each row is shaded by its own shares, so that a rare class shows as plainly as a common one."""
    matrix, k = np.array(counts), len(classes)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    labels = (
        [_label(number, name) for number, name in enumerate(classes, 1)] if k <= MAX_NAMED_CLASSES else []
    )
    longest = max(map(len, labels), default=4)
    side, margin = min(1.6 + 0.22 * k, 6), 0.5 + 0.08 * longest
    size = side + margin + 0.1
    figure = Figure((size, size))
    box = (margin / size, margin / size, side / size, side / size)
    axes = figure.add_axes(box, xlabel="predicted", ylabel="true")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=(0.5, k + 0.5, k + 0.5, 0.5))
    if labels:
        axes.set_xticks(range(1, k + 1), labels, parse_math=False, rotation=90 if longest > 3 else 0)
        axes.set_yticks(range(1, k + 1), labels, parse_math=False)
    if k <= MAX_COUNTED_CLASSES:
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 0.5 else "black"
            text = str(matrix[row, column])
            points = min(9, 105 * side / k / len(text))
            axes.text(column + 1, row + 1, text, ha="center", va="center", color=colour, size=points)
    return png(figure)


def _label(number: int, name: str) -> str:
    """The name; or its number in the table of classes, where the font has no letters for it."""
    if not name.isprintable() or max(name, default="") > "\u04ff":
        return f"#{number}"
    return name if len(name) <= 16 else name[:15] + "…"


def png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=100, metadata={"Software": None})
    return file.getvalue()
