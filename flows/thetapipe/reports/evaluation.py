"""What an evaluation found: its summary in sentences, and the details of its report."""

from collections.abc import Sequence

from thetapipe.reports import tables
from thetapipe.reports.markdown import section, table
from thetapipe.reports.phrases import Result, count, listed, threshold
from thetapipe.reports.sections import classes, curves, metrics_table, rejects


def sentences(result: Result) -> list[str]:
    return [
        f"Version {result['version']} on {count(result['rows'], 'row')}: {listed(result)}.",
        f"Cost J(Θ) at λ = {result['lambda']:.3g}: {result['cost']:.6f}.",
        *threshold(result),
    ]


def details(result: Result) -> list[str]:
    curve = result.get("learning_curve", [])
    return [
        classes(result),
        section("Importance", table(*tables.importance(result))),
        section(
            "Learning curve",
            curves("rows", "loss", curve, {side: side for side in ("training", "validation")}),
        ),
        rejects(result),
    ]


def track(track: Sequence[Result]) -> str:
    points: list[Result] = [each | {"evaluation": number} for number, each in enumerate(track, 1)]
    plot = curves("evaluation", "log loss", points, {"log_loss": "log loss"}) if len(points) > 1 else ""
    names = {f"{e['evaluation']}: version {e['version']}, {e['time'][:10]}": e for e in reversed(points)}
    return section("On later labels", plot, metrics_table(dict(names)), level=2)
