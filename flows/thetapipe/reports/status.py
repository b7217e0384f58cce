"""A pipeline's status, for the terminal and as Markdown."""

from collections.abc import Sequence
from datetime import timedelta

from thetapipe.reports.figures import listed, task_of
from thetapipe.reports.markdown import code, escape, image, section, table
from thetapipe.reports.phrases import Result, count, moment, when
from thetapipe.reports.tables import Table, of_parts

#: The terminal shows the served figures of so many periods, and a page those of so many, and as many versions.
TERMINAL_PERIODS, PAGE_ROWS = 6, 15


def headline(status: Result) -> str:
    problems = len(status["problems"])
    state = f"{count(problems, 'thing')} need{'s' * (problems == 1)} a person" if problems else "all is well"
    return f"{status['name']}: {state}"


def facts(status: Result) -> dict[str, str]:
    """What an owner asks each morning, and the answers."""
    if not (champion := status["champion"]):
        return {}
    now = moment(status["time"])
    since = ""
    if champion["action"] == "rollback":
        since = f" A rollback restored it, {when(champion['since'], now)}: {champion['reason'].rstrip('.')}."
    elif moment(champion["since"]) - moment(champion["created"]) > timedelta(minutes=1):
        since = f" It was promoted later, {when(champion['since'], now)}."
    reported = f" It reported {listed(champion['reported'])}." if champion["reported"] else ""
    answers = {
        "Champion": f"Version {champion['version']}, trained {when(champion['created'], now)}.{since}{reported}",
        "Served scores": _served(status),
        "Last training": _training(status),
        "Last scoring": _scoring(status),
        "Inputs": _inputs(status["scoring"]),
        "Schedules": " ".join(map(_schedule, status["schedules"])),
    }
    return {question: answer for question, answer in answers.items() if answer}


def undo(status: Result) -> tuple[str, str]:
    """How to undo the last promotion: a sentence, and the command."""
    if not (way := status["undo"]):
        return ("There is no earlier champion to go back to." if status["champion"] else ""), ""
    champion = status["champion"]["version"]
    return (
        f"Go back to version {way['version']}. The next scoring redoes the rows of version {champion}.",
        way["command"],
    )


def _served(status: Result) -> str:
    if not (served := status["served"]):
        return "Not judged yet. That takes outcomes: give `data` under `evaluate`, and run it." * bool(
            status["scoring"]
        )
    text = f"On {count(served['rows'], 'row')} with outcomes: {listed(served)}."
    if (recent := served["recent"]) and recent["rows"] < served["rows"]:
        text += f" On the {recent['rows']:,} since {recent['since']}: {listed(recent)}."
    return f"{text} Judged {when(served['time'], moment(status['time']))}."


def _training(status: Result) -> str:
    if not (training := status["training"]):
        return ""
    now, run = moment(status["time"]), status["runs"].get("train")
    fates = {"champion": "promoted", "former champion": "promoted, and replaced since"}
    standing = fates.get(training["standing"], training["standing"])
    if training["standing"] in fates and not training["passed"]:
        standing += ", though it did not pass the gate"
    text = f"Version {training['version']}, {when(training['time'], now)}: {standing}. {training['reason']}"
    if run and run.get("idle") and moment(run["time"]) > moment(training["time"]):
        text += f" The run of {when(run['time'], now)} found nothing new."
    return text


def _scoring(status: Result) -> str:
    if not (scoring := status["scoring"]):
        return ""
    success = scoring["last_success"]
    text = (
        f"Succeeded {when(success['time'], moment(status['time']))}."
        if success
        else "No success is on record."
    )
    if rows := scoring["rows_by_version"]:
        newest = sorted(rows.items(), reverse=True)
        parts = [f"{held:,} by version {version}" for version, held in newest[:3]]
        parts += [f"{sum(held for _, held in newest[3:]):,} by older ones"] if newest[3:] else []
        by = f": {', '.join(parts)}" if len(rows) > 1 else f", all by version {newest[0][0]}"
        text += f" {count(sum(rows.values()), 'row')} scored{by}."
    return text + " A run is under way." * bool(scoring["running"])


def _inputs(scoring: Result | None) -> str:
    if not scoring:
        return ""
    counts = {
        "new": scoring["unscored"],
        "not whole yet": len(scoring["waiting"]),
        "held back": len(scoring["held"]),
        "bad": len(scoring["bad"]),
    }
    return (
        ", ".join(f"{files:,} {state}" for state, files in counts.items() if files) or "None is waiting"
    ) + "."


def _schedule(each: Result) -> str:
    state = (
        "overdue"
        if each["overdue"]
        else f"due by {moment(each['due']):%F %H:%M} UTC"
        if each["due"]
        else "not watched"
    )
    return f"{each['flow']} ({each['schedule']}): {state}."


def by_period(status: Result, most: int) -> Table:
    """The newest periods, the newest first."""
    periods = (status["served"] or {}).get("by_period", [])[::-1][:most]
    return of_parts(periods, {"period": "Period", "version": "Version"})


def _by_version(status: Result) -> Table:
    served = {each["version"]: each for each in (status["served"] or {}).get("by_version", [])}
    shown = [each for each in status["versions"][:-PAGE_ROWS] if each["standing"] == "champion"]
    task = task_of(*status["versions"])
    header = ["Version", "Trained", "Status", f"Reported {task.loss.name}"]
    header += ["Rows judged", f"Served {task.loss.name}", f"Served {task.quality.name}"] if served else []
    rows = []
    for each in reversed(shown + status["versions"][-PAGE_ROWS:]):
        row = [each["version"], each["created"][:10], each["standing"], task.loss.of(each)]
        if own := served.get(each["version"]):
            row += [f"{own['rows']:,}", task.loss.of(own), task.quality.of(own)]
        rows.append(row + [""] * (len(header) - len(row)))
    return header, rows


def markdown(status: Result | Sequence[Result], plots: bool = False) -> str:
    """One pipeline's status, or that of several, those that need a person first. `plots` loads Matplotlib."""
    if not isinstance(status, dict):
        ordered = sorted(status, key=lambda each: each["ok"])
        index = "\n".join(f"- {escape(headline(each))}" for each in ordered)
        pages = [markdown(each, plots) for each in ordered]
        return "\n\n---\n\n".join([section("Pipelines", index, level=1)] * (len(pages) > 1) + pages)
    way, command = undo(status)
    answers = [f"- **{question}.** {escape(answer)}" for question, answer in facts(status).items()]
    return section(
        headline(status),
        escape(f"As of {moment(status['time']):%F %H:%M} UTC."),
        *map(_problem, status["problems"]),
        "\n".join([*answers, *(f"- **Note.** {escape(note)}" for note in status["notes"])]),
        section("To undo the last promotion", escape(way), code(command), level=2),
        section(
            "Served scores over time",
            *_served_plots(status, plots),
            table(*by_period(status, PAGE_ROWS)),
            level=2,
        ),
        section("Versions", _versions_plot(status, plots), table(*_by_version(status)), level=2),
        level=1,
    )


def _problem(problem: Result) -> str:
    details = "\n".join(f"- {escape(line)}" for line in problem["details"])
    parts = [
        f"**{escape(problem['message'])}**",
        details,
        escape(problem["remedy"]),
        code(problem["command"]),
    ]
    return "\n".join(f"> {line}" for line in "\n\n".join(filter(None, parts)).split("\n"))


def _served_plots(status: Result, plots: bool) -> list[str]:
    periods = (status["served"] or {}).get("by_period", [])
    if not plots or len({each["period"] for each in periods}) < 2:
        return []
    from thetapipe.reports import status_plots

    task = task_of(*periods)
    return [
        image(f"Served {figure.name} by period", status_plots.served(periods, figure))
        for figure in (task.loss, task.quality)
        if any(each.get(figure.key) is not None for each in periods)
    ]


def _versions_plot(status: Result, plots: bool) -> str:
    loss = task_of(*status["versions"]).loss
    versions = [each for each in status["versions"] if each.get(loss.key) is not None]
    if not plots or len(versions) < 2:
        return ""
    from thetapipe.reports import status_plots

    judged = (status["served"] or {}).get("by_version", [])
    return image(f"{loss.title} by version", status_plots.by_version(versions, judged, loss))
