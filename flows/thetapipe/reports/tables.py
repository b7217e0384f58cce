"""The tables that both the terminal and the report show."""

from thetapipe.reports.figures import Figure, task_of
from thetapipe.reports.phrases import Result

Table = tuple[list[str], list[list[object]]]
"""A header and its rows."""
#: The table of thresholds has a row for flagging each of these shares of the rows.
FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def columns(plan: Result) -> Table:
    """Those with a note come first, so that a table that is cut short still shows what was left out."""
    leaks = dict.fromkeys(plan.get("leaks", []), "it gives the label away by itself")
    noted = [each | {"note": leaks.get(each["name"], each["note"])} for each in plan["columns"]]
    noted.sort(key=lambda each: not each["note"])
    rows = [[each["name"], each["role"], f"{each['features']:,}", each["note"]] for each in noted]
    return ["Column", "Role", "Features", "Note"], rows


def classes(metrics: Result) -> Table:
    each = zip(*(metrics.get(key, []) for key in ("classes", "precision", "recall", "support")), strict=True)
    return ["#", "Class", "Precision", "Recall", "Rows"], [
        [place, name, number(precision, ".1%"), number(recall, ".1%"), f"{rows:,.0f}"]
        for place, (name, precision, recall, rows) in enumerate(each, 1)
    ]


def first_flagging(metrics: Result, share: float) -> Result:
    """The first point of the curve that flags this share of the rows, if there is a curve."""
    curve = metrics.get("curve") or {}
    points = (dict(zip(curve, point, strict=True)) for point in zip(*curve.values(), strict=True))
    return next((point for point in points if point["flagged"] >= share), {})


def probability(value: float) -> str:
    """Three digits, or as many more as tell it from 1."""
    return f"{value:.3g}" if value < 0.99 else f"{min(value, 0.999999):.6g}"


def thresholds(metrics: Result) -> Table:
    """What other thresholds would do, for two classes."""
    found = (first_flagging(metrics, share) for share in FLAGGED_SHARES if "flagged" in metrics)
    return ["Threshold", "Flagged", "Precision", "Recall", "Lift"], [
        [
            probability(point["threshold"]),
            *(f"{point[key]:.1%}" for key in ("flagged", "precision", "recall")),
            f"{point['precision'] / metrics['positive_share']:.1f}",
        ]
        for point in {point["flagged"]: point for point in found if point}.values()
    ]


def importance(result: Result) -> Table:
    rises = {each["column"]: each["increase"] for each in result.get("importance", [])}
    top, loss = max([1e-12, *rises.values()]), task_of(result).loss
    return ["Column", f"Rise in loss when shuffled ({loss.name})", ""], [
        [name, loss.shown(rise), "█" * round(20 * rise / top)]
        for name, rise in sorted(rises.items(), key=lambda pair: -pair[1])
    ]


def learning_curve(result: Result) -> Table:
    loss = task_of(result).loss
    return ["Rows", f"Training {loss.name}", f"Validation {loss.name}"], [
        [f"{each['rows']:,}", loss.shown(each["training"]), loss.shown(each["validation"])]
        for each in result.get("learning_curve", [])
    ]


def by_version(result: Result) -> Table:
    return of_parts(result.get("by_version", []), {"version": "Version"})


def by_period(result: Result) -> Table:
    heads = {"period": f"{result.get('period', 'period').title()} scored", "version": "Version"}
    return of_parts(result.get("by_period", []), heads)


def by_segment(result: Result) -> Table:
    parts = result.get("by_segment", [])
    return of_parts(parts, {"segment": result.get("by", "")}, task_of(*parts).of_rows)


def of_parts(parts: list[Result], heads: dict[str, str], more: tuple[Figure, ...] = ()) -> Table:
    """A row of figures for each part of the rows. `heads` has the keys that name a part, and their headings."""
    task, figures = task_of(*parts), [*more]
    for figure in task.present(*parts):
        figures.append(figure)
        if figure is task.loss:
            figures.append(figure._replace(key=figure.guess, name="guessing"))
    return [*heads.values(), "Rows", *(figure.title for figure in figures)], [
        [*(part[key] for key in heads), f"{part['rows']:,}", *(figure.of(part) for figure in figures)]
        for part in parts
    ]


def number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None else format(value, style)


#: What the terminal shows of an evaluation. A table without rows is left out.
OF_EVALUATION = (classes, thresholds, importance, learning_curve, by_version, by_period, by_segment)
