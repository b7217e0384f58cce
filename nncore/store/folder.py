"""A local folder or an fsspec URL, in which a file appears whole or not at all."""

import errno
import hashlib
import json
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from xxhash import xxh3_128

from nncore.errors import UserError, printable

#: The error numbers of a full disk, and of a place that may not be written to.
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)
DAY = 86_400
#: A draft of another machine's process counts as abandoned at this age. No single file takes so long to write.
DRAFT_SECONDS = DAY


class Unusable(UserError):
    """A folder cannot be read or written. No input is to blame."""


class Damaged(UserError):
    """A file of thetapipe's own does not hold what was written to it."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def digest(*values: object) -> str:
    """A short name for some JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def check_format(found: int, known: int, place: str) -> None:
    if found > known:
        raise UserError(
            f"{place} is in format {found}, but this thetapipe reads up to {known}. Upgrade thetapipe."
        )


def parsed(data: bytes, **fields: type) -> dict[str, Any] | None:
    """A JSON object that has these fields with these types, or None if the bytes are anything else."""
    try:
        value = json.loads(data)
    except ValueError:
        return None
    whole = isinstance(value, dict) and all(isinstance(value.get(key), kind) for key, kind in fields.items())
    return dict(value) if whole else None


@cache
def _machine() -> str:
    """A name shared by the processes that can see each other's ids. Each container has its own."""
    try:
        return digest(Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid"))
    except OSError:
        return digest(socket.gethostname(), uuid.getnode())


def this_process() -> str:
    return f"{_machine()}-{os.getpid()}"


def has_ended(process: str) -> bool:
    """Whether a process is known to be dead. One on another machine never is."""
    import psutil

    machine, _, pid = process.partition("-")
    try:
        return machine == _machine() and psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass(frozen=True)
class Folder:
    """A local folder. Names are relative to it, with `/` between their parts."""

    url: str

    @staticmethod
    def at(url: str) -> Folder:
        if "://" in (url := url.removeprefix("file://")):
            from nncore.store.remote import RemoteFolder

            return RemoteFolder(url.rstrip("/"))
        return Folder(os.path.abspath(os.path.expanduser(url)))

    def shown(self, name: str = "") -> str:
        """The place as messages give it, without credentials."""
        return printable(f"{self.url}/{name}".rstrip("/"))

    def names(self, under: str = "") -> list[str]:
        """The files and folders directly under one folder, which need not exist."""
        try:
            return sorted(os.listdir(Path(self.url, under)))
        except FileNotFoundError:
            return []
        except (NotADirectoryError, PermissionError) as error:
            raise Unusable(
                f"{self.shown(under)}: {error.strerror}. Name a folder that you can read."
            ) from error

    def sizes(self, under: str = "") -> dict[str, int]:
        """The bytes of each of `names`."""
        return {name: Path(self.url, under, name).lstat().st_size for name in self.names(under)}

    def exists(self, name: str) -> bool:
        return Path(self.url, name).exists()

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return file.seek(0, os.SEEK_END)

    def age(self, name: str) -> float:
        """Seconds since the file was written."""
        return time.time() - Path(self.url, name).stat().st_mtime

    def open(self, name: str) -> BinaryIO:
        return Path(self.url, name).open("rb")

    def read(self, names: Sequence[str]) -> list[bytes]:
        return [Path(self.url, name).read_bytes() for name in names]

    def read_json(self, names: Sequence[str], **fields: type) -> list[dict[str, Any]]:
        """One object from each file, which must have these fields with these types."""
        values = [parsed(data, **fields) for data in self.read(names)]
        if None in values:
            raise Damaged(f"{self.shown(names[values.index(None)])} is damaged. Restore it from a backup.")
        return [value for value in values if value is not None]

    def write_json(self, name: str, value: object, *, create: bool = False, durable: bool = True) -> None:
        with self.draft() as path:
            path.write_text(json.dumps(value), encoding="ascii")
            self.place(path, name, create=create, durable=durable)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A local path that readers do not see, to write and then `place`. It is removed afterwards."""
        drafts = self._drafts()
        path = drafts / f"{this_process()}.{uuid.uuid4().hex}"
        with self.explained():
            drafts.mkdir(parents=True, exist_ok=True)
            try:
                yield path
            finally:
                path.unlink(missing_ok=True)

    def place(self, draft: Path, name: str, *, create: bool = False, durable: bool = True) -> None:
        """Make a draft visible in one step. With `create`, FileExistsError if the name is taken.

        `durable` keeps the content whole through a power cut. The name itself lasts after `sync`.
        """
        target = Path(self.url, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if durable:
            _fsync(draft)
        (os.link if create else os.replace)(draft, target)

    def require_create(self) -> None:
        """Refuse a place where `create` cannot work, before work is spent on what is to be saved there."""
        existing = next(path for path in Path(self.url, "_").parents if path.exists())
        with self.explained(), tempfile.TemporaryDirectory(prefix=".thetapipe-", dir=existing) as trial:
            Path(trial, "a").touch()
            try:
                os.link(Path(trial, "a"), Path(trial, "b"))
            except OSError as error:
                if error.errno in FULL:
                    raise
                raise Unusable(
                    f"The file system of {self.shown()} has no hard links ({error.strerror}), which a "
                    "registry needs. Name a folder on another disk, or an object store."
                ) from error

    def require_move(self) -> None:
        """Refuse a place where `move` cannot work. Every local file system can rename."""

    def seal(self, name: str) -> str:
        """Start to flush a file to disk, without waiting. Returns its checksum, which reveals a later power cut."""
        with Path(self.url, name).open("rb") as file:
            checksum = hashlib.file_digest(file, xxh3_128)
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return checksum.hexdigest()

    def sync(self, *names: str) -> None:
        """Make these files, and the names in these folders, last through a power cut."""
        for name in names:
            with self.explained(), suppress(FileNotFoundError):
                _fsync(Path(self.url, name))

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        with self.explained():
            for name, target in moves:
                Folder.place(self, Path(self.url, name), target, durable=False)

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            Path(self.url, name).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove the drafts of processes that were killed."""
        for path in self._drafts().glob("*-*.*"):
            with suppress(FileNotFoundError):
                if has_ended(path.stem) or time.time() - path.stat().st_mtime > DRAFT_SECONDS:
                    path.unlink()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure that a retry cannot fix into a message."""
        try:
            yield
        except Exception as error:
            number = getattr(error, "errno", None)
            if number in FULL:
                raise Unusable(
                    f"There is no space left to write to {self.shown()} ({os.strerror(number or 0)}). "
                    "Nothing is lost: free some space and run the same command again."
                ) from error
            # Object stores give no number, and botocore may not be there to import.
            if number in UNWRITABLE or type(error).__name__ in ("PermissionError", "NoCredentialsError"):
                raise Unusable(
                    f"Cannot use {self.shown()}: {error}. Check the path and your access to it."
                ) from error
            raise

    def _drafts(self) -> Path:
        return Path(self.url, "_thetapipe", "drafts")


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
