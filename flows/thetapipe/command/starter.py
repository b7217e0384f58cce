"""Help with writing a pipeline file: a first one for some data, and a JSON Schema for editors."""

import json
import os
import re
from pathlib import Path
from typing import Any, get_args

from nncore.errors import UserError, without_credentials
from nncore.spec import Pipeline, Role
from thetapipe.reports.phrases import Result, count, shape

#: The file lists the roles of so many columns at most, so that it stays short.
MAX_ROLES = 20

_FILE = """\
# `thetapipe check` checks this file against the data, `run` runs it once, and `serve` keeps it running.
# Relative paths start at this file.
name: {name}
model: {model}

train:
  # {about}
{train}
  # hidden: [64]          # the units in each hidden layer
  # rejects: 0.01         # set up to 1% of bad rows aside, and go on

# score:                  # scores each file once, with the champion of that time
#   data: inbox/
#   out: scores/

# evaluate:               # labels that arrive later
#   data: outcomes/

schedule:
  train: "0 2 * * *"      # cron, or an interval such as 6h
  # score: 15m
  timezone: UTC

# notify: ${{SLACK_URL}}    # an Apprise URL, from the environment
"""


def write_starter(file: Path, job: Pipeline, plan: Result) -> None:
    """Write a pipeline file for `job`, whose data `check` has described in `plan`."""
    folder = file.absolute().parent
    data = [without_credentials(p) if "://" in p else os.path.relpath(p, folder) for p in job.train.data]
    given = {"data": data[0] if len(data) == 1 else data, "label": job.train.label, "id": job.train.id}
    lines = [f"  {key}: {_yaml(value)}" for key, value in given.items() if value]
    task = "classification" if plan["classes"] else "regression"
    lines.append(f"  {f'# task: {task}':<23} # as told from the label")
    if not job.train.id:
        lines.append("  # id: COLUMN            # names each row in the scores")
    if plan["group"]:
        lines.append(f"  # group: {_yaml(plan['group'][0])}        # as detected: rows that stay together")
    if plan["suggested_time"]:
        lines.append(
            f"  # time: {_yaml(plan['suggested_time'])}          # it orders the rows: judge the model on later ones"
        )
    roles = [
        f"  #   {_yaml(column['name'])}: {column['role']}"
        for column in plan["columns"]
        if column["role"] in get_args(Role)
    ]
    if roles:
        lines += [
            "  # roles:                # as detected; to overrule one, uncomment it and this line",
            *roles[:MAX_ROLES],
        ]
    about = f"{count(plan['rows'], 'row')}, for a {shape(plan['layers'])} network"
    text = _FILE.format(
        name=_yaml(job.name), model=_yaml(f"models/{job.name}"), about=about, train="\n".join(lines)
    )
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise UserError(f"{file} is already there. Name another with --file.") from None


def _yaml(value: object) -> str:
    plain = isinstance(value, str) and re.fullmatch(r"[\w./][\w./*-]*", value) and value != "null"
    return str(value) if plain else json.dumps(value, ensure_ascii=not str(value).isprintable())


def json_schema() -> dict[str, Any]:
    """The settings' schema, widened by the short forms that a file may use."""
    schema = Pipeline.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section["properties"] = {
            key: _or_variable(_widened(field)) for key, field in section["properties"].items()
        }
    section = schema["$defs"]["Train"]["properties"]
    section["hidden"] = {
        "description": section["hidden"]["description"],
        "type": ["integer", "string", "array"],
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _or_variable(field: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in field:
        return field
    return {
        "description": field.get("description", ""),
        "anyOf": [field, {"type": "string", "pattern": r"\$\{"}],
    }


def _widened(field: dict[str, Any]) -> dict[str, Any]:
    """One item may stand for a list, and an editor reads `label: 7` or `header: no` as no text."""
    if field.get("type") == "array":
        item = _widened(field["items"])
        return {"description": field.get("description", ""), "anyOf": [item, field | {"items": item}]}
    if "yes" in field.get("enum", []):
        return field | {"type": ["string", "boolean"], "enum": [*field["enum"], True, False]}
    if field.get("type") == "string" and "enum" not in field:
        return field | {"type": ["string", "number", "boolean"]}
    return field
