"""`thetapipe status`: how each pipeline stands, and whether it needs a person."""

from pathlib import Path

from nncore.errors import UserError, printable
from thetapipe.command.options import Json
from thetapipe.command.terminal import say, say_json, say_table
from thetapipe.pipeline_file import read_pipeline
from thetapipe.reports import status as report
from thetapipe.reports.markdown import as_page
from thetapipe.reports.phrases import Result

#: The width of the column of labels.
LABELS = 15


def status(pipelines: list[Path], /, *, html: Path | None = None, json: Json = False) -> int:
    """Tell how each pipeline stands. It needs no server, and exits with 1 if something needs a person.

    Args:
        pipelines: One or more pipeline files.
        html: Also write the status to this file, as one self-contained page with plots.
    """
    found = [_read(file) | {"file": str(file)} for file in pipelines]
    ok = all(each["ok"] for each in found)
    if json:
        say_json({"ok": ok, "pipelines": found})
    else:
        for number, each in enumerate(found):
            say(*[""] * bool(number), report.headline(each))
            _say(each)
    if html:
        title = (
            report.headline(found[0]) if len(found) == 1 else "All is well" if ok else "A person is needed"
        )
        html.write_text(printable(as_page(title, report.markdown(found, plots=True))), encoding="utf-8")
    return 0 if ok else 1


def _read(file: Path) -> Result:
    from thetapipe.status import status_of, unreadable

    try:
        written = read_pipeline(file)
        if isinstance(
            written.settings, dict
        ):  # The variables of `notify` are often known only to the service.
            written.settings.pop("notify", None)
        found = status_of(job := written.job())
        # The full check of a schedule loads Prefect, which takes seconds, so it runs only when in doubt.
        if not all(each["due"] for each in found["schedules"]) or (job.score.data and not job.score.out):
            written.checked()
    except UserError as error:
        return unreadable(file.stem, str(error))
    return found


def _say(status: Result) -> None:
    for problem in status["problems"]:
        _labelled("PROBLEM", problem["message"], *problem["details"])
        _labelled("  what to do", problem["remedy"], problem["command"])
    for question, answer in report.facts(status).items():
        _labelled(question, answer)
    for note in status["notes"]:
        _labelled("Note", note)
    header, rows = report.by_period(status, report.TERMINAL_PERIODS)
    say_table([" " * LABELS, *header], (["", *row] for row in rows))
    _labelled("To undo", *report.undo(status))


def _labelled(label: str, *lines: str) -> None:
    """Lines are never wrapped, so that a command can be copied and a message searched for."""
    for number, line in enumerate(filter(None, lines)):
        say(f"  {'' if number else label:{LABELS}}" + line.replace("\n", "\\n"))
