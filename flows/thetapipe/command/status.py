"""The `status` command."""

from pathlib import Path

from nncore.store.registry import Registry
from thetapipe.command.terminal import say
from thetapipe.pipeline_file import load_pipeline


def status(pipelines: list[Path], /) -> None:
    """Name the champion of each pipeline."""
    for job in map(load_pipeline, pipelines):
        say(f"{job.name}: version {Registry.parse(job.model)[0].resolve()} is champion.")
