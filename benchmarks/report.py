"""The results as Markdown tables, and the plot."""

import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_info

PACKAGES = "numpy numba pyarrow dask polars onnxruntime pandas scikit-learn catboost lightgbm"


def _version(package):
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = {
        f"{b['internal_api']} {b['version']} ({b.get('architecture')})"
        for b in threadpool_info()
        if b["user_api"] == "blas"
    }
    return (
        f"{model[1] if model else platform.machine()}, {len(psutil.Process().cpu_affinity())} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB. BLAS: {', '.join(sorted(blas))}. "
        f"Python {platform.python_version()}, {', '.join(map(_version, PACKAGES.split()))}."
    )


def _cells(name, result):
    if "error" in result:
        return [name, *[""] * 6, "FAILED"]
    rows, seconds, runs = result["rows"], result["seconds"], len(result["runs"])
    check = result.get("check", "") + ("" if result.get("agrees", True) else " (DISAGREES)")
    accuracy = f"accuracy {result['accuracy']:.2%}" if result["accuracy"] and not check else ""
    return [
        name,
        f"{rows:,}" if rows else "",
        f"{seconds:.3g}",
        "once" if runs == 1 else str(runs),
        f"{float(f'{rows / seconds:.3g}'):,.0f}" if rows else "",
        f"{result['peak'] / 1e6:,.0f}",
        f"{result['ratio']:.2f}x" if "ratio" in result else "",
        "; ".join(filter(None, [check, accuracy, result["note"]])),
    ]


def table(case):
    head = [
        "Contender",
        "Rows",
        "Seconds",
        "Runs",
        "Rows/s",
        "Peak MB",
        "Time ratio",
        "Agreement, notes",
    ]
    lines = [head, ["---", *["--:"] * 6, "---"], *(_cells(*pair) for pair in case["results"].items())]
    return f"### {case['title']}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def plot(cases, path):
    """How many times as long each peer takes."""
    from matplotlib.figure import Figure

    bars = {
        f"{name}: {peer}": result["ratio"]
        for name, case in cases.items()
        for peer, result in case["results"].items()
        if result.get("peer") and "ratio" in result
    }
    figure = Figure(figsize=(9, 1 + 0.26 * len(bars)), layout="constrained")
    axes, ratios = figure.subplots(), np.array(list(bars.values()))
    drawn = axes.barh(list(bars), ratios - 1, left=1, color=np.where(ratios >= 1, "#2a6f97", "#bc4b32"))
    axes.bar_label(drawn, [f"{ratio:.1f}x" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="The peer's time divided by thetapipe's", ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlim(ratios.min(initial=1) / 1.6, ratios.max(initial=1) * 1.6)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
