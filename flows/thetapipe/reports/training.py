"""What a training did, or would do: its summary in sentences, and the details of its report."""

import re
from collections import Counter

from rich.filesize import decimal as _size

from nncore.errors import listing
from thetapipe.reports import decisions, importance, tables
from thetapipe.reports.figures import Figure, listed, task_of
from thetapipe.reports.markdown import escape, section, table
from thetapipe.reports.phrases import Result, count, left_out, shape
from thetapipe.reports.sections import classes, curves, metrics_table, rejects

_ADVICE = r" (It waits for `thetapipe models promote`|If that is meant, promote this version by hand)\."


def sentences(result: Result) -> list[str]:
    version = result["version"]
    if result.get("unchanged"):
        return [f"The data and settings are those of version {version}, so nothing was trained."]
    network = f"Version {version}: a {shape(result['layers'])} network"
    if "imported_from" in result:
        return [f"{network}, imported from {result['imported_from']}.", *_present(result)]
    members = f" of {result['members']} members" if result.get("members", 1) > 1 else ""
    if result.get("layers_scored", result["layers"]) != result["layers"]:
        members += f", pruned to {shape(result['layers_scored'])}"
    lines = [f"{network}{members}, trained on {count(result['rows'], 'row')} in {result['seconds']:.1f} s."]
    if metrics := result.get("metrics") or {}:
        lines.append(f"On {count(metrics['rows'], result['metrics_on'] + ' row')}: {listed(metrics)}.")
    lines += [*decisions.sentences(result, metrics), *_of_members(result)]
    roles = Counter(column["role"] for column in result["columns"])
    lines.append(f"Columns: {', '.join(f'{number:,} {role}' for role, number in roles.items())}.")
    lines += [*_entity_sentences(result.get("entities"), task_of(metrics).loss), *findings(result)]
    return [*lines, *(_present(result) if "standing" in result else [_verdict(result)])]


def _verdict(result: Result) -> str:
    """What became of a version at the end of its training."""
    gate = result["gate"]
    trial, first = not result["settings"].get("promote", True), gate["champion"] is None
    if result.get("promoted", (gate["passed"] and not trial) or first):
        return f"Promoted to champion. {gate['reason']}"
    if trial and not first:
        return f"Saved as a trial: version {gate['champion']} stays champion. {gate['reason']}"
    if gate["passed"] or first:
        return "Not promoted: another version became champion while it trained."
    return f"Not promoted: version {gate['champion']} stays champion. {gate['reason']}"


def without_advice(reason: str) -> str:
    """The gate's reason, without its advice to promote by hand."""
    return re.sub(_ADVICE, "", reason)


def _present(record: Result) -> list[str]:
    """A stored version's status today. Promotions and rollbacks may have overruled the gate since."""
    if "standing" not in record:
        return []
    champion, move, gate = record["champion"], record["last_move"], record.get("gate")
    when = f"{move['time'][:19].replace('T', ' ')} UTC" if move else ""
    status = {
        "champion": f"It is the champion, since {when}.",
        "former champion": f"It was champion until {when}. The champion is now version {champion}.",
        "rolled back": f"It was champion until it was rolled back at {when}. The champion is now version {champion}.",
    }.get(record["standing"], f"It has never been champion. The champion is version {champion}.")
    reason = gate["reason"] if gate else ""
    lines = [status]
    is_by_hand = record["standing"] == "champion" and move["previous"] and move["reason"] != reason
    if is_by_hand or record["standing"] == "rolled back":
        lines.append(f"The reason given: {move['reason']}")
    if gate:
        # The gate's advice to promote by hand is out of date once that has been done.
        told = without_advice(reason) if move else reason
        lines.append(
            f"When it was trained, it {'passed' if gate['passed'] else 'did not pass'} the gate. {told}"
        )
    return lines


def plan_sentences(plan: Result) -> list[str]:
    """What `check` found, as far as it got."""
    lines = [f"{count(plan['rows'], 'row')} in {count(plan['files'], 'file')}, {_size(plan['bytes'])}."]
    lines += left_out(plan)
    if plan["layers"]:
        lines += [
            task_sentence(plan),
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


def task_sentence(plan: Result) -> str:
    if plan["classes"]:
        return f"Classes: {listing(plan['classes'])}."
    return "The label is an amount, so the task is regression."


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


def _entity_sentences(found: Result | None, loss: Figure) -> list[str]:
    if not found:
        return []
    shared = f"Rows with the same {listing(found['group'])}"
    kept = (
        f"{shared} look like one entity's, so they were kept together."
        if found["detected"]
        else f"{shared} were kept together."
    )
    new, known = (loss.shown(found[f"{kind}_{loss.key}"]) for kind in ("new", "known"))
    return [f"{kept} {loss.title} is {new} for new entities{known and f', and {known} for known ones'}."]


def details(record: Result) -> list[str]:
    metrics, gate, history = record["metrics"], record["gate"], record["history"]
    task = task_of(metrics or {})
    rivals = {
        f"Version {record['version']}": metrics,
        f"Champion{' then' * ('standing' in record)} ({gate['champion']})": gate["champion_metrics"],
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
    costs = {"cost": "training cost J(Θ)", "validation": f"validation {task.row_loss}"}
    return [
        section(f"Metrics on the {record['metrics_on']} rows", metrics_table(rivals, guessing=True)),
        _entities(record.get("entities"), task.loss),
        *decisions.details(metrics or {}),
        importance.section(record),
        classes(metrics or {}),
        section("Cost", escape(method), curves("step", "cost", history, costs)),
        section(
            "Candidates",
            table(["Hidden", "λ", "Steps", "Validation", ""], candidates * (len(candidates) > 1)),
        ),
        section("Columns", table(*tables.columns(record))),
        section("Drift since the champion", *map(escape, record["drift"][:50])),
        rejects(record),
    ]


def _of_members(record: Result) -> list[str]:
    """Each row was predicted by the member that did not learn from it, and only the loss allows for averaging."""
    if record.get("members", 1) == 1 or record["metrics_on"] == "training":
        return []
    names = " and ".join(figure.name for figure in task_of(record["metrics"]).of_ensemble)
    return [
        f"Apart from {names}, these are the figures of single members. Their average usually does better."
    ]


def _entities(found: Result | None, loss: Figure) -> str:
    if not found:
        return ""
    figures = {kind.title(): loss.shown(found[f"{kind}_{loss.key}"]) for kind in ("new", "known")}
    about = f"An entity is the rows with the same {listing(found['group'])}. A known one was in the training data."
    rows = [row for row in figures.items() if row[1]]
    return section("Entities", escape(about), table(["Entities", loss.title], rows))
