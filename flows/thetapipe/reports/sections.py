"""The tables and plots that the reports of several flows share, in Markdown."""

from collections.abc import Sequence

from thetapipe.reports import tables
from thetapipe.reports.figures import task_of
from thetapipe.reports.markdown import image, section, table
from thetapipe.reports.phrases import Result


def metrics_table(by_name: dict[str, Result | None], *, guessing: bool = False) -> str:
    """With `guessing`, a last row has what that would get on the rows of the first."""
    shown = {name: metrics for name, metrics in by_name.items() if metrics}
    figures = task_of(*shown.values()).present(*shown.values())
    rows = [
        [name, f"{metrics['rows']:,}"]
        + [f.of(metrics) + (f" ({f.interval(metrics)})" if f.interval(metrics) else "") for f in figures]
        for name, metrics in shown.items()
    ]
    if guessing and shown:
        rows.append(["Guessing", "", *(f.of_guessing(next(iter(shown.values()))) for f in figures)])
    return table(["", "Rows", *(figure.title for figure in figures)], rows)


def classes(metrics: Result) -> str:
    from thetapipe.reports import plots

    counts = metrics.get("confusion")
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

    series = {name: [point.get(key) for point in points] for key, name in lines.items()}
    return image(f"{y[0].upper()}{y[1:]} by {x}", plots.curves(x, y, [point[x] for point in points], series))
