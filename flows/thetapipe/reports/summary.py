"""What a stage did, in a few plain sentences. The terminal, the run's log and the report all use them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal as _size

from nncore.errors import listing

Result = dict[str, Any]
"""What a stage returns, and `--json` prints."""


def sentences(stage: str, result: Result) -> list[str]:
    """The outcome of `train`, `evaluate` or `score`; the first sentence is its headline."""
    if "skipped" in result:
        return [result["skipped"]]
    lines = {"train": _trained, "evaluate": _evaluated, "score": _scored}[stage](result)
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
    return {names[k]: format(metrics[k], spec) for k, spec in formats.items() if metrics.get(k) is not None}


def _listed(metrics: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in measures(metrics).items())


def _trained(result: Result) -> list[str]:
    version = result["version"]
    if result.get("unchanged"):
        return [f"The data and settings are those of version {version}, so nothing was trained."]
    network = f"Version {version}: a {shape(result['layers'])} network"
    if "imported_from" in result:
        return [f"{network}, imported from {result['imported_from']}."]
    lines = [f"{network}, trained on {count(result['rows'], 'row')} in {result['seconds']:.1f} s."]
    roles = Counter(column["role"] for column in result["columns"])
    lines.append(f"Columns: {', '.join(f'{number:,} {role}' for role, number in roles.items())}.")
    if metrics := result.get("metrics"):
        lines.append(f"On {count(metrics['rows'], result['metrics_on'] + ' row')}: {_listed(metrics)}.")
    gate = result["gate"]
    if result.get("promoted", gate["passed"] or gate["champion"] is None):
        return [*lines, f"Promoted to champion. {gate['reason']}"]
    if gate["passed"] or gate["champion"] is None:
        return [*lines, "Not promoted: another version became champion while it trained."]
    return [*lines, f"Not promoted: version {gate['champion']} stays champion. {gate['reason']}"]


def _evaluated(result: Result) -> list[str]:
    return [
        f"Version {result['version']} on {count(result['rows'], 'row')}: {_listed(result)}.",
        f"Cost J(Θ) at λ = {result['lambda']:.3g}: {result['cost']:.6f}.",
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
    if result["files_skipped"]:
        lines.append(f"Already scored: {count(result['files_skipped'], 'file')}.")
    if result["files_waiting"]:
        lines.append(f"Not whole yet: {count(result['files_waiting'], 'file')}.")
    return lines
