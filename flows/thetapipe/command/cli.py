"""The command. It imports the engine and Prefect only for the commands that use them."""

import atexit
import gc
import io
import json as jsonlib
import logging
import os
import signal
import sys
import traceback
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter
from cyclopts.types import Port

from nncore.errors import Unfinished, UserError, may_pass, without_credentials
from nncore.spec import Pipeline
from thetapipe import jobs
from thetapipe.command import options, starter
from thetapipe.command.models import models, scores
from thetapipe.command.options import Json
from thetapipe.command.status import status
from thetapipe.command.terminal import TerminalRun, hide_library_warnings, note, say, say_json, say_table
from thetapipe.pipeline_file import PipelineFile, load_pipeline, read_pipeline
from thetapipe.reports import tables
from thetapipe.reports.phrases import Result
from thetapipe.reports.report import sentences
from thetapipe.reports.training import findings, plan_sentences
from thetapipe.serving import api

app = App(
    name="thetapipe",
    help="Train a neural network, keep every Θ as a version, and score new data on a schedule.",
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
)
app.register_install_completion_command()
app.command(models)
app.command(scores)
app.command(status)

#: Allocations between collections. Imports make many objects and no garbage, and arrays are freed at once.
GC_THRESHOLD = 100_000

File = Annotated[Path, Parameter(help="The pipeline file.")]


@app.command
def run(
    pipeline: File, /, *, only: Literal["train", "score", "evaluate"] | None = None, json: Json = False
) -> None:
    """Train, gate and score, as one Prefect flow run.

    Args:
        only: Run just this flow, as `score` after a rollback.
    """
    file = read_pipeline(pipeline)
    with ExitStack() as stack:
        try:
            job = file.checked()
            with TerminalRun() as terminal:
                terminal.progress("Starting Prefect", 0, 0)
                stack.enter_context(api.connected())
        except Exception as error:  # From here on, the flow run tells of its own end.
            from thetapipe.notify import tell

            with suppress(UserError):
                tell(
                    file.outline(anchored=True),
                    {},
                    without_credentials(_explained(error)),
                    only or "pipeline",
                )
            raise
        _perform(only or "pipeline", job, json, file)


@app.command
def check(pipeline: File, /, *, json: Json = False) -> int:
    """Check a pipeline file against the data and print the plan. Nothing is written."""
    plan = _plan(load_pipeline(pipeline))
    if json:
        say_json(plan)
    else:
        say_table(*tables.columns(plan))
        say(*plan_sentences(plan))
    for problem in plan["problems"]:
        note("problem", f"{pipeline}: {problem}", "red")
    return 1 if plan["problems"] else 0


@app.command
def serve(pipelines: list[Path], /, *, port: Port = 4200) -> None:
    """Serve the files' deployments and schedules, with a Prefect server and its UI if none is configured.

    Args:
        pipelines: One or more pipeline files.
        port: The port of that server, on 127.0.0.1.
    """
    files = [read_pipeline(path) for path in pipelines]
    from thetapipe.serving import deployments

    deployments.serve(files, port)


@app.command
def deploy(pipeline: File, /, *, pool: str) -> None:
    """Register the file's deployments on a Prefect work pool.

    Args:
        pool: The name of a work pool that exists.
    """
    file = read_pipeline(pipeline)
    from thetapipe.serving import deployments

    deployments.deploy(file, pool)


@app.command
def init(data: list[str], /, *, label: str = "", id: str = "", file: Path = Path("pipeline.yaml")) -> None:
    """Write a short, commented pipeline file for some data.

    Args:
        data: Files, folders, globs or URLs to train on.
        label: The column to predict.
        id: The column that identifies a row.
        file: The file to write.
    """
    name = Path(without_credentials(data[0]).split("*")[0]).name.split(".")[0] or "model"
    train = {"data": data, "label": label, "id": id}
    job = Pipeline.model_validate({"name": name, "model": str(file.parent / "models" / name), "train": train})
    plan = _plan(job)
    if not plan["layers"]:
        raise UserError("\n".join(plan["problems"]))
    starter.write_starter(file, job, plan)
    for problem in plan["problems"]:
        note("problem", problem, "red")
    say(*findings(plan), f"Wrote {file}. Next: thetapipe run {file}")


@app.command
def schema() -> None:
    """Print the JSON Schema of pipeline files, for editors."""
    say(jsonlib.dumps(starter.json_schema(), indent=2))


def _plan(job: Pipeline) -> Result:
    from nncore.training.check import check

    with TerminalRun() as terminal:
        return check(job, terminal)


def _perform(name: str, job: Pipeline, json: bool, file: PipelineFile | None = None) -> None:
    from nncore.arrays.machine import keep_freed_memory

    keep_freed_memory()
    if name == "train":
        jobs.whole_registry(job.model, name)
    try:
        with TerminalRun() as terminal:
            orchestrated = name == "pipeline" or api.configured()
            result = _as_flow(name, job, file, terminal) if orchestrated else jobs.FLOWS[name](job, terminal)
    except Unfinished as unfinished:
        _print(name, {"score": unfinished.result} if name == "pipeline" else unfinished.result, json)
        raise
    _print(name, result, json)


def _print(name: str, result: Result, json: bool) -> None:
    if json:
        return say_json(result)
    results = result if name == "pipeline" else {name: result}
    if name == "evaluate":
        for table in tables.OF_EVALUATION:
            say_table(*table(result), end="\n")
    return say(*(line for flow, each in results.items() for line in sentences(flow, each)))


def _as_flow(name: str, job: Pipeline, file: PipelineFile | None, terminal: TerminalRun) -> Result:
    terminal.progress("Starting Prefect", 0, 0)
    from thetapipe import flows
    from thetapipe.serving import tasks

    # The terminal has the bar, the warnings and the summary. Prefect's own lines go to its UI.
    for handler in logging.getLogger().handlers:
        handler.setLevel(logging.CRITICAL)
    tasks.watcher.set(terminal)
    # Prefect records a file as it is written, and so never sees the values of its variables.
    return dict(getattr(flows, name)(*([{}, file._asdict()] if file else [job])))


for _name, _sections, _about in [
    ("train", ["gate"], "Train a network, save it as a version, and promote it if it passes the gate."),
    ("evaluate", [], "Evaluate a version on labelled rows."),
    ("score", [], "Score the files that are new or changed, into Parquet."),
]:
    _command = options.command(_name, *_sections, "reading", run=partial(_perform, _name))
    app.command(_command, name=_name, help=_about)


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(gc.freeze)  # This skips the last collection over everything that was imported.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    hide_library_warnings()
    try:
        app(sys.argv[1:])
    except KeyboardInterrupt:
        note("stopped", "on request.")
        sys.exit(130)
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        note("error", without_credentials(_explained(error)), "red")
        sys.exit(1)


def _explained(error: Exception) -> str:
    if isinstance(error, UserError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Give a smaller --memory or --hidden."
    cause = f"{type(error).__name__}: {error}".rstrip(".")
    if may_pass(error):
        return f"{cause}. Check the connection, and run the same command again."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{cause}. This is a fault in thetapipe ({Path(place.filename).name}, line {place.lineno}). Please report it."
