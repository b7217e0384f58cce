"""The tables and plots that the reports of several flows share, in Markdown."""

from collections.abc import Sequence

from thetapipe.reports import tables
from thetapipe.reports.markdown import image, section, table
from thetapipe.reports.phrases import Result, measures


def metrics_table(by_name: dict[str, Result | None]) -> str:
    shown = {
        name: {"rows": f"{metrics['rows']:,}"} | measures(metrics)
        for name, metrics in by_name.items()
        if metrics
    }
    names = next(iter(shown.values()), {})
    return table(["", *names], ([name, *(each.get(n, "") for n in names)] for name, each in shown.items()))


def classes(metrics: Result) -> str:
    from thetapipe.reports import plots

    counts = metrics["confusion"]
    plot = image("Confusion matrix", plots.confusion(metrics["classes"], counts)) if counts else ""
    return section("Classes", plot, table(*tables.classes(metrics)))


def rejects(result: Result) -> str:
    keys = ("file", "row", "column", "value", "reason")
    examples = (result.get("rejects") or {}).get("examples", [])
    return section(
        "Rows set aside", table([key.title() for key in keys], ([e[k] for k in keys] for e in examples))
    )


def curves(x: str, y: str, points: Sequence[Result], lines: dict[str, str]) -> str:
    """Plot the keys of `points` that `lines` names."""
    if not points:
        return ""
    from thetapipe.reports import plots

    series = {name: [point[key] for point in points] for key, name in lines.items()}
    return image(f"{y.capitalize()} by {x}", plots.curves(x, y, [point[x] for point in points], series))
