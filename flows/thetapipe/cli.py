"""The command. It imports the engine and Prefect only for the commands that use them."""

import signal
import sys
from functools import partial

from cyclopts import App

from nncore.errors import UserError
from nncore.spec import Pipeline
from thetapipe import jobs, options
from thetapipe.models import models
from thetapipe.summary import sentences
from thetapipe.terminal import TerminalRun, note, say, say_json

app = App(
    name="thetapipe",
    help="Train a neural network, keep every Θ as a version, and score new data on a schedule.",
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
)


def _perform(stage: str, job: Pipeline, json: bool) -> None:
    run = TerminalRun()
    with run.bar:
        result = jobs.STAGES[stage](job, run)
    if json:
        say_json(result)
    else:
        say(*sentences(stage, result))


for _name, _sections, _about in [
    ("train", ["gate"], "Train a network, save it as a version, and promote it if it passes the gate."),
    ("evaluate", [], "Judge a version on labelled rows."),
    ("score", [], "Score the files that are new or changed, into Parquet."),
]:
    _command = options.command(_name, *_sections, "reading", run=partial(_perform, _name))
    app.command(_command, name=_name, help=_about)
app.command(models)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except KeyboardInterrupt:
        note("stopped", "the same command goes on from where this one got to.")
        sys.exit(130)
    except (UserError, OSError) as error:
        note("error", error, "red")
        sys.exit(1)
