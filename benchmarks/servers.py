"""A Dask cluster and a Prefect server on 127.0.0.1, each for as long as its context lasts."""

import importlib
import secrets
import subprocess
import sys
from contextlib import contextmanager

from harness import ENVIRONMENT

_SERVE = "from thetapipe.serving import server; print(server.start(ui=True), flush=True); import sys; sys.stdin.read()"


def _import_flows():
    for name in ("training.train", "scoring.piece"):
        importlib.import_module(f"nncore.{name}")


@contextmanager
def cluster(workers):
    """Yields the options that point a command at so many worker processes, of one thread each."""
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, **local) as running,
        running.get_client() as client,
    ):
        client.run(_import_flows)  # A standing cluster has done so long ago.
        yield ["--scheduler", running.scheduler_address]


@contextmanager
def prefect():
    """Yields the variables that point a command at the server."""
    password = f"admin:{secrets.token_urlsafe()}"
    environment = ENVIRONMENT | {"PREFECT_SERVER_API_AUTH_STRING": password}
    with subprocess.Popen(
        [sys.executable, "-c", _SERVE], stdin=-1, stdout=-1, env=environment, text=True
    ) as server:
        if not (url := server.stdout.readline().strip()):
            raise RuntimeError("The Prefect server did not start.")
        yield {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}
