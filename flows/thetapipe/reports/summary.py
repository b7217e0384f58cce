"""What a flow did, in a few plain sentences. The terminal, the run's log and the report all use them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal as _size

from nncore.errors import listing

Result = dict[str, Any]
"""What a flow returns, and `--json` prints."""


def sentences(flow: str, result: Result) -> list[str]:
    """The outcome of `train`, `evaluate` or `score`; the first sentence is its headline."""
    if "skipped" in result:
        return [result["skipped"]]
    lines = {"train": _trained, "evaluate": _evaluated, "score": _scored}[flow](result)
    if rejects := (result.get("rejects") or {}).get("count"):
        folder = result["rejects"].get("folder")
        lines.append(f"Set aside as bad: {count(rejects, 'row')}" + (f", in {folder}." if folder else "."))
    return lines


def plan_sentences(plan: Result) -> list[str]:
    """What `check` found, as far as it got."""
    lines = [f"{count(plan['rows'], 'row')} in {count(plan['files'], 'file')}, {_size(plan['bytes'])}."]
    if plan["layers"]:
        lines += [
            f"Classes: {listing(plan['classes'])}.",
            f"A {shape(plan['layers'])} network, with {count(plan['parameters'], 'parameter')}.",
            f"Memory: about {_size(plan['memory_bytes'])}, of a budget of {_size(plan['budget_bytes'])}.",
            *(
                [f"Rows with the same {listing(plan['group'])} will be kept together."]
                if plan["group"]
                else []
            ),
            *findings(plan),
        ]
    return lines if plan["problems"] else [*lines, "No problem found."]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def shape(layers: list[int]) -> str:
    return "-".join(map(str, layers))


def measures(metrics: Mapping[str, Any]) -> dict[str, str]:
    """The figures that judge a model, ready to show."""
    formats = {"accuracy": ".2%", "log_loss": ".4f", "auc": ".4f"}
    names = {"accuracy": "accuracy", "log_loss": "log loss", "auc": "AUC"}
    shown = {names[k]: format(metrics[k], spec) for k, spec in formats.items() if metrics.get(k) is not None}
    if interval := metrics.get("log_loss_interval"):
        shown["log loss"] += f" (95% interval {interval[0]:.4f} to {interval[1]:.4f})"
    return shown


def _listed(metrics: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in measures(metrics).items())


def _trained(result: Result) -> list[str]:
    version = result["version"]
    if result.get("unchanged"):
        return [f"The data and settings are those of version {version}, so nothing was trained."]
    network = f"Version {version}: a {shape(result['layers'])} network"
    if "imported_from" in result:
        return [f"{network}, imported from {result['imported_from']}."]
    members = f" of {result['members']} members" if result.get("members", 1) > 1 else ""
    lines = [f"{network}{members}, trained on {count(result['rows'], 'row')} in {result['seconds']:.1f} s."]
    roles = Counter(column["role"] for column in result["columns"])
    lines.append(f"Columns: {', '.join(f'{number:,} {role}' for role, number in roles.items())}.")
    if metrics := result.get("metrics"):
        lines.append(f"On {count(metrics['rows'], result['metrics_on'] + ' row')}: {_listed(metrics)}.")
    lines += [*_entities(result.get("entities")), *_threshold(result), *findings(result)]
    gate = result["gate"]
    trial, first = not result["settings"].get("promote", True), gate["champion"] is None
    if result.get("promoted", (gate["passed"] and not trial) or first):
        return [*lines, f"Promoted to champion. {gate['reason']}"]
    if trial and not first:
        return [*lines, f"Saved as a trial: version {gate['champion']} stays champion. {gate['reason']}"]
    if gate["passed"] or first:
        return [*lines, "Not promoted: another version became champion while it trained."]
    return [*lines, f"Not promoted: version {gate['champion']} stays champion. {gate['reason']}"]


def _entities(found: Result | None) -> list[str]:
    if not found:
        return []
    shared = f"Rows with the same {listing(found['group'])}"
    kept = (
        f"{shared} look like one entity's, so they were kept together."
        if found["detected"]
        else f"{shared} were kept together."
    )
    known = f", and {found['known_log_loss']:.4f} for known ones" if found["known_log_loss"] else ""
    return [f"{kept} Log loss is {found['new_log_loss']:.4f} for new entities{known}."]


def _threshold(result: Result) -> list[str]:
    if "threshold" not in result:
        return []
    return [
        f"The positive class is {result['positive']!r}, predicted from a threshold of {result['threshold']:.3g}."
    ]


def findings(result: Result) -> list[str]:
    """What a training or a plan found about the columns."""
    lines = [
        f"The column {name!r} gives the label away by itself. If it is filled in only after the outcome, ignore it."
        for name in result.get("leaks", [])[:5]
    ]
    if time := result.get("suggested_time"):
        lines.append(
            f"The column {time!r} orders the rows. Set it as `time` to judge the model on later rows."
        )
    return lines


def _evaluated(result: Result) -> list[str]:
    return [
        f"Version {result['version']} on {count(result['rows'], 'row')}: {_listed(result)}.",
        f"Cost J(Θ) at λ = {result['lambda']:.3g}: {result['cost']:.6f}.",
        *_threshold(result),
    ]


def _scored(result: Result) -> list[str]:
    rows, files = count(result["rows"], "row"), count(result["files_scored"], "file")
    fate = f"into {result['out']}" if result["published"] else "but held them back"
    lines = [f"Scored {rows} of {files} with version {result['version']}, {fate}."]
    if not result["files_scored"]:
        lines = [f"Nothing new for version {result['version']} to score into {result['out']}."]
        if result["files_failed"]:
            lines = [f"Version {result['version']} scored no file into {result['out']}."]
    if result["files_failed"]:
        lines.append(f"Could not be scored: {count(result['files_failed'], 'file')}.")
    lines += _threshold(result)
    if result["files_skipped"]:
        lines.append(f"Already scored: {count(result['files_skipped'], 'file')}.")
    if result["files_waiting"]:
        lines.append(f"Not whole yet: {count(result['files_waiting'], 'file')}.")
    return lines
