"""What an evaluation found: its summary in sentences, and the details of its report."""

from collections.abc import Sequence

from thetapipe.reports import decisions, tables
from thetapipe.reports.figures import listed, task_of
from thetapipe.reports.markdown import image, section, table
from thetapipe.reports.phrases import Result, count
from thetapipe.reports.sections import classes, curves, metrics_table, rejects


def sentences(result: Result) -> list[str]:
    if result.get("served"):
        return _served_sentences(result)
    return [
        f"Version {result['version']} on {count(result['rows'], 'row')}: {listed(result)}.",
        *_trained_on(result),
        *decisions.sentences(result, result),
        f"Cost J(Θ) at λ = {result['lambda']:.3g}: {result['cost']:.6f}.",
    ]


def _trained_on(result: Result) -> list[str]:
    if not (trained := result.get("trained_on")):
        return []
    share = "these rows" if trained >= result["rows"] else f"about {trained:,} of these rows"
    lines = [
        f"It was trained on {share}, so the figures are no test: they are better than it will do in use."
    ]
    if later := result["not_trained_on"]:
        lines.append(f"On {count(later['rows'], 'row')} that it was not trained on: {listed(later)}.")
    return lines


def _served_sentences(result: Result) -> list[str]:
    notes = {
        "unmatched": "Left out, as they have no score: {}.",
        "repeated": "Left out, as a later outcome has the same id: {}.",
        "trained_on": "Left out, as the version that scored them had been trained on them: {}.",
        "rescored": "Scored more than once, and judged by the first score: {}. For the score that was in "
        "force when each outcome came about, give the outcomes a date column 'known_at'.",
    }
    return [
        f"The served scores of {count(result['rows'], 'row')}: {listed(result)}.",
        *decisions.sentences(result, result),
        *(text.format(count(result[key], "outcome")) for key, text in notes.items() if result[key]),
    ]


def _served(result: Result) -> list[str]:
    from thetapipe.reports import status_plots

    periods, loss = result["by_period"], task_of(result).loss
    has_span = periods[0]["period"] != periods[-1]["period"]
    plot = image(f"Served {loss.name} by period", status_plots.served(periods, loss)) if has_span else ""
    (header, versions), (by_period, rows) = tables.by_version(result), tables.by_period(result)
    # The newest come first, as a long table is cut short.
    return [
        section("By version", table(header, versions[::-1])),
        section("By period", plot, table(by_period, rows[::-1])),
    ]


def details(result: Result) -> list[str]:
    segments = section(f"By {result.get('by')}", table(*tables.by_segment(result)))
    if result.get("served"):
        return [segments, *_served(result), *decisions.details(result), rejects(result)]
    curve, sides = result.get("learning_curve", []), {side: side for side in ("training", "validation")}
    return [
        segments,
        *decisions.details(result),
        classes(result),
        section("Importance", table(*tables.importance(result))),
        section("Learning curve", curves("rows", task_of(result).loss.name, curve, sides)),
        rejects(result),
    ]


def track(track: Sequence[Result]) -> str:
    """Served figures are left out: each entry covers all the outcomes so far, so they are no series."""
    track = [each for each in track if not each.get("served")]
    points: list[Result] = [each | {"evaluation": number} for number, each in enumerate(track, 1)]
    loss = task_of(*track).loss
    plot = curves("evaluation", loss.name, points, {loss.key: loss.name}) if len(points) > 1 else ""
    names = {f"{e['evaluation']}: version {e['version']}, {e['time'][:10]}": e for e in reversed(points)}
    return section("On later labels", plot, metrics_table(dict(names)), level=2)
