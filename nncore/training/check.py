"""Holding a pipeline against its data: the plan, and every problem that can be found. Nothing is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nncore import sources
from nncore.arrays.connect import engine_for
from nncore.arrays.engine import Engine
from nncore.arrays.machine import BASE_BYTES, budget_bytes
from nncore.errors import UserError, nearest
from nncore.evaluation.labelled import Source
from nncore.network.theta import count_parameters
from nncore.run import Noting, Run
from nncore.scoring import outputs
from nncore.spec import Input, Pipeline
from nncore.training.design import design_within_budget
from nncore.training.ingestion import ingested
from nncore.training.roles import named_columns, naming_problems
from nncore.training.train import training_files


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        problems.append(str(error))


def check(job: Pipeline, run: Run) -> dict[str, Any]:
    run, problems = Noting(run), list[str]()
    plan: dict[str, Any] = dict.fromkeys(
        ("files", "rows", "bytes", "parameters", "memory_bytes", "budget_bytes"), 0
    )
    plan |= {"columns": [], "classes": [], "layers": [], "problems": problems, "warnings": run.warnings}
    needed: list[str] = []
    label = job.evaluate.label or job.train.label
    with _noting(problems):
        plan["budget_bytes"] = budget_bytes(job.memory)
        with engine_for(job.memory, job.scheduler) as engine:
            if job.train.data or not (job.score.data or job.evaluate.data):
                with training_files(job, run) as files:
                    needed = _training(job, files, engine, run, plan)
    if job.score.data:
        with _noting(problems):
            outputs.check_places(job.score, True, run.warn)
        with _noting(problems):
            problems += _lacking(job.score, [[*needed, job.train.id, *job.score.keep]], job, run)
    if job.evaluate.data:
        with _noting(problems):
            # Served scores are judged by an id and a label alone.
            choices = [[*needed, label]] * (not job.evaluate.scores)
            choices += [[job.train.id, label]] * bool(job.evaluate.scores or (job.score.out and job.train.id))
            problems += _lacking(job.evaluate, choices, job, run)
    return plan | {"problems": list(dict.fromkeys(problems))}


def _training(
    job: Pipeline, files: list[sources.File], engine: Engine, run: Run, plan: dict[str, Any]
) -> list[str]:
    """Fill in the plan as far as the data allows, and return the columns that a model would need."""
    plan |= {"files": len(files), "bytes": sum(file.size for file in files)}
    source = Source.of_files(files, job.reading, named_columns(job.train), engine)
    if problems := naming_problems(source, job.train):
        plan["problems"] += problems
        return []
    # Read on past bad rows, so that they can all be shown.
    data = ingested(source, job.train.model_copy(update={"rejects": 1}), None, engine, run)
    skipped, plan["rows"] = data.seen.skipped, data.seen.profile.rows
    try:
        skipped.report(job.train.rejects, run)
    except UserError as error:
        plan["problems"] += [
            str(error),
            *(
                "{file}, row {row}, column {column!r}: {value!r} {reason}.".format(**e)
                for e in skipped.examples[1:]
            ),
        ]
    made = design_within_budget(data, job.train, engine, run)
    layers = made.layers
    with _noting(plan["problems"]):
        made.reserve(engine)
    fixed = max(engine.reserved, BASE_BYTES + sum(made.need))
    plan |= {
        "columns": data.roles.report(made.encoder),
        "classes": made.target.names,
        "left_out": dict(skipped.left_out),
        "members": made.members,
        "group": [spec.name for spec in data.roles.group],
        **data.findings(),
        "layers": layers,
        "parameters": count_parameters(layers),
        "memory_bytes": max(
            fixed, min(fixed + (1 + made.members) * data.encoded_bytes(made.encoder), engine.budget)
        ),
    }
    return [spec.name for spec in made.encoder.specs if not spec.optional]


def _lacking(section: Input, choices: list[list[str]], job: Pipeline, run: Run) -> list[str]:
    """The problems with the first list of columns, unless the data has all of any list."""
    with sources.listed(section, job.reading, run.warn, allow_empty=True) as files:
        found = sources.survey(files, job.reading, choices[0]).columns
    match = sources.Names(list(found)).match
    absent = [[name for name in names if name and found and not match(name)] for names in choices]
    return [
        f"{files[0].url} has no column {name!r}. {nearest(name, found)}" for name in absent[0] * all(absent)
    ]
