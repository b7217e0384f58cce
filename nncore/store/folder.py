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

from nncore.errors import UserError, without_credentials

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)
DAY = 86_400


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
    """Whether a process is known to be dead. Of another machine's, nothing is known."""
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
    def at(url: str) -> "Folder":
        if "://" in (url := url.removeprefix("file://")):
            return RemoteFolder(url.rstrip("/"))
        return Folder(os.path.abspath(os.path.expanduser(url)))

    def shown(self, name: str = "") -> str:
        """The place as messages give it, without credentials."""
        return f"{self.url}/{name}".rstrip("/")

    def names(self, under: str = "") -> list[str]:
        """The files and folders directly under one folder, which need not exist."""
        try:
            return sorted(os.listdir(Path(self.url, under)))
        except FileNotFoundError:
            return []
        except (NotADirectoryError, PermissionError) as error:
            raise UserError(
                f"{self.shown(under)}: {error.strerror}. Name a folder that you can read."
            ) from error

    def exists(self, name: str) -> bool:
        return Path(self.url, name).exists()

    def age(self, name: str) -> float:
        """Seconds since the file was written."""
        return time.time() - Path(self.url, name).stat().st_mtime

    def open(self, name: str) -> BinaryIO:
        return Path(self.url, name).open("rb")

    def read(self, names: Sequence[str]) -> list[bytes]:
        return [Path(self.url, name).read_bytes() for name in names]

    def read_json(self, names: Sequence[str]) -> list[Any]:
        values = []
        for name, data in zip(names, self.read(names), strict=True):
            try:
                values.append(json.loads(data))
            except ValueError as error:
                raise UserError(f"{self.shown(name)} is damaged. Restore it from a backup.") from error
        return values

    def write_json(self, name: str, value: object, *, create: bool = False, durable: bool = True) -> None:
        with self.draft() as path:
            path.write_text(json.dumps(value), encoding="ascii")
            self.place(path, name, create=create, durable=durable)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A local path, out of sight, to write and then `place`. It is removed afterwards."""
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

    def seal(self, name: str) -> str:
        """Start to write a file out, without waiting. Its checksum will tell whether a power cut came first."""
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
                if has_ended(path.stem) or time.time() - path.stat().st_mtime > DAY:
                    path.unlink()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure that a retry cannot mend into a message."""
        try:
            yield
        except Exception as error:
            number = getattr(error, "errno", None)
            if number in FULL:
                raise UserError(
                    f"There is no space left to write to {self.shown()} ({os.strerror(number or 0)}). "
                    "Nothing is lost: free some space and run the same command again."
                ) from error
            # Object stores give no number, and botocore may not be there to import.
            if number in UNWRITABLE or type(error).__name__ in ("PermissionError", "NoCredentialsError"):
                raise UserError(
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


class RemoteFolder(Folder):
    """A prefix in an object store, where an upload is atomic and `create` is a conditional write."""

    @property
    def _fs(self) -> Any:
        import fsspec

        try:
            fs = fsspec.core.url_to_fs(self.url)[0]
        except (ImportError, ValueError) as error:
            raise UserError(f"Cannot open {self.shown()}: {error}. For S3, install thetapipe[s3].") from error
        fs.invalidate_cache()  # Others write here too.
        return fs

    def _paths(self, names: Sequence[str]) -> list[str]:
        root = self._fs._strip_protocol(self.url)
        return [f"{root}/{name}".rstrip("/") for name in names]

    def _path(self, name: str) -> str:
        return self._paths([name])[0]

    def shown(self, name: str = "") -> str:
        return f"{without_credentials(self.url)}/{name}".rstrip("/")

    def names(self, under: str = "") -> list[str]:
        folder = self._path(under)
        try:
            with self.explained():
                paths = self._fs.ls(folder, detail=False)
        except FileNotFoundError:
            return []
        if paths == [folder] and self._fs.isfile(folder):
            raise UserError(f"{self.shown(under)} is a file. Name a folder.")
        return sorted(path.rpartition("/")[2] for path in {path.rstrip("/") for path in paths} - {folder})

    def exists(self, name: str) -> bool:
        with self.explained():
            return bool(self._fs.exists(self._path(name)))

    def age(self, name: str) -> float:
        return time.time() - float(self._fs.modified(self._path(name)).timestamp())

    def open(self, name: str) -> BinaryIO:
        file: BinaryIO = self._fs.open(self._path(name), "rb")
        return file

    def read(self, names: Sequence[str]) -> list[bytes]:
        return self._each("cat_file", [(path,) for path in self._paths(names)])

    def place(self, draft: Path, name: str, *, create: bool = False, durable: bool = True) -> None:
        try:
            self._fs.put_file(str(draft), self._path(name), mode="create" if create else "overwrite")
        except FileNotFoundError as error:
            raise UserError(
                f"Cannot write to {self.shown()}: {error}. Create the bucket, or check its name."
            ) from error
        except OSError as error:
            # S3 refuses a lost race in more than one way, and also the retry of an upload that arrived.
            if not (create and self.exists(name)):
                raise
            if self.read([name]) != [draft.read_bytes()]:
                raise FileExistsError(self.shown(name)) from error

    def seal(self, name: str) -> str:
        return ""

    def sync(self, *names: str) -> None:
        """An upload lasts once it is acknowledged."""

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        self._each("cp_file", [self._paths(move) for move in moves])
        self.delete([name for name, _ in moves])

    def delete(self, names: Sequence[str]) -> None:
        with suppress(FileNotFoundError):
            self._each("rm_file", [(path,) for path in self._paths(names)])

    def _each(self, method: str, arguments: Sequence[Sequence[str]]) -> list[Any]:
        """Make many small requests side by side."""
        from concurrent.futures import ThreadPoolExecutor

        request = getattr(self._fs, method)
        with self.explained(), ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda given: request(*given), arguments))

    def _drafts(self) -> Path:
        drafts = Path(tempfile.gettempdir(), f"thetapipe-drafts-{os.getuid()}")
        drafts.mkdir(mode=0o700, exist_ok=True)
        if drafts.lstat().st_uid != os.getuid():
            raise UserError(f"{drafts} belongs to another user. Remove it, or set TMPDIR to another folder.")
        return drafts
