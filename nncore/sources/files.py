"""Which files a DATA argument means, and their bytes. Local paths never load fsspec."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from xxhash import xxh3_128

from nncore.errors import UserError, nearest, without_credentials

_WEB = ("http://", "https://")
_HIDDEN = re.compile(r"(^|/)([._]|~\$)")
_NOT_DATA = re.compile(
    r"(^|/)(readme|licen[sc]e|notice|copying|changelog)(\.(txt|rst))?$|(^|/)(thumbs\.db|desktop\.ini)$"
    r"|(~|\$folder\$|\._copying_|\.parquet\.[0-9a-f]{8})$"
    r"|\.(crc|md5|sha1|sha256|md|pdf|html|png|names|ya?ml|py|ipynb|lock|bak|swp"
    r"|te?mp|part|partial|filepart|crdownload|download|inprogress)$",
    re.IGNORECASE,
)


class Incomplete(UserError):
    """A file that stops short, as one does while it is being copied."""


@dataclass(frozen=True)
class File:
    """One input file, as it was when it was listed."""

    #: Absolute, and without credentials: fit for messages and records.
    url: str
    #: Relative to the DATA argument, and unique within a run.
    name: str
    size: int
    #: The time of the last change, or the ETag.
    stamp: str
    #: Hive folders such as store=01/, as (column, text). None is a null.
    partitions: tuple[tuple[str, str | None], ...] = ()
    #: The URL with its credentials, if it has any.
    secret: str = field(default="", repr=False, compare=False)

    @property
    def remote(self) -> bool:
        return "://" in self.url

    def open(self) -> pa.NativeFile:
        """The file's bytes, open for random access."""
        try:
            if not self.remote:
                return pa.OSFile(self.url)
            system, path = _filesystem(self.secret or self.url)
            stream = system.open(path, "rb", block_size=2**20)
            if self.url.startswith(_WEB) and not _seeks(stream):
                return pa.BufferReader(system.cat_file(path))
            return pa.PythonFile(stream, mode="r")
        except (FileNotFoundError, PermissionError) as error:
            cause = "is gone" if isinstance(error, FileNotFoundError) else "may not be read"
            raise UserError(f"{self.url} {cause}. Check the file and its permissions.") from None


def find(data: Sequence[str], *, allow_empty: bool = False) -> list[File]:
    """List the files that these files, folders, globs and URLs mean: sorted, and each once.

    With `allow_empty`, a folder may be empty and a glob may match nothing. A local path must still exist.
    """
    if not data and not allow_empty:
        raise UserError("No data is given. Name a file, a folder, a glob or a URL.")
    listed: dict[str, File] = {}
    for place in (os.fspath(argument).removeprefix("file://") for argument in data):
        found = list(_remote(place) if "://" in place else _local(place))
        # An object store has no empty folders.
        exists = "://" in place or os.path.isdir(_root(_absolute(place) + os.sep))
        if not found and not (allow_empty and exists):
            raise UserError(f"No data file matches {without_credentials(place)}. {_advice(place)}")
        for identity, file in found:
            listed.setdefault(identity, file)
    files = sorted(listed.values(), key=lambda file: file.url)
    if len({file.name for file in files}) < len(files):
        shared = os.path.commonprefix([file.url.split("/") for file in files])  # noqa: RUF071
        return [replace(file, name=file.url.split("/", len(shared))[-1]) for file in files]
    return files


def stat(url: str) -> File | None:
    """The file at a URL as it is now, or None if it is gone. The URL is never taken for a glob."""
    found = _remote(url, literal=True) if "://" in url else _local(url) if os.path.isfile(url) else []
    return next((file for _, file in found if file.url == without_credentials(url)), None)


def refresh(file: File) -> File | None:
    """The file as it is now: equal to the given one if it has not changed, and None if it is gone."""
    now = stat(file.secret or file.url)
    return now and replace(file, size=now.size, stamp=now.stamp)


def fingerprint(file: File) -> str:
    """A digest of the bytes and the partition values, whatever the file's name.

    A Parquet footer would not do: two values can change places and leave it as it was.
    """
    digest, buffer = xxh3_128(repr(file.partitions).encode()), memoryview(bytearray(min(file.size, 2**22)))
    with file.open() as stream:
        while size := stream.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


def _file(url: str, name: str, size: int, stamp: str) -> File:
    public = without_credentials(url)
    return File(public, name, size, stamp, _partitions(public), "" if url == public else url)


def _absolute(place: str) -> str:
    return os.path.abspath(os.path.expanduser(place))


def _local(place: str) -> Iterator[tuple[str, File]]:
    """Each file, after the real path by which a second way to it is known."""
    place = _absolute(place)
    literal = os.path.exists(place)
    root = (place if os.path.isdir(place) else os.path.dirname(place)) if literal else _root(place)
    seen: set[str] = set()
    for match in [place] if literal else sorted(glob.glob(place, recursive=True)):
        for path, real in _walk(match, os.path.realpath(match), seen):
            name = path[len(root) :].lstrip(os.sep).replace(os.sep, "/")
            if path == place or _is_data(name):
                try:
                    status = os.stat(path)
                except FileNotFoundError:  # Renamed since the listing, as a finished copy is.
                    continue
                yield real, _file(path, name, status.st_size, str(status.st_mtime_ns))


def _walk(path: str, real: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Every file at or under a path, with its real path. Links are followed, but never in a circle."""
    if os.path.isfile(path):
        yield path, real
    elif os.path.isdir(path) and real not in seen:
        seen.add(real)
        try:
            entries = sorted(os.scandir(path), key=lambda entry: (entry.is_symlink(), entry.name))
        except PermissionError:
            raise UserError(f"The folder {path} may not be read. Check its permissions.") from None
        _refuse_delta(path, [entry.name for entry in entries])
        for entry in entries:
            if not _HIDDEN.match(entry.name):
                target = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real, entry.name)
                yield from _walk(entry.path, target, seen)


def _remote(url: str, literal: bool = False) -> Iterator[tuple[str, File]]:
    system, path = _filesystem(url)
    literal = literal or url.startswith(_WEB)
    system.invalidate_cache()
    try:
        if not literal and glob.has_magic(path):
            root, found = _root(path), system.glob(path, detail=True)
            for folder in [name for name, info in found.items() if info["type"] == "directory"]:
                found |= system.find(folder, detail=True)
        elif (info := system.info(path))["type"] == "file":
            root, found = without_credentials(path).rpartition("/")[0], {path: info}
        else:
            root, found = path, system.find(path, detail=True)
    except FileNotFoundError:
        return
    except PermissionError:
        raise UserError(f"{without_credentials(url)} may not be read. Check the credentials.") from None
    _refuse_delta(without_credentials(url), found)
    # Some file systems keep the host, or the archive, out of their paths.
    before, _, after = (
        url.rpartition(root.strip("/")) if root.strip("/") else (url.split("://")[0] + "://", "", "")
    )
    chain = after[after.index("::") :] if "::" in after else ""
    for name, info in found.items():
        relative = without_credentials(name).removeprefix(without_credentials(root)).lstrip("/")
        if info["type"] == "file" and not name.endswith("/") and (name == path or _is_data(relative)):
            whole = url if name == path else before + name.lstrip("/") + chain
            # A web server need not tell the size.
            size = len(system.cat_file(name)) if info["size"] is None else info["size"]
            yield without_credentials(whole), _file(whole, relative, size, _stamp(info))


def _seeks(stream: Any) -> bool:
    """Whether a web server sends the part of a file that is asked for. Some only send all of it."""
    try:
        stream.seek(-1, os.SEEK_END)
        stream.read(1)
        stream.seek(0)
    except ValueError:
        return False
    return True


def _stamp(info: dict[str, Any]) -> str:
    keys = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    mark = next((info[key] for key in keys if info.get(key)), "")
    return str(mark.timestamp() if isinstance(mark, datetime) else mark)


def _refuse_delta(folder: str, names: Iterable[str]) -> None:
    """The folder of a Delta table still holds the rows that were deleted or replaced."""
    if any("_delta_log" in name for name in names):
        raise UserError(f"{folder} is a Delta table, whose files hold old rows too. Export it as Parquet.")


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        system, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise UserError(
            f"{without_credentials(url)} cannot be opened: {without_credentials(str(error))}"
        ) from None
    return system, path


def _root(pattern: str) -> str:
    """The folder that a glob starts in."""
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def _is_data(name: str) -> bool:
    return not _HIDDEN.search(name) and not _NOT_DATA.search(name)


def _partitions(url: str) -> tuple[tuple[str, str | None], ...]:
    values = {unquote(key): unquote(text) for key, text in re.findall(r"(?<=/)([^/=]+)=([^/]*)(?=/)", url)}
    return tuple(
        (key, None if text == "__HIVE_DEFAULT_PARTITION__" else text) for key, text in values.items()
    )


def _advice(place: str) -> str:
    folder, name = os.path.split(os.path.abspath(place))
    if os.path.isdir(place):
        return "The folder is empty, or holds only hidden, temporary or documentation files."
    if "://" not in place and os.path.isdir(folder) and (others := os.listdir(folder)):
        return nearest(name, sorted(others))
    return "Check the path."
