"""The Prefect server that thetapipe starts: loopback only, behind a password, closed to other origins.

It is a process of its own, which prints its port when it is ready and ends when its standard input
closes. So it never outlives its parent, however that ends.
"""

import atexit
import os
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import locket
from prefect.settings import get_current_settings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from nncore.errors import UserError

#: A stopping server waits so long for open requests, as a UI's sockets never close; and is killed after so long.
DRAIN_SECONDS, STOP_SECONDS = 3, 15


def own_file(name: str) -> Path:
    """A path in thetapipe's part of the Prefect home, which only its owner can enter."""
    folder = get_current_settings().home / "thetapipe"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / name


def password() -> tuple[str, str]:
    """The server's password, and where its owner can find it."""
    given = get_current_settings().server.api.auth_string
    if given and given.get_secret_value():
        return given.get_secret_value(), "PREFECT_SERVER_API_AUTH_STRING"
    file = own_file("password")
    with locket.lock_file(own_file("password.lock")):
        file.touch(mode=0o600)
        if not file.read_text().strip():
            file.write_text(f"admin:{secrets.token_urlsafe(24)}\n")
        return file.read_text().strip(), str(file)


@cache
def start(port: int = 0, *, ui: bool = False) -> str:
    """Start a server for as long as this process lives, and give the URL of its API."""
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    environment = {
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(own_file("ui")),  # Else it writes into site-packages.
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # Leases in memory die with the server, and their slots would then be held for good.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "5",
        # Runs that ended over 90 days ago are deleted, with their logs and reports.
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs" if ui else "events",
        **os.environ,
        **settings,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_API_AUTH_STRING": password()[0],
    }
    command = [sys.executable, "-P", "-m", __name__, str(port), "ui" if ui else "embedded"]
    with own_file("server.log").open("a") as log:
        # In a session of its own, Ctrl-C spares it until the runs have recorded how they ended.
        process = subprocess.Popen(
            command, env=environment, stdin=-1, stdout=-1, stderr=log, text=True, start_new_session=True
        )
    assert process.stdout
    if not (answer := process.stdout.readline().strip()).isdigit():
        raise UserError(answer or f"The Prefect server did not start. The cause is in {log.name}.")
    atexit.register(_stop, process)
    for name in ("NO_PROXY", "no_proxy"):  # A proxy must not be sent the password.
        os.environ[name] = ",".join(filter(None, [os.getenv(name) or os.getenv("NO_PROXY"), "127.0.0.1"]))
    return f"http://127.0.0.1:{answer}/api"


def _stop(process: subprocess.Popen[str]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=STOP_SECONDS)
    process.kill()


def same_origin_only(app: ASGIApp) -> ASGIApp:
    """Refuse requests that another site's page makes, also through a name that it points at loopback."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            own = f"http://{headers.get('host', '')}"
            if urlsplit(own).hostname not in ("127.0.0.1", "localhost") or headers.get("origin", own) != own:
                return await PlainTextResponse("Foreign origins are refused.", 403)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def _serve(port: int, ui: bool) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        remedy = "Choose another with --port, or set PREFECT_API_URL to use the server that is there."
        return print(f"Port {port}: {os.strerror(error.errno or 0)}. {remedy}")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with locket.lock_file(own_file("start.lock")):  # First starts race in the migrations.
                await super().startup(sockets)
            if self.started:
                threading.Thread(target=self.follow_parent, daemon=True).start()

        def follow_parent(self) -> None:
            with suppress(OSError):
                print(listener.getsockname()[1], flush=True)
                os.read(sys.stdin.fileno(), 1)
            self.should_exit = True

    app = same_origin_only(create_app(ephemeral=not ui, final=True))
    return Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=DRAIN_SECONDS)).run(
        [listener]
    )


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "ui")
