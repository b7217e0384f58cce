"""Prefect flows and the command line. The flows, and so Prefect, are imported on first use."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thetapipe.flows import evaluate, pipeline, score, train
    from thetapipe.pipeline_file import load_pipeline
    from thetapipe.serving.prefect_flows import promote, rollback

__all__ = ["evaluate", "load_pipeline", "pipeline", "promote", "rollback", "score", "train"]

# Prefect starts to report usage as soon as it is imported, so this cannot wait for a server to start.
if os.environ.get("PREFECT_SERVER_ANALYTICS_ENABLED", "").lower() not in ("1", "true"):
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'thetapipe' has no attribute {name!r}")
    return getattr(
        import_module(
            "thetapipe." + ("pipeline_file" if name == "load_pipeline" else "serving.prefect_flows")
        ),
        name,
    )
