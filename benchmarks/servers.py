"""A Prefect server on 127.0.0.1, for as long as its context lasts."""

import secrets
import subprocess
import sys
from contextlib import contextmanager

from harness import ENVIRONMENT

_SERVE = "from thetapipe.serving import server; print(server.start(ui=True), flush=True); import sys; sys.stdin.read()"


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
