"""Connections to databases, by URL: DuckDB for its own files, and an ADBC driver for any other."""

import importlib.util
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from nncore.errors import UserError, without_credentials
from nncore.extras import needing

#: The databases that are tested. With `query`, the scheme of any other URL names an ADBC driver.
SCHEMES = ("postgresql", "sqlite", "duckdb")
#: The seconds before each further attempt, which together outlast the restart of a server.
WAITS = (0.5, 1, 2, 4, 8)
#: A query reaches no file and no network, and DuckDB downloads nothing.
SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

#: SQLSTATEs of a lost connection, a shutdown, a lack of connections, and a transaction that lost a race.
_PASSING_STATES = re.compile(r"08...|57P0[123]|53300|40001|40P01")
#: libpq gives no SQLSTATE while it connects or once the server is gone, and the files of the others have none.
_PASSING_WORDS = re.compile(
    r"(?i)connection (refused|reset|timed out)|timeout expired|server closed the connection|no connection to the server"
    r"|terminating connection|system is (starting up|shutting down|in recovery|not yet accepting)|too many clients"
    r"|could not (send|receive) data|is the server running|unexpected eof|eof detected|temporary failure in name"
    r"|database is locked|could not set lock"
)


def scheme(url: str) -> str:
    """SQLAlchemy's postgresql+psycopg:// and Heroku's postgres:// are postgresql."""
    found = re.match(r"(?i)([a-z][a-z0-9_]*)(\+\w+)?://", url)
    name = found[1].lower() if found else ""
    return "postgresql" if name == "postgres" else name


def is_database(url: str) -> bool:
    return scheme(url) in SCHEMES


def anchored(url: str, folder: str) -> str:
    """The URL with the path of a database file made absolute.

    As in SQLAlchemy, sqlite:///a/b.db starts at the folder and sqlite:////a/b.db at the root. But three slashes
    start at the root too, where the file's folder exists only there.
    """
    if scheme(url) not in ("sqlite", "duckdb"):
        return url
    given = os.path.expanduser(url.partition("://")[2].removeprefix("/"))
    path = os.path.abspath(os.path.join(folder, given))
    if not os.path.isdir(os.path.dirname(path)) and os.path.isdir(os.path.dirname(f"/{given}")):
        path = f"/{given}"
    return f"{scheme(url)}:///{path}"


def quoted(*names: str) -> str:
    """An SQL identifier, from its parts."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


@contextmanager
def connected(url: str, *, read_only: bool) -> Iterator[Any]:
    """A DB-API connection. What may pass is raised as a ConnectionError, and any other refusal as a UserError."""
    url = anchored(url, os.getcwd())
    try:
        connection = _connection(url, read_only)
        try:
            yield connection
        finally:
            with suppress(Exception):  # Closing a lost connection must not hide why it was lost.
                connection.close()
    except Exception as error:
        # A driver's error comes through Arrow as a plain OSError or ArrowInvalid if it interrupts a stream.
        module = type(error).__module__.lstrip("_")
        if not (
            module.startswith(("adbc_", "duckdb", "pyarrow")) or (type(error) is OSError and not error.errno)
        ):
            raise
        message = f"{without_credentials(url)}: {_cause(error)}"
        if _PASSING_STATES.fullmatch(getattr(error, "sqlstate", None) or "") or _PASSING_WORDS.search(
            str(error)
        ):
            raise ConnectionError(message) from None
        raise UserError(message) from None


def retried[T](work: Callable[[], T], warn: Callable[[str], None]) -> T:
    """Do some work again from its start, if it loses its connection."""
    for wait in WAITS:
        try:
            return work()
        except ConnectionError as error:
            if wait == WAITS[0]:
                warn(f"{error} Trying again for {sum(WAITS):.0f} s.")
            time.sleep(wait)
    return work()


def _connection(url: str, read_only: bool) -> Any:
    name, rest = scheme(url), url.partition("://")[2]
    if name in ("sqlite", "duckdb") and read_only and not os.path.isfile(rest[1:]):
        raise UserError(f"There is no database at {rest[1:]}. Check the path.")
    if name == "duckdb":
        import duckdb

        return duckdb.connect(rest[1:], read_only=read_only, config={**SEALED})
    if name not in SCHEMES and not importlib.util.find_spec(f"adbc_driver_{name}"):
        raise UserError(
            f"{without_credentials(url)} needs an ADBC driver. Install it with: pip install adbc-driver-{name}"
        )
    with needing("sql", f"A {name} database"):
        driver = importlib.import_module(f"adbc_driver_{name}.dbapi")
    if name == "sqlite":
        return driver.connect(f"file:{quote(rest[1:])}?mode={'ro' if read_only else 'rwc'}")
    if name != "postgresql":
        return driver.connect(url)
    # Without a time-out, a host that does not answer would hold a nightly job for good.
    timeout = "" if "connect_timeout" in rest else f"{'&' if '?' in rest else '?'}connect_timeout=20"
    connection = driver.connect(f"postgresql://{rest}{timeout}")
    if read_only:
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
    return connection


def _cause(error: Exception) -> str:
    """The driver's words on one line, less the query and its codes."""
    text = re.sub(
        r"^[A-Z_]+: |\[(libpq|SQLite)\] |Query was: .*|\. SQLSTATE: .*", "", str(error), flags=re.DOTALL
    )
    return without_credentials(" ".join(text.split())).rstrip(".") + "."
