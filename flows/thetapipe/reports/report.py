"""What a flow did: a few plain sentences for the terminal and the log, and a report in Markdown."""

from collections.abc import Callable, Sequence

from thetapipe.reports import evaluation, scoring, training
from thetapipe.reports.markdown import escape, section
from thetapipe.reports.phrases import Result, count, left_out


def _moved(move: Result) -> list[str]:
    if move["version"] == move["previous"]:
        return [f"Version {move['version']} was already the champion."]
    verb = "Rolled back to" if move["action"] == "rollback" else "Promoted"
    return [
        f"{verb} version {move['version']}, in place of version {move['previous']}.",
        f"Reason: {move['reason']}",
    ]


_FLOWS: dict[str, tuple[str, Callable[[Result], list[str]], Callable[[Result], list[str]]]] = {
    "promote": ("Champion", _moved, lambda move: []),
    "train": ("Training", training.sentences, training.details),
    "score": ("Scoring", scoring.sentences, scoring.details),
    "evaluate": ("Evaluation", evaluation.sentences, evaluation.details),
}


def sentences(flow: str, result: Result) -> list[str]:
    """The outcome of `train`, `evaluate` or `score`; the first sentence is its headline."""
    if "skipped" in result:
        return [result["skipped"]]
    lines = _FLOWS[flow][1](result)
    lines += left_out(result)
    if rejects := (result.get("rejects") or {}).get("count"):
        folder = result["rejects"].get("folder")
        lines.append(f"Set aside as bad: {count(rejects, 'row')}" + (f", in {folder}." if folder else "."))
    return lines


def markdown(title: str, results: dict[str, Result], track: Sequence[Result] = (), failure: str = "") -> str:
    """`results` has what each flow returned, and `track` the registry's later evaluations."""
    parts = [escape(failure)]
    for flow, result in results.items():
        heading, _, details = _FLOWS[flow]
        lines = [escape(line) for line in sentences(flow, result)]
        lines += [f"**Warning:** {escape(warning)}" for warning in result.get("warnings", [])]
        idle = "skipped" in result or result.get("unchanged") or "imported_from" in result
        parts.append(section(heading, *lines, *([] if idle else details(result)), level=2))
    return section(title, *parts, evaluation.track(track), level=1)
