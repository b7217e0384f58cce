"""Which Prefect API a command talks to: the configured one, or else a server of its own."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nncore.errors import UserError, without_credentials


def configured() -> bool:
    """Whether Prefect has an API URL, found where Prefect looks for it but without its slow import."""
    variables: dict[str, Any] = dict(os.environ)
    if Path(".env").is_file():
        from dotenv import dotenv_values

        variables = dotenv_values(".env") | variables
    if "PREFECT_API_URL" in variables:
        return bool(variables["PREFECT_API_URL"])
    project = _toml("pyproject.toml").get("tool", {}).get("prefect", {})
    local = _toml("prefect.toml")
    if any(table.get("api", {}).get("url") for table in (local, project)):
        return True
    path = variables.get("PREFECT_PROFILES_PATH") or (project | local).get("profiles_path")
    profiles = _toml(path or Path(os.getenv("PREFECT_HOME") or "~/.prefect", "profiles.toml"))
    active = os.getenv("PREFECT_PROFILE") or profiles.get("active")
    return bool(profiles.get("profiles", {}).get(active, {}).get("PREFECT_API_URL"))


def _toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8"))
    except OSError, ValueError:
        return {}


@contextmanager
def connected(port: int = 0, *, ui: bool = False) -> Iterator[bool]:
    """Point Prefect at an API that answers. Yields whether that is a server of thetapipe's own."""
    from httpx import HTTPError, InvalidURL
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings, temporary_settings

    if url := get_current_settings().api.url:
        try:
            with get_client(sync_client=True) as client:
                client.hello()
        except (HTTPError, InvalidURL) as error:
            raise UserError(
                without_credentials(
                    f"The Prefect API at {url} cannot be used: {str(error).splitlines()[0]}. "
                )
                + "Check PREFECT_API_URL, and the password in PREFECT_API_AUTH_STRING or the API key."
            ) from None
        yield False
        return
    from thetapipe.serving import server

    with temporary_settings({"api.url": server.start(port, ui=ui), "api.auth_string": server.password()[0]}):
        yield True
