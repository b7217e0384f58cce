"""The options of `train`, `evaluate` and `score`, made from the settings so that none is written twice."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_origin

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from nncore.spec import Pipeline
from thetapipe.settings import pairs, takes_pairs, validate
from thetapipe.variables import Key

Json = Annotated[bool, Parameter(negative="", help="Print the result as one JSON object.")]


def command(*sections: str, run: Callable[[Pipeline, bool], None]) -> Callable[..., None]:
    """A command whose options are the settings of `sections`. DATA belongs to the first of them."""
    fields: dict[tuple[str, ...], FieldInfo] = {("model",): Pipeline.model_fields["model"]}
    for section in sections:
        model: Any = Pipeline.model_fields[section].annotation
        fields |= {(section, name): field for name, field in model.model_fields.items()}
    fields |= {(name,): Pipeline.model_fields[name] for name in ("memory", "scheduler")}

    def call(data: list[str], /, json: bool = False, **options: Any) -> None:
        given: dict[str, Any] = {section: {} for section in sections}
        for (*section, name), field in fields.items():
            if (value := data if name == "data" else options.get(name)) is not None:
                home = given[section[0]] if section else given
                if takes_pairs(field):
                    value = pairs(value, _flag((name,)), alone=name != "roles")
                home[field.alias or name] = value
        run(validate(given, _flag), json)

    groups = {key[:-1]: Group.create_ordered(key[0].title() if key[1:] else "Job") for key in fields}
    parameters = [_parameter(key[-1], field, groups[key[:-1]]) for key, field in fields.items()]
    json = Annotated[Json, Parameter(group=groups[()])]
    parameters.append(
        inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=json)
    )
    call.__signature__ = inspect.Signature(sorted(parameters, key=lambda p: p.kind))  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _parameter(name: str, field: FieldInfo, group: Group) -> inspect.Parameter:
    """Values stay text here: Pydantic converts them, as it does those of the pipeline file."""
    if name == "data":
        data = Annotated[list[str], Parameter(help=field.description)]
        return inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY, annotation=data)
    kind: Any = field.annotation
    about, flag = field.description, _flag((field.alias or name,))
    if takes_pairs(field):
        kind, about = list[str], f"{about} Give NAME=VALUE, once for each."
    elif get_origin(kind) is list:
        kind = list[str]
    elif kind is not bool and get_origin(kind) is not Literal:
        kind = str
    shown = str(field.default) if field.default and not field.is_required() else False
    negative = f"--no-{flag[2:]}" if field.default is True else ""
    metavar = "NUMBER" if field.annotation in (int, float) or name in ("lam", "hidden") else None
    about_it = Parameter(
        flag, help=about, group=group, negative=negative, show_default=shown, metavar=metavar
    )
    default = inspect.Parameter.empty if field.is_required() else None
    annotation = Annotated[kind | None, about_it]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _flag(key: Key) -> str:
    return "--" + str(key[:2][-1]).replace("_", "-")
