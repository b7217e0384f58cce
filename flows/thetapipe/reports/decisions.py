"""What helps to act on the scores: lift, what the threshold flags, and the plots of how good the scores are."""

from thetapipe.reports import tables
from thetapipe.reports.figures import TWO_CLASSES, task_of
from thetapipe.reports.markdown import escape, image, section, table
from thetapipe.reports.phrases import Result, threshold

#: A threshold is of little use if it flags fewer rows than this share of the positive ones.
FEW = 0.1


def sentences(result: Result, metrics: Result) -> list[str]:
    """For two classes. `result` names the positive class, and its threshold unless the scores were served."""
    if "flagged" not in metrics or "positive" not in result:
        return threshold(result)
    positive, flagged, share = result["positive"], metrics["flagged"], metrics["positive_share"]
    lines = threshold(result)
    if lift := metrics.get("top_decile_lift"):
        lines.insert(
            0,
            f"The tenth of the rows with the highest scores holds {lift / 10:.0%} of those that are "
            f"{positive!r}: a lift of {lift:.1f}.",
        )
    if flagged < FEW * share:
        who = f"Only {percent(flagged)} of the rows are" if flagged else "Nobody is"
        lines.append(f"{who} flagged, though {percent(share)} are {positive!r}. {_advice(metrics)}")
    elif flagged and share:
        hits = metrics["true_positive_share"]
        lines.append(
            f"Flagged: {percent(flagged)} of the rows, with a precision of {percent(hits / flagged)} and a recall "
            f"of {percent(hits / share)}."
        )
    return lines


def _advice(metrics: Result) -> str:
    way = ""
    if top := tables.first_flagging(metrics, 0.1):
        way = f": `score --threshold {tables.probability(top['threshold'])}` flags about {top['flagged']:.0%}"
    return (
        f"Lower the threshold{way}. Or train with `--threshold share=0.1`, or with costs, as in "
        "`--threshold false_alarm=1 --threshold miss=5`."
    )


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or not share else f"{100 * share:.1g}%"


def details(metrics: Result) -> list[str]:
    """Versions in format 1 recorded nothing to plot here."""
    if not (metrics.get("sample") or metrics.get("curve")):
        return []
    from thetapipe.reports import decision_plots

    if sample := metrics.get("sample"):
        about = f"{len(sample['actual']):,} of the rows, at random. On the line, the prediction is exact."
        plot = image("Predicted against actual values", decision_plots.predicted(sample))
        return [section("Predicted against actual", escape(about), plot)]
    plot = image("Precision against recall, lift and calibration", decision_plots.ranking(metrics))
    if task_of(metrics) is not TWO_CLASSES:
        about = "Each pair of a row and a class counts once, as a question of yes or no."
        return [section("Precision, lift and calibration", escape(about), plot)]
    return [
        section("Precision, lift and calibration", plot),
        section("Thresholds", table(*tables.thresholds(metrics))),
    ]
