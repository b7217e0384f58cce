"""`thetapipe models` and `thetapipe scores`: manage what the runs have stored."""

import logging
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from nncore.errors import UserError
from nncore.store.registry import Registry
from thetapipe.command.options import Json
from thetapipe.command.terminal import note, say, say_json, say_table
from thetapipe.jobs import whole_registry
from thetapipe.reports import report
from thetapipe.reports.figures import task_of
from thetapipe.reports.markdown import as_page
from thetapipe.reports.phrases import Result, count, shape
from thetapipe.reports.report import sentences
from thetapipe.serving import api

models = App(name="models", help="List, show, promote, import and export the versions in a registry.")
scores = App(name="scores", help="Manage a folder of scores.")

Model = Annotated[str, Parameter(help="The registry: a folder or URL. Add @7 or @latest to name a version.")]


@models.command(name="list")
def list_(*, model: Model, json: Json = False) -> None:
    """List the versions."""
    registry, _ = Registry.parse(model)
    champion, standings = registry.resolve("champion"), registry.standings()
    versions: list[Result] = [
        each | {"standing": standings[each["version"]]} for each in registry.summaries([*standings])
    ]
    if json:
        return say_json({"champion": champion, "versions": versions})
    figures = task_of(*versions).present(*versions)
    rows = [
        [
            each["version"],
            str(each["created"])[:19],
            shape(each["layers"]),
            f"{each['rows']:,}" if each.get("rows") else "",
            *(figure.of(each) for figure in figures),
            each["standing"],
        ]
        for each in versions
    ]
    titles = [figure.title for figure in figures]
    return say_table(["Version", "Created (UTC)", "Layers", "Rows", *titles, "Status"], rows)


def _as_it_stands(registry: Registry, version: int) -> Result:
    """A version's record, with its present status and the last entry of the log that concerns it."""
    record, log = registry.record(version), registry.log()
    moves = [move for move in log if version in (move["version"], move["previous"])]
    return record | {
        "champion": log[-1]["version"],
        "standing": registry.standings([version])[version],
        "last_move": moves[-1] if moves else None,
    }


@models.command
def show(*, model: Model, html: Path | None = None, json: Json = False) -> None:
    """Describe one version: by default, the champion.

    Args:
        html: Also write the version's report to this file, as one self-contained page.
    """
    registry, ref = Registry.parse(model)
    record = _as_it_stands(registry, registry.resolve(ref))
    if html:
        title = f"{Path(registry.url).name}, version {record['version']}"
        track = [each for each in registry.evaluations() if each["version"] == record["version"]]
        html.write_text(as_page(title, report.markdown(title, {"train": record}, track)), encoding="utf-8")
    if json:
        return say_json(record)
    return say(*sentences("train", record), f"Saved {record['created'][:19]} UTC.")


@models.command
def log(*, model: Model, json: Json = False) -> None:
    """Tell which version was champion when, and why."""
    registry, _ = Registry.parse(model)
    registry.resolve("latest")
    if json:
        return say_json({"log": registry.log()})
    rows = ([move["time"][:19], move["action"], move["version"], move["reason"]] for move in registry.log())
    return say_table(["Time (UTC)", "Action", "Champion", "Reason"], rows)


@models.command
def promote(*, model: Model, reason: str = "Promoted by hand.") -> None:
    """Make a version the champion, whatever the gate said.

    Args:
        reason: Why, for the log.
    """
    registry, ref = Registry.parse(model)
    if ref == "champion":
        raise UserError(f"Name the version to promote, as in --model {model}@7.")
    version = registry.resolve(ref)
    registry.promote(version, reason)
    _announce(model, version)


@models.command
def rollback(*, model: Model, reason: str = "") -> None:
    """Go back to the champion before this one.

    Args:
        reason: Why, for the log.
    """
    _announce(model, whole_registry(model, "models rollback").rollback(reason))


def _announce(model: str, version: int) -> None:
    say(f"Version {version} is the champion.")
    if api.configured():
        from thetapipe.serving.events import announce_promotion

        logging.getLogger("EventsWorker").setLevel(logging.ERROR)  # It would report its queue at the exit.
        try:
            with api.connected():
                announce_promotion(model, version)
        except UserError as error:
            note("warning", f"Scoring was not triggered. {error}")


@models.command
def prune(*, model: Model, keep: int = 10, json: Json = False) -> None:
    """Delete old versions, but never the champion or the one that a rollback restores.

    Args:
        keep: How many of the newest versions to keep besides.
    """
    removed = whole_registry(model, "models prune").prune(keep)
    return say_json({"removed": removed}) if json else say(f"Deleted {count(len(removed), 'version')}.")


@scores.command(name="prune")
def prune_scores(*, out: str) -> None:
    """Delete the superseded scores that were hidden from readers.

    Args:
        out: The folder or URL of the scores.
    """
    from nncore.store.scores import prune_superseded

    say(f"Deleted {count(prune_superseded(out), 'superseded file')}.")


@models.command(name="import")
def import_(
    weights: Path, /, *, model: Model, features: str = "", classes: str = "", json: Json = False
) -> None:
    """Save Theta1, Theta2, ... from a .mat or .npz file as a version.

    Args:
        weights: The .mat or .npz file.
        features: The input columns in order, with commas between them; or one vector column. A file that
            `models export` wrote needs neither these nor the classes.
        classes: The classes in the order of the output units, with commas between them.
    """
    from nncore.interop.weights import import_weights

    whole_registry(model, "models import")
    result = import_weights(
        weights, model, *(names.split(",") if names else [] for names in (features, classes))
    )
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
