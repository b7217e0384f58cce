"""The event that a promotion sends, and the trigger that starts scoring on it."""

from prefect.events import DeploymentEventTrigger, emit_event
from slugify import slugify

from nncore.store.registry import Registry

PROMOTED = "thetapipe.model.promoted"


def announce_promotion(model: str, version: int, pipeline: str = "") -> None:
    url = Registry.parse(model)[0].url
    resource = {"prefect.resource.id": f"thetapipe.registry.{slugify(url)}", "prefect.resource.name": url}
    emit_event(
        PROMOTED,
        resource | ({"thetapipe.pipeline": pipeline} if pipeline else {}),
        payload={"version": version},
    )


def on_promotion(model: str, pipeline: str) -> DeploymentEventTrigger:
    """Without `model`, which only the workers know if it holds a variable, this follows the pipeline's own runs."""
    match = (
        {"prefect.resource.name": Registry.parse(model)[0].url} if model else {"thetapipe.pipeline": pipeline}
    )
    return DeploymentEventTrigger(name="score after a promotion", expect={PROMOTED}, match=match)
