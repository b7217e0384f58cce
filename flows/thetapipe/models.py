"""`thetapipe models`: look at a registry, and move its champion."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from nncore.errors import UserError
from thetapipe.options import Json
from thetapipe.summary import measures, sentences, shape
from thetapipe.terminal import say, say_json, say_table

if TYPE_CHECKING:
    from nncore.store.registry import Registry

models = App(name="models", help="List, show, promote, import and export the versions in a registry.")

Model = Annotated[str, Parameter(help="The registry: a folder or URL. Add @7 or @latest to name a version.")]


def _open(model: str) -> tuple["Registry", str]:
    from nncore.store.registry import Registry

    return Registry.parse(model)


@models.command(name="list")
def list_(*, model: Model, json: Json = False) -> None:
    """List the versions."""
    registry, _ = _open(model)
    champion, versions = registry.resolve("champion"), registry.summaries()
    if json:
        return say_json({"champion": champion, "versions": versions})
    rows = [
        [
            each["version"],
            str(each["created"])[:19],
            shape(each["layers"]),
            f"{each['rows']:,}" if each.get("rows") else "",
            *(measures(each).get(name, "") for name in ("accuracy", "log loss")),
            "champion" if each["version"] == champion else "",
        ]
        for each in versions
    ]
    return say_table(["version", "created (UTC)", "layers", "rows", "accuracy", "log loss", ""], rows)


@models.command
def show(*, model: Model, json: Json = False) -> None:
    """Describe one version: by default, the champion."""
    registry, ref = _open(model)
    record = registry.record(registry.resolve(ref))
    return say_json(record) if json else say(*sentences("train", record))


@models.command
def promote(*, model: Model, reason: str = "Promoted by hand.") -> None:
    """Make a version the champion, whatever the gate said.

    Args:
        reason: Why, for the log.
    """
    registry, ref = _open(model)
    if ref == "champion":
        raise UserError(f"Name the version to promote, as in --model {model}@7.")
    version = registry.resolve(ref)
    registry.promote(version, reason)
    say(f"Version {version} is the champion.")


@models.command
def rollback(*, model: Model) -> None:
    """Go back to the champion before this one."""
    say(f"Version {_open(model)[0].rollback()} is the champion.")


@models.command(name="import")
def import_(weights: Path, /, *, model: Model, features: str, classes: str, json: Json = False) -> None:
    """Save Theta1, Theta2, ... from a .mat or .npz file as a version.

    Args:
        weights: The .mat or .npz file.
        features: The input columns in order, with commas between them; or one vector column.
        classes: The classes in the order of the output units, with commas between them.
    """
    from nncore.interop.weights import import_weights

    result = import_weights(weights, model, features.split(","), classes.split(","))
    return say_json(result) if json else say(f"Imported {weights} as version {result['version']}.")


@models.command
def export(file: Path, /, *, model: Model) -> None:
    """Write a version as .onnx, with its encoding, or as .npz or .mat.

    Args:
        file: The file to write. Its ending chooses the format.
    """
    from nncore.interop.export import export

    export(file, model)
    say(f"Wrote {file}.")
