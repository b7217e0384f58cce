"""The plots of how good some scores are, as PNG."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from thetapipe.reports.phrases import Result
from thetapipe.reports.plots import png

_REFERENCE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 1}


def ranking(metrics: Result) -> bytes:
    """Precision against recall, lift and calibration, side by side."""
    curve, groups = metrics["curve"], metrics["calibration"]
    figure = Figure((9, 3), layout="constrained")
    precision, lift, calibration = figure.subplots(1, 3)
    base = curve["precision"][-1]

    precision.plot(curve["recall"], curve["precision"], ".-", markersize=3)
    precision.axhline(base, label="guessing", **_REFERENCE)
    precision.set(xlabel="recall", ylabel="precision", xlim=(0, 1.03), ylim=(0, 1.03))
    lift.plot(curve["flagged"], np.divide(curve["precision"], base), ".-", markersize=3)
    lift.axhline(1, label="guessing", **_REFERENCE)
    lift.set(xlabel="share flagged, highest scores first", ylabel="lift", xlim=(0, 1.03))
    lift.set_ylim(0, 1.1 * lift.get_ylim()[1])
    if (flagged := metrics.get("flagged")) and (hits := metrics["true_positive_share"]):
        mark: dict[str, Any] = {"color": "tab:orange", "label": "as flagged"}
        precision.plot(hits / metrics["positive_share"], hits / flagged, "o", **mark)
        lift.plot(flagged, hits / flagged / base, "o", **mark)

    top = min(1.03, 1.1 * max(*groups["predicted"], *groups["actual"]))
    calibration.plot([0, top], [0, top], label="calibrated", **_REFERENCE)
    calibration.plot(groups["predicted"], groups["actual"], "o-", markersize=4)
    calibration.set(xlabel="predicted probability", ylabel="actual share", xlim=(0, top), ylim=(0, top))

    for axis in (precision.xaxis, precision.yaxis, lift.xaxis, calibration.xaxis, calibration.yaxis):
        axis.set(major_locator=MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set(major_formatter=FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    return png(figure)


def predicted(sample: Result) -> bytes:
    """A long tail would press most rows into a corner, so the axes are then logarithmic."""
    values = np.array([sample["actual"], sample["predicted"]])
    figure = Figure((4.8, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel="actual", ylabel="predicted")
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    axes.scatter(values[0], values[1], s=10, alpha=0.45, linewidths=0)
    axes.plot([low, high], [low, high], **_REFERENCE)
    is_skewed = low >= 0 and high - middle > 10 * (middle - low) > 0
    if is_skewed:
        # Zeros have no logarithm, so the axes are linear below the smallest usual values.
        linear = 10 ** np.floor(np.log10(np.quantile(values[values > 0], 0.05)))
        axes.set_xscale("symlog", linthresh=linear, linscale=0.4)
        axes.set_yscale("symlog", linthresh=linear, linscale=0.4)
        axes.set(xlabel="actual (log scale)", ylabel="predicted (log scale)")
        axes.autoscale_view()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        if not is_skewed:
            axis.set_major_locator(MaxNLocator(4 if max(-low, high) >= 1e5 else 6))
    axes.spines[["top", "right"]].set_visible(False)
    return png(figure)
