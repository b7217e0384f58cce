"""Settings as users give them, made into a job: validated, with paths anchored and mistakes explained."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from nncore import database
from nncore.errors import UserError, nearest, without_credentials
from nncore.spec import Pipeline
from thetapipe.variables import Key, filled, has_variable

#: An error lists so many mistakes at most, so that it fits on a screen.
MAX_MISTAKES = 20

_EXPECTED = {
    "missing": "it is required",
    "model_type": "expected settings, one `key: value` on each indented line",
    "string_type": "expected one value",
}


def resolved(given: Any, place: Callable[[Key], str], folder: Path | None = None) -> Pipeline:
    """The job as this process runs it: with its variables filled in, and its paths started at `folder`."""
    job = validate(filled(given, place), place, written=given)
    return _anchored(job, folder, place) if folder else job


def outlined(given: Any, place: Callable[[Key], str], folder: Path | None = None) -> Pipeline:
    """The job as far as this process knows it. An unset variable stays in a text; other settings keep their default."""

    def known(settings: Any, model: Any) -> Any:
        if not (isinstance(settings, dict) and hasattr(model, "model_fields")):
            return settings if model in (str, list[str]) or not has_variable(settings) else None
        kinds = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        return {name: known(value, kinds.get(name)) for name, value in settings.items()}

    job = validate(known(filled(given, place, keep_unset=True), Pipeline), place, written=given)
    return _anchored(job, folder, place) if folder else job


def validate(given: Any, place: Callable[[Key], str], written: Any = None) -> Pipeline:
    """The job, or one error with a line for each mistake.

    `place` says where a key was given. `written` has the settings before their variables were filled in.
    """
    try:
        return Pipeline.model_validate(given)
    except ValidationError as error:
        causes: dict[str, list[str]] = {}
        for detail in error.errors():
            key, cause = _explain(detail, written)
            causes.setdefault(place(key), []).append(cause)
        lines = [f"{where}: {'; or '.join(dict.fromkeys(found))}" for where, found in causes.items()]
        raise UserError("\n".join(lines[:MAX_MISTAKES])) from None


def _explain(detail: ErrorDetails, written: Any) -> tuple[Key, str]:
    key, value = detail["loc"], detail["input"]
    cause = _EXPECTED.get(detail["type"], detail["msg"].removeprefix("Value error, "))
    cause = cause.replace("Input should be", "expected").split(", unable to")[0]
    if detail["type"] == "value_error" and isinstance(value, dict):
        for name in value:
            if cause.startswith(repr(name)):
                return (*key, name), _misplaced(name) or cause
    if isinstance(value, dict | list):
        return key, cause
    for part in key:
        written = written.get(part) if isinstance(written, dict) else written
    if has_variable(written):  # Its value may be a secret.
        return key, f"{cause}, which {without_credentials(str(written))[:60]} does not give"
    cause += f", not {without_credentials(str(value))[:60]!r}"
    if detail["type"] == "literal_error":
        hint = nearest(str(value), detail["ctx"]["expected"].split("'")[1::2])
        cause += f". {hint}" if hint.endswith("?") else ""
    return key, cause


def _misplaced(name: str) -> str:
    """Where a real setting belongs, when it stands in another section."""
    homes = ["at the top"] if name in Pipeline.model_fields else []
    for section, field in Pipeline.model_fields.items():
        inner = getattr(field.annotation, "model_fields", {})
        if name in [setting.alias or key for key, setting in inner.items()]:
            homes.append(f"under `{section}:`")
    return f"{name!r} is not a setting here. It belongs {' or '.join(homes)}." if homes else ""


def _anchored(job: Pipeline, folder: Path, place: Callable[[Key], str]) -> Pipeline:
    """The job with its relative paths started at `folder`, so that it means the same anywhere."""

    def path(text: str, *key: str) -> str:
        if "\n" in (text := text.strip("\r\n")):
            raise UserError(f"{place(key)}: this path has several lines. Give one path.")
        if not text or "://" in text:
            return database.anchored(text, str(folder))
        whole = os.path.normpath(os.path.join(folder, os.path.expanduser(text)))
        if (bare := re.match(r"\$([A-Za-z_]\w*)", text)) and not (folder / Path(text).parts[0]).exists():
            raise UserError(f"{place(key)}: a variable needs braces. Write ${{{bare[1]}}}.")
        return whole

    given = job.model_dump()
    given["model"], given["score"]["out"] = path(job.model, "model"), path(job.score.out, "score", "out")
    given["score"]["to"] = database.anchored(job.score.to, str(folder))
    given["evaluate"]["scores"] = path(job.evaluate.scores, "evaluate", "scores")
    for section in ("train", "score", "evaluate"):
        given[section]["data"] = [path(text, section, "data") for text in given[section]["data"]]
    return Pipeline.model_validate(given)


def takes_pairs(field: FieldInfo) -> bool:
    kinds = (field.annotation, *get_args(field.annotation))
    return any(get_origin(get_args(k)[0] if get_origin(k) is Annotated else k) is dict for k in kinds)


def pairs(values: list[str], place: str, alone: bool) -> dict[str, str] | str:
    """A mapping that was typed as NAME=VALUE. With `alone`, the setting also takes one word instead."""
    if all("=" in value for value in values):
        return {name.strip(): value.strip() for name, value in (each.rsplit("=", 1) for each in values)}
    if len(values) > 1 or not alone:
        raise UserError(f"{place}: expected NAME=VALUE, as in zip=category or yes=3.")
    return values[0]


def job_name(job: Pipeline) -> str:
    """The job's name, or else its registry's."""
    return job.name or Path(without_credentials(job.model)).name.partition("@")[0]
