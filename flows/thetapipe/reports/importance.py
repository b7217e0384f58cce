"""The part of a training's report that shows its most important columns, and the effect of the top few."""

from thetapipe.reports import markdown
from thetapipe.reports.markdown import escape, image, table
from thetapipe.reports.phrases import Result, count


def section(record: Result) -> str:
    """Nothing for a version that was imported, or trained before contributions were recorded."""
    if not (found := record.get("contributions")) or not found["total"]:
        return ""
    from thetapipe.reports import importance_plots as plots

    columns, names = found["columns"], record["classes"]
    unit = "log odds" if names else "change in prediction"
    score = (
        "the prediction, in the units of the label"
        if not names
        else "the log odds of the likeliest label"
        if found["multilabel"]
        else f"the log odds of {names[found['classes'][0]]!r}"
        if len(names) == 2
        else "the log odds of the predicted class"
    )
    about = (
        f"A column's contribution is how far it moves {score}, from a typical row (DeepLIFT). The columns are "
        f"ranked by the mean size of their contributions on {count(found['rows'], 'training row')}. "
        "This shows what the model uses, not what causes the outcome."
    )
    rows = [
        [rank, each["column"], plots.number(each["mean"]), f"{each['mean'] / found['total']:.1%}"]
        for rank, each in enumerate(columns, 1)
    ]
    parts = [escape(about), table(["#", "Column", "Mean size", "Share"], rows)]
    if any("curve" in each for each in columns):
        lines = {code + 1: names[code] for code in found["classes"]} if len(found["classes"]) > 1 else {}
        told = (
            "Each plot shows a column's mean contribution at its values, towards each of the "
            + ("classes." if len(lines) == len(names) else f"{len(lines)} commonest classes.")
            if lines
            else "Each plot shows a column's mean contribution at its values. The shading holds 80% of the rows."
        )
        parts += [escape(told), image("The effect of each column", plots.effects(columns, lines, unit))]
    for each in columns:
        points = each["curve"]["points"] if each.get("curve", {}).get("by") == "category" else []
        keys = [
            f"#{k} is {p['value']!r}" for k, p in enumerate(points, 1) if not plots.is_drawable(p["value"])
        ]
        parts += [escape(f"In the plot of {each['column']!r}, {', '.join(keys)}.")] * bool(keys)
    return markdown.section("Most important columns", *parts)
