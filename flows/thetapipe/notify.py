"""Notifications through Apprise, once for each event.

Each flow keeps its present events, and who has been told of them. A fault stays among them until a run ends
without it, so it is told when it begins and again if it returns.
"""

import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from nncore.errors import printable
from nncore.spec import Pipeline
from nncore.store.folder import digest, now
from thetapipe.reports.phrases import Result, count
from thetapipe.runs import STEPS, Records, blames_inputs, failed_step, note_run, shortened
from thetapipe.settings import job_name

#: A run waits so long for all the services together.
TIMEOUT_SECONDS = 20.0
#: A flow remembers so many events, and a message spells out so many.
MAX_EVENTS, MAX_LINES = 1000, 10
#: Each kind of event and its part of the title, the most urgent first. Only the last two need nobody.
_TITLES = {
    "failure": "a run failed",
    "held": "scores are held back",
    "bad": "an input cannot be scored",
    "damage": "the training data looks damaged",
    "rollback": "rolled back",
    "promote": "a new champion",
}
_MOVES = ("rollback", "promote")
_THREAD = "thetapipe-notify"

Events = dict[str, Result]
"""By a digest of what makes it the same event: its `kind`, its `text`, and the places in `notify` that were `told`."""


def tell(job: Pipeline, results: dict[str, Result], failure: str = "", flow: str = "") -> None:
    """Record a run for `status`, and send what is new. It never raises: the run's work is done and saved.

    `flow` names the flow that ran. By default it is that of the current Prefect flow run.
    """
    try:
        flow = flow or _current_flow()
        for url in filter(None, job.notify):
            failure = failure.replace(url, "(a `notify` URL)")
    except Exception as error:
        return _warn(f"The run could not be recorded ({type(error).__name__}).")
    for work, loss in [(note_run, "The run could not be recorded"), (_notify, "Notifying failed")]:
        try:
            work(job, results, failure, flow)
        except Exception as error:  # Its message may quote a URL, so only its type is shown.
            _warn(
                f"{loss} ({type(error).__name__}). Check that the registry or the Prefect home is writable."
            )
    return None


def _current_flow() -> str:
    from prefect.runtime import flow_run

    return str(flow_run.flow_name or "pipeline")


def _warn(message: str) -> None:
    from prefect import get_run_logger
    from prefect.exceptions import MissingContextError

    try:
        get_run_logger().warning("%s", message)
    except MissingContextError:
        logging.getLogger(__name__).warning("%s", message)


def _notify(job: Pipeline, results: dict[str, Result], failure: str, flow: str) -> None:
    if not job.notify:
        return
    records, failed = Records(job), failure and failed_step(job, results, flow)
    failed = failed if failed in (*STEPS, "") else "promote"
    stored = {step: records.read(f"{step}-told").get("events", {}) for step in (*STEPS, "promote")}
    before = {step: digest(events) for step, events in stored.items()}
    present = {
        step: _updated(events, step, results.get(step), failure if step == failed else "", len(job.notify))
        for step, events in stored.items()
    }
    _deliver(job, [event for events in present.values() for event in events.values()])
    for step, events in present.items():
        if digest(events) != before[step]:
            records.write(f"{step}-told", {"events": events})


def _updated(known: Events, step: str, result: Result | None, failure: str, services: int) -> Events:
    """A step's events after this run. Without a result, nothing shows that an earlier fault has ended."""
    found = [*_events(step, result or {})]
    if failure and not blames_inputs(result or {}):
        found.append(("failure", _gist(failure), f"The run failed: {shortened(failure)}"))
    events = {digest(kind, same): {"kind": kind, "text": text, "told": []} for kind, same, text in found}
    kept = {
        key: event
        for key, event in known.items()
        if result is None or key in events or (event["kind"] in _MOVES and len(event["told"]) < services)
    }
    new = {key: event for key, event in events.items() if key not in kept}
    if result is None:
        return dict([*(kept | new).items()][-MAX_EVENTS:])
    return dict(
        [*(kept | new).items()][:MAX_EVENTS]
    )  # Known ones first, or a flood would be told on each run.


def _events(step: str, result: Result) -> Iterator[tuple[str, object, str]]:
    """Each event's kind, what makes it the same as an earlier one, and its text."""
    version = result.get("version")
    if step == "train" and (gate := result.get("gate")):
        if result.get("promoted"):
            yield "promote", version, f"Version {version} is the new champion. {shortened(gate['reason'])}"
        elif gate.get("damage"):
            text = f"Version {version} was not promoted. {shortened(gate['reason'])}"
            yield "damage", _gist(str(gate["damage"])), text
    if step == "promote" and version != result.get("previous"):
        kind, verb = (
            ("rollback", "Rolled back") if result["action"] == "rollback" else ("promote", "Promoted")
        )
        text = f"{verb} by hand: version {version} is the champion, in place of version {result['previous']}."
        yield kind, now(), f"{text} {shortened(result['reason'])}"
    for kind, key, fate in [("held", "held", "Held back"), ("bad", "failures", "Not scored")]:
        for each in result.get(key, []) if step == "score" else []:
            named = each["reason"] if each["file"] in each["reason"] else f"{each['file']}: {each['reason']}"
            yield kind, each["file"], f"{fate}: {shortened(named)}"


def _gist(message: str) -> str:
    """A message without the counts, times and request ids that differ each time that the same fault recurs."""
    return re.sub(
        r"[\w.,:+-]+", lambda word: "#" if re.search(r"\d", word[0]) else word[0], shortened(message)
    )


def _deliver(job: Pipeline, events: list[Result]) -> None:
    """Send each service one message of the events that it has not had, and note which services took it."""
    news = {place: [e for e in events if place not in e["told"]] for place in range(len(job.notify))}
    faults = {place: "did not answer in time" for place in news if news[place]}

    def send(place: int) -> None:
        fault = "could not be reached, or refused the message"
        with suppress(Exception):
            fault = _send(job.notify[place], job_name(job), news[place], fault)
        faults[place] = fault

    # A daemon thread that hangs on a service delays neither the run nor the end of its process.
    threads = [threading.Thread(target=send, args=[place], name=_THREAD, daemon=True) for place in faults]
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    for place, fault in dict(faults).items():
        if fault:
            _warn(f"Service {place + 1} under `notify` {fault}. The next run tries again.")
        for event in [] if fault else news[place]:
            event["told"].append(place)


def _send(url: str, name: str, events: list[Result], refusal: str) -> str:
    """Returns what went wrong, or nothing."""
    import apprise

    # With a time-out of its own, Apprise would send from a pool of threads that the process waits for at its end.
    service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
    if not service.add(url):
        return "is not a URL that Apprise knows: check it against Apprise's list of services"
    events = sorted(events, key=lambda event: [*_TITLES].index(event["kind"]))
    title = f"{shortened(name)}: {'; '.join(dict.fromkeys(_TITLES[event['kind']] for event in events))}"
    lines = [event["text"] for event in events[:MAX_LINES]]
    if len(events) > MAX_LINES:
        lines.append(f"And {count(len(events) - MAX_LINES, 'more event')}.")
    calm = events[0]["kind"] in _MOVES
    lines.append(f"`thetapipe status` shows {'how to undo it' if calm else 'what to do'}.")
    kind = apprise.NotifyType.INFO if calm else apprise.NotifyType.FAILURE
    # Told that the body is plain text, Apprise escapes it for each service that reads HTML or Markdown.
    sent = service.notify(_inert("\n".join(lines)), _inert(title), kind, apprise.NotifyFormat.TEXT)
    return "" if sent else refusal


def _inert(text: str) -> str:
    """Text without control characters, in which a word joiner keeps chat services from reading @ as a mention."""
    return re.sub(
        r"(?<=<)@|@(?!\d)", "@\u2060", re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", printable(text))
    )


# These libraries log the URLs that they are given, and a service's URL is its password.
for _name in (
    "apprise",
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.poolmanager",
    "urllib3.util.retry",
):
    logging.getLogger(_name).addFilter(lambda record: record.threadName != _THREAD)
