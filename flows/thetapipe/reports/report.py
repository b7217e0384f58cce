"""The report of a run or a version, in Markdown: Prefect's artifact, and the body of the HTML page."""

from collections.abc import Sequence

from nncore.errors import listing
from thetapipe.reports import tables
from thetapipe.reports.markdown import escape, image, section, table
from thetapipe.reports.summary import Result, measures, sentences, shape

_COSTS = {"cost": "training cost J(Θ)", "validation": "validation log loss"}


def markdown(title: str, results: dict[str, Result], track: Sequence[Result] = (), failure: str = "") -> str:
    """`results` has what each flow returned, and `track` the registry's later evaluations."""
    parts = [escape(failure)]
    for flow, result in results.items():
        heading, details = _FLOWS[flow]
        lines = [escape(line) for line in sentences(flow, result)]
        lines += [f"**Warning:** {escape(warning)}" for warning in result.get("warnings", [])]
        idle = "skipped" in result or result.get("unchanged") or "imported_from" in result
        parts.append(section(heading, *lines, *([] if idle else details(result)), level=2))
    return section(title, *parts, _track(track), level=1)


def _training(record: Result) -> list[str]:
    metrics, gate, history = record["metrics"], record["gate"], record["history"]
    rivals = {
        f"Version {record['version']}": metrics,
        f"Champion ({gate['champion']})": gate["champion_metrics"],
    }
    candidates = [
        [
            shape(each["hidden"]) or "none",
            f"{each['lambda']:.3g}",
            f"{each['steps']:g}",
            tables.number(each["validation"]),
            "chosen" * each["best"],
        ]
        for each in record["candidates"]
    ]
    method = f"Optimizer {record['optimizer']}, λ = {record['lambda']:.3g}."
    if (members := record.get("members", 1)) > 1:
        method += (
            f" The curves are means over the {members} members, which were then merged into one network."
        )
    return [
        section("Cost", escape(method), _curves("step", "cost", history, _COSTS)),
        section(f"Metrics on the {record['metrics_on']} rows", _metrics(rivals), _of_members(record)),
        _entities(record.get("entities")),
        _classes(metrics) if metrics else "",
        section(
            "Candidates",
            table(["Hidden", "λ", "Steps", "Validation", ""], candidates * (len(candidates) > 1)),
        ),
        section("Columns", table(*tables.columns(record))),
        section("Drift since the champion", *map(escape, record["drift"][:50])),
        _rejects(record),
    ]


def _of_members(record: Result) -> str:
    if record.get("members", 1) == 1 or record["metrics_on"] == "training":
        return ""
    return escape(
        "Each row was predicted by a member that did not learn from it. The log loss also allows for what "
        "averaging the members gains. The other figures are those of single members."
    )


def _entities(found: Result | None) -> str:
    if not found:
        return ""
    rows = [
        [name, tables.number(found[key])]
        for name, key in (("New", "new_log_loss"), ("Known", "known_log_loss"))
        if found[key] is not None
    ]
    about = f"An entity is the rows with the same {listing(found['group'])}. A known one was in the training data."
    return section("Entities", escape(about), table(["Entities", "Log loss"], rows))


def _evaluation(result: Result) -> list[str]:
    curve = result.get("learning_curve", [])
    return [
        _classes(result),
        section("Importance", table(*tables.importance(result))),
        section(
            "Learning curve",
            _curves("rows", "loss", curve, {side: side for side in ("training", "validation")}),
        ),
        _rejects(result),
    ]


def _scoring(result: Result) -> list[str]:
    drift = [
        [each["column"], each["measure"], tables.number(each["value"]), each["limit"]]
        for each in result["drift"]
    ]
    unseen, missing = result["unseen"], result["missing"]
    gaps = [[name, f"{unseen.get(name, 0):,}", f"{missing.get(name, 0):,}"] for name in unseen | missing]
    calm = "None found." if result["rows"] else ""
    return [
        section("Drift", table(["Column", "Measure", "Value", "Limit"], drift) or calm),
        section("Unseen and missing values", table(["Column", "Unseen", "Missing"], gaps)),
        _rejects(result),
    ]


_FLOWS = {
    "train": ("Training", _training),
    "score": ("Scoring", _scoring),
    "evaluate": ("Evaluation", _evaluation),
}


def _metrics(by_name: dict[str, Result | None]) -> str:
    shown = {
        name: {"rows": f"{metrics['rows']:,}"} | measures(metrics)
        for name, metrics in by_name.items()
        if metrics
    }
    names = next(iter(shown.values()), {})
    return table(["", *names], ([name, *(each.get(n, "") for n in names)] for name, each in shown.items()))


def _classes(metrics: Result) -> str:
    from thetapipe.reports import plots

    counts = metrics["confusion"]
    plot = image("Confusion matrix", plots.confusion(metrics["classes"], counts)) if counts else ""
    return section("Classes", plot, table(*tables.classes(metrics)))


def _rejects(result: Result) -> str:
    keys = ("file", "row", "column", "value", "reason")
    examples = (result.get("rejects") or {}).get("examples", [])
    return section(
        "Rows set aside", table([key.title() for key in keys], ([e[k] for k in keys] for e in examples))
    )


def _track(track: Sequence[Result]) -> str:
    points: list[Result] = [each | {"evaluation": number} for number, each in enumerate(track, 1)]
    plot = _curves("evaluation", "log loss", points, {"log_loss": "log loss"}) if len(points) > 1 else ""
    names = {f"{e['evaluation']}: version {e['version']}, {e['time'][:10]}": e for e in reversed(points)}
    return section("On later labels", plot, _metrics(dict(names)), level=2)


def _curves(x: str, y: str, points: Sequence[Result], lines: dict[str, str]) -> str:
    """Plot the keys of `points` that `lines` names."""
    if not points:
        return ""
    from thetapipe.reports import plots

    series = {name: [point[key] for point in points] for key, name in lines.items()}
    return image(f"{y.capitalize()} by {x}", plots.curves(x, y, [point[x] for point in points], series))
