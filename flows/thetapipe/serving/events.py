"""The event that a promotion sends, and the trigger that starts scoring on it."""

from prefect.events import DeploymentEventTrigger, emit_event
from slugify import slugify

from nncore.store.registry import Registry

PROMOTED = "thetapipe.model.promoted"


def announce_promotion(model: str, version: int) -> None:
    url = Registry.parse(model)[0].url
    resource = {"prefect.resource.id": f"thetapipe.registry.{slugify(url)}", "prefect.resource.name": url}
    emit_event(PROMOTED, resource, payload={"version": version})


def on_promotion(model: str) -> DeploymentEventTrigger:
    registry = Registry.parse(model)[0].url
    return DeploymentEventTrigger(
        name="score after a promotion", expect={PROMOTED}, match={"prefect.resource.name": registry}
    )
