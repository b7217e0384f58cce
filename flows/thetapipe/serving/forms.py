"""Each deployment's run form, made from the settings: its schema, its first values, and what was typed into it.

Prefect's form has no editor for a mapping or a list of lists, and its number box drops commas, so that 0,01
would be read as 1. So all but switches, choices and whole numbers are text, with one item on each line.
"""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from nncore.spec import Pipeline
from thetapipe.pipeline_file import PipelineFile
from thetapipe.settings import pairs, takes_pairs
from thetapipe.variables import Key

Json = dict[str, Any]

#: These come first in their section. The others follow in the order of their declaration.
_USUAL = ("data", "label", "id", "promote", "out", "scores", "rescore", "keep", "drift", "hidden", "lambda")
_SECTIONS = {"train": ["train", "gate"], "score": ["score"], "evaluate": ["evaluate"]}
_ABOUT = "Paths start at the pipeline file. What you type is stored, so give a secret as ${NAME}."

_REASON = {
    "title": "Reason",
    "description": "Why, for the log.",
    "type": "string",
    "pattern": r"\S",
    "position": 1,
}
_VERSION = _REASON | {"title": "Version", "description": "A version's number, or latest.", "position": 0}
#: The forms of the flows that move the champion, which have no settings.
MOVES = {
    "promote": {
        "type": "object",
        "properties": {"version": _VERSION, "reason": _REASON},
        "required": ["version", "reason"],
    },
    "rollback": {"type": "object", "properties": {"reason": _REASON}, "required": ["reason"]},
}


def form(flow: str, file: PipelineFile) -> tuple[Json, Json]:
    """The schema of a deployment's parameters, and their values as the file gives them."""
    if flow in MOVES:
        return MOVES[flow], {"job": {}}
    job: Json = {
        "title": "Settings",
        "description": _ABOUT,
        "type": "object",
        "properties": {},
        "position": 0,
    }
    values: Json = {}
    steps = (
        [flow] if flow in _SECTIONS else [step for step in _SECTIONS if getattr(file.outline(), step).data]
    )
    for position, (key, field, value) in enumerate(_fields(steps or ["train"], file)):
        schemas, home = job["properties"], values
        if len(key) > 1:
            section = {"title": key[0].title(), "type": "object", "properties": {}, "position": position}
            section["description"] = Pipeline.model_fields[key[0]].annotation.__doc__
            schemas, home = schemas.setdefault(key[0], section)["properties"], values.setdefault(key[0], {})
        schemas[key[-1]] = _widget(key[-1], field, value) | {"position": position}
        home[key[-1]] = value
    if flow == "train":
        job["properties"]["model"]["description"] = "The registry: a folder or URL."
    job["required"] = [name for name, each in values.items() if name == "model" or isinstance(each, dict)]
    return {"type": "object", "properties": {"job": job}, "required": ["job"]}, {"job": values}


def submitted(file: PipelineFile, given: Json) -> tuple[Json, set[Key]]:
    """The file's settings with those of the form in their place, and the keys that were changed."""
    settings = deepcopy(file.settings)
    changed: set[Key] = set()
    shown = {key: (field, value) for key, field, value in _fields([*_SECTIONS], file)}
    # A box that was emptied is missing from its section. A section that the form lacks keeps the file's values.
    typed: dict[tuple[str, ...], Any] = {
        key: None for key in shown if key[0] in (*given, "memory", "scheduler")
    }
    for name, value in given.items():
        typed |= {(name, k): v for k, v in value.items()} if isinstance(value, dict) else {(name,): value}
    for key, value in typed.items():
        field, first = shown.get(key, (None, None))
        if value != first and (value, first) != (None, ""):
            changed.add(key)
            if len(key) > 1 and not isinstance(settings.get(key[0]), dict):
                settings[key[0]] = {}
            home = settings[key[0]] if len(key) > 1 else settings
            home[key[-1]] = _read(value, key, field) if field and isinstance(value, str) else value
    return settings, changed


def _fields(steps: list[str], file: PipelineFile) -> Iterator[tuple[tuple[str, ...], FieldInfo, Any]]:
    """The key, the declaration and the first value of each field in the form for these flows, in their order."""
    sections = [section for step in steps for section in _SECTIONS[step]]
    valid = file.outline().model_dump()
    for name in ("model", *sections, "reading", "memory", "scheduler"):
        field, written = Pipeline.model_fields[name], file.settings.get(name)
        if not (inner := getattr(field.annotation, "model_fields", None)):
            yield (name,), field, _shown(field, valid[name], written)
            continue
        fields = {each.alias or key: each for key, each in inner.items()}
        for key in sorted(fields, key=lambda key: _USUAL.index(key) if key in _USUAL else len(_USUAL)):
            yield (name, key), fields[key], _shown(fields[key], valid[name][key], (written or {}).get(key))


def _shown(field: FieldInfo, valid: Any, written: Any) -> Any:
    """A setting as the form holds it. One with a variable is shown as it is written, and never by its value."""
    if "${" in json.dumps(written):
        return _text(written)
    return valid if field.annotation in (bool, int) else _text(valid)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{name}={each}" for name, each in value.items())
    if isinstance(value, list):
        return "\n".join(",".join(map(str, v or [0])) if isinstance(v, list) else _text(v) for v in value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _widget(name: str, field: FieldInfo, value: Any) -> Json:
    kind, about = field.annotation, field.description
    widget: Json = {"type": {bool: "boolean", int: "integer"}.get(type(value), "string")}
    if get_origin(kind) is Literal and value in get_args(kind):
        widget["enum"] = list(get_args(kind))
    elif takes_pairs(field):
        about = f"{about} Give NAME=VALUE, one on each line."
    elif get_origin(kind) is list and not any(getattr(each, "max_length", 0) == 1 for each in field.metadata):
        each = "network" if name == "hidden" else "one"
        about = f"{about} Put each {each} on its own line."
    return widget | {"title": name.replace("_", " ").capitalize(), "description": about}


def _read(text: str, key: tuple[str, ...], field: FieldInfo) -> Any:
    """What a text box says, without the blanks and line breaks around it. An empty one means the default."""
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        # A tab or a space may separate the fields of a CSV file.
        return (text.strip("\r\n") or None) if key == ("reading", "separator") else None
    if takes_pairs(field):
        return pairs(lines, place(key), alone=key[-1] != "roles")
    return lines if get_origin(field.annotation) is list else text.strip()


def place(key: Key) -> str:
    return f"{'.'.join(map(str, key[:2]))} in the run's parameters"
