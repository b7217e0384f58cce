"""The tables of docs/pipeline.md, made from the settings. Run this file to bring the page up to date."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from nncore.spec import Pipeline

PAGE = Path(__file__).parents[2] / "docs/pipeline.md"
MARK = "<!-- The rest is made from nncore/spec.py by `python tests/flows/reference.py`. -->\n"


def values(kind):
    """What a setting may hold, in words."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in inner)
    if origin is list:
        return "one or a list"
    if origin is dict:
        return f"name: {values(inner[1])}"
    if hasattr(kind, "__metadata__"):
        return values(inner[0])
    plain = {str: "text", int: "whole number", float: "number", bool: "`true`, `false`"}
    return plain.get(kind) or ", or ".join(map(values, inner))


def table(title, model):
    lines = [
        f"## {title}\n",
        f"{model.__doc__}\n",
        "| Key | Values | Default | Meaning |",
        "|---|---|---|---|",
    ]
    for name, field in model.model_fields.items():
        if field.description:
            default = "" if field.default in ("", [], {}) else f"`{field.default}`"
            default = (
                "required"
                if field.is_required()
                else default.replace("True", "true").replace("False", "false")
            )
            lines.append(
                f"| `{field.alias or name}` | {values(field.annotation)} | {default} | {field.description} |"
            )
    return "\n".join(lines)


def current():
    sections = {f"`{name}`": f.annotation for name, f in Pipeline.model_fields.items() if not f.description}
    tables = [table(title, model) for title, model in {"At the top": Pipeline, **sections}.items()]
    return PAGE.read_text(encoding="utf-8").split(MARK)[0] + MARK + "\n" + "\n\n".join(tables) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current(), encoding="utf-8")
