"""The tables that both the terminal and the report show."""

from thetapipe.reports.phrases import Result

Table = tuple[list[str], list[list[object]]]
"""A header and its rows."""
_SERVED = ["Rows", "Log loss", "Guessing", "AUC", "Accuracy"]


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


def importance(result: Result) -> Table:
    rises = {each["column"]: each["increase"] for each in result.get("importance", [])}
    top = max([1e-12, *rises.values()])
    return ["Column", "Rise in loss when shuffled", ""], [
        [name, number(rise), "█" * round(20 * rise / top)]
        for name, rise in sorted(rises.items(), key=lambda pair: -pair[1])
    ]


def learning_curve(result: Result) -> Table:
    return ["Rows", "Training loss", "Validation loss"], [
        [f"{each['rows']:,}", number(each["training"]), number(each["validation"])]
        for each in result.get("learning_curve", [])
    ]


def by_version(result: Result) -> Table:
    return ["Version", *_SERVED], [[each["version"], *_served(each)] for each in result.get("by_version", [])]


def by_period(result: Result) -> Table:
    header = [f"{result.get('period', 'period').title()} scored", "Version", *_SERVED]
    return header, [[each["period"], each["version"], *_served(each)] for each in result.get("by_period", [])]


def _served(figures: Result) -> list[object]:
    losses = (number(figures[key]) for key in ("log_loss", "guess_log_loss", "auc"))
    return [f"{figures['rows']:,}", *losses, number(figures["accuracy"], ".2%")]


def number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None else format(value, style)
