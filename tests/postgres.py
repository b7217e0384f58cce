"""A real PostgreSQL server on loopback, which asks for a password."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "c0rrect-h0rse"


class Server:
    def __init__(self, programs, folder):
        self.programs, self.folder = programs, folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self.run(
            "initdb",
            "--no-sync",
            "-U",
            "owner",
            "-A",
            "scram-sha-256",
            "--pwfile",
            folder / "password",
            "-E",
            "UTF8",
        )
        settings = (
            f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\nfsync = off\n"
        )
        with (folder / "data" / "postgresql.conf").open("a") as file:
            file.write(settings)
        self.control("start")

    def run(self, program, *arguments):
        command = [Path(self.programs, program), "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def control(self, action):
        self.run("pg_ctl", action, "--wait", "--mode=fast", "--log", self.folder / "log")

    def url(self, name="postgres"):
        return f"postgresql://owner:{PASSWORD}@127.0.0.1:{self.port}/{name}"


def execute(url, *statements):
    """Run statements, and return the last one's rows."""
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def ingest(url, name, table):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(name, table, mode="replace")


@contextmanager
def running():
    pytest.importorskip("adbc_driver_postgresql")
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    if not found:
        pytest.skip(
            "PostgreSQL is not installed: initdb is neither on the PATH nor under /usr/lib/postgresql."
        )
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Server(os.path.dirname(os.path.realpath(found)), Path(folder))
        try:
            yield server
        finally:
            server.control("stop")


@pytest.fixture(scope="session")
def postgres_server():
    with running() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    name = f"d{uuid.uuid4().hex}"
    execute(postgres_server.url(), f"CREATE DATABASE {name}")
    return postgres_server.url(name)
