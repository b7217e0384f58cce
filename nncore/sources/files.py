"""Which files a DATA argument means, and their bytes. Local paths never load fsspec."""

import glob
import os
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa
from xxhash import xxh3_128

from nncore.database import is_database
from nncore.errors import UserError, listing, nearest, printable, without_credentials
from nncore.sources.lakes import LOGS, Lister, ancestors, refuse_tables, table_format
from nncore.spec import Reading

if TYPE_CHECKING:
    from nncore.sources.condition import Condition
    from nncore.sources.piece import Piece

_WEB = ("http://", "https://")
#: As in Spark, a Hive folder such as _year=2026/ is not hidden.
HIDDEN = re.compile(r"(^|/)(\.|~\$|_(?![^/=]*=[^/]*/))")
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
class Snapshot(ABC):
    """A lake table or a query's result, as it was at one moment. Its files hold all its rows, and never change."""

    #: Its URL, without credentials.
    table: str
    #: The table's own name for the snapshot. A query has none.
    version: str

    @abstractmethod
    def piece(self, file: File, reading: Reading) -> Piece:
        """One of its files, whole."""


@dataclass(frozen=True)
class File:
    """One input file, as it was when it was listed."""

    #: Absolute, and without credentials: fit for messages and records.
    url: str
    #: Relative to the DATA argument, and unique within a run.
    name: str
    size: int
    #: The ETag or the time of the last change. Where a store has neither, a digest of the content.
    stamp: str
    #: Hive folders such as store=01/, as (column, text). None is a null.
    partitions: tuple[tuple[str, str | None], ...] = ()
    #: What opens the file, where that is not `url`: it has credentials, or a name that is not UTF-8.
    secret: str = field(default="", repr=False, compare=False)
    snapshot: Snapshot | None = field(default=None, repr=False, compare=False)
    #: Only the rows that meet all these are read.
    conditions: tuple[Condition, ...] = field(default=(), repr=False, compare=False)

    @property
    def remote(self) -> bool:
        return "://" in (self.secret or self.url)

    def open(self) -> pa.NativeFile:
        """The file's bytes, open for random access."""
        try:
            if not self.remote:
                return pa.OSFile(os.fsencode(self.secret or self.url))
            system, path = _filesystem(self.secret or self.url)
            stream = system.open(path, "rb", block_size=2**20)
            weakref.finalize(stream, id, system)  # An archive closes when its file system is dropped.
            if self.url.startswith(_WEB) and not _seeks(stream):
                return pa.BufferReader(system.cat_file(path))
            return pa.PythonFile(stream, mode="r")
        except (FileNotFoundError, PermissionError) as error:
            cause = "is gone" if isinstance(error, FileNotFoundError) else "may not be read"
            raise UserError(f"{self.url} {cause}. Check the file and its permissions.") from None


def find(data: Sequence[str], *, allow_empty: bool = False) -> list[File]:
    """List the files that these files, folders, globs, lake tables and URLs mean: sorted, and each once.

    With `allow_empty`, a folder may be empty and a glob may match nothing. A local path must still exist.
    """
    if not data and not allow_empty:
        raise UserError("No data is given. Name a file, a folder, a glob or a URL.")
    listed: dict[str, File] = {}
    for place in (os.fspath(argument).removeprefix("file://") for argument in data):
        if is_database(place):
            raise UserError(
                f"{_public(place)} is a database. Give `query` too, as in: SELECT * FROM customers"
            )
        found = [(file.url, file) for file in _of_table(place)] or _listed(place)[0]
        # An object store has no empty folders.
        exists = "://" in place or not (rest := split_glob(place)[1]) or glob.has_magic(rest.split("/")[0])
        if not found and not (allow_empty and exists):
            raise UserError(f"No data file matches {_public(place)}. {skipped(place) or _advice(place)}")
        for identity, file in found:
            listed.setdefault(identity, file)
    files = sorted(listed.values(), key=lambda file: file.url)
    if len({file.name for file in files}) < len(files):
        shared = os.path.commonprefix([file.url.split("/") for file in files])  # noqa: RUF071
        return [replace(file, name=file.url.split("/", len(shared))[-1]) for file in files]
    return files


def skipped(place: str) -> str:
    """Sentences that name the files that a DATA argument passes over, and say why."""
    names = _listed(place.removeprefix("file://"))[1]
    reasons = {
        "hidden, as their names begin with ., _ or ~$": [name for name in names if HIDDEN.search(name)],
        "documents, checksums or copies in progress": [name for name in names if not HIDDEN.search(name)],
    }
    return " ".join(f"Skipped as {reason}: {listing(some, 5)}." for reason, some in reasons.items() if some)


def split_glob(place: str) -> tuple[str, str]:
    """A local path as the longest part that exists, which is never a pattern, and the rest."""
    root = path = os.path.abspath(os.path.expanduser(place))
    while not os.path.exists(root):
        root = os.path.dirname(root)
    return root, path[len(root) :].lstrip(os.sep)


def stat(url: str) -> File | None:
    """The file at a URL as it is now, or None if it is gone. The URL is never taken for a glob."""
    if "://" not in url:
        return _local_file(url, os.path.basename(url)) if os.path.isfile(url) else None
    return next((file for _, file in _remote(url, [], only_file=True)), None)


def refresh(file: File) -> File | None:
    """The file as it is now: equal to the given one if it has not changed, and None if it is gone."""
    if file.snapshot:
        return file
    now = stat(file.secret or file.url)
    return now and replace(file, size=now.size, stamp=now.stamp)


def fingerprint(file: File) -> str:
    """A digest of the bytes and the partition values, whatever the file's name.

    A Parquet footer would not do: two values can change places and leave it as it was.
    """
    if file.snapshot:
        return file.stamp
    digest, buffer = xxh3_128(repr(file.partitions).encode()), memoryview(bytearray(min(file.size, 2**22)))
    with file.open() as stream:
        while size := stream.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


def _public(url: str) -> str:
    return printable(without_credentials(url))


def described(url: str, name: str, size: int, stamp: str) -> File:
    """The File at a URL that may hold credentials."""
    public = _public(url)
    file = File(public, printable(name), size, stamp, _partitions(public), "" if url == public else url)
    return file if stamp else replace(file, stamp=fingerprint(file))


def _local_file(path: str, name: str) -> File | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:  # Renamed since the listing, as a finished copy is.
        return None
    return described(path, name, status.st_size, str(status.st_mtime_ns))


def _of_table(place: str) -> list[File]:
    """The live files, if the place is a Delta or Iceberg table or an Iceberg table's metadata file."""
    if place.startswith(_WEB) or "::" in place or ("://" in place and glob.has_magic(place)):
        return []
    url = place.rstrip("/") if "://" in place else os.path.abspath(os.path.expanduser(place))
    names = _lister(url)
    kind = "Iceberg" if url.endswith(".metadata.json") else table_format(url, names)
    if kind == "Delta":
        from nncore.sources import delta

        return delta.live_files(url)
    if kind == "Iceberg":
        from nncore.sources import iceberg

        return iceberg.live_files(url, [] if url.endswith(iceberg.ENDING) else names(f"{url}/metadata"))
    return []


def _lister(url: str) -> Lister:
    if "://" not in url:
        return lambda folder: [".", *os.listdir(folder)]  # An empty log counts.
    system = _filesystem(url)[0]
    system.invalidate_cache()
    return lambda folder: list(system.ls(folder, detail=False))


def _listed(place: str) -> tuple[list[tuple[str, File]], list[str]]:
    """The data files, each after the path by which a second way to it is known; and the other names."""
    others: list[str] = []
    return list((_remote if "://" in place else _local)(place, others)), others


def _local(place: str, others: list[str]) -> Iterator[tuple[str, File]]:
    start, pattern = split_glob(place)
    root = start if os.path.isdir(start) else os.path.dirname(start)
    seen, folders = set[str](), {root}
    for match in sorted(glob.glob(pattern, root_dir=start, recursive=True)) if pattern else [""]:
        match = os.path.normpath(os.path.join(start, match))
        for path, real in _walk(match, os.path.realpath(match), seen):
            name = path[len(root) :].lstrip(os.sep)
            if path != start and not _is_data(name):
                others.append(name)
            elif file := _local_file(path, name):
                folders.add(os.path.dirname(real))
                yield real, file
    refuse_tables(ancestors(folders), _lister(root))


def _walk(path: str, real: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Every file and hidden folder at or under a path, with its real path. No link is followed in a circle."""
    if os.path.isfile(path):
        yield path, real
    elif os.path.isdir(path) and real not in seen:
        seen.add(real)
        try:
            entries = sorted(os.scandir(path), key=lambda entry: (entry.is_symlink(), entry.name))
        except PermissionError:
            raise UserError(f"The folder {path} may not be read. Check its permissions.") from None
        for entry in entries:
            target = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real, entry.name)
            hidden = HIDDEN.match(entry.name + "/")
            yield from (
                [(entry.path, target)] if hidden or entry.is_file() else _walk(entry.path, target, seen)
            )


def _remote(url: str, others: list[str], only_file: bool = False) -> Iterator[tuple[str, File]]:
    system, path = _filesystem(url)
    literal = only_file or url.startswith(_WEB)
    system.invalidate_cache()
    try:
        if not literal and glob.has_magic(path):
            root, found = os.path.dirname(re.split(r"[*?\[]", path)[0]), system.glob(path, detail=True)
            for folder in [name for name, info in found.items() if info["type"] == "directory"]:
                found |= system.find(folder, detail=True)
        elif (info := system.info(path))["type"] == "file" or only_file:
            root, found = without_credentials(path).rpartition("/")[0], {path: info}
        else:
            root, found = path, system.find(path, detail=True)
    except FileNotFoundError:
        return
    except PermissionError:
        raise UserError(f"{without_credentials(url)} may not be read. Check the credentials.") from None
    pattern = path[len(root) :].strip("/")
    if not literal:
        # Below the root, one listing shows where a log may be. That spares three requests for each folder.
        below = ancestors(map(os.path.dirname, system.find(root) if "/" in pattern else found))
        logged = {os.path.dirname(folder) for folder in below if os.path.basename(folder) in LOGS}
        tables = ancestors([root]) | (logged & ancestors(map(os.path.dirname, found)))
        refuse_tables(tables, lambda folder: system.ls(folder, detail=False))
    # The URL of the root is the given one less the pattern, so that it keeps its host, account or archive.
    given, *chain = url.split("::")
    base = re.sub(
        r"(?<![:/])/*$", "/", given.rstrip("/").removesuffix(pattern) if pattern else given, count=1
    )
    for name, info in found.items():
        relative = without_credentials(name).removeprefix(without_credentials(root)).lstrip("/")
        if info["type"] != "file" or name.endswith("/"):
            continue
        if name != path and not _is_data(relative):
            others.append(relative)
            continue
        whole = url if name == path else "::".join([base + relative, *chain])
        # A web server need not tell the size.
        size = len(system.cat_file(name)) if info["size"] is None else info["size"]
        yield without_credentials(whole), described(whole, relative, size, _stamp(info))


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
    keys = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "last_modified", "updated")
    mark = next((info[key] for key in keys if info.get(key)), "")
    return str(mark.timestamp() if isinstance(mark, datetime) else mark)


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        system, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise UserError(f"{_public(url)} cannot be opened: {_public(str(error))}") from None
    return system, path


def _is_data(name: str) -> bool:
    """Dask names its CSV files 0.part, 1.part and so on."""
    return not HIDDEN.search(name) and not _NOT_DATA.search(re.sub(r"(^|/)\d+\.part$", "", name))


def _partitions(url: str) -> tuple[tuple[str, str | None], ...]:
    if "=" not in url:
        return ()
    values = {unquote(key): unquote(text) for key, text in re.findall(r"(?<=/)([^/=]+)=([^/]*)(?=/)", url)}
    null = "__HIVE_DEFAULT_PARTITION__"
    return tuple((key, None if text == null else text) for key, text in values.items())


def _advice(place: str) -> str:
    folder, name = os.path.split(os.path.abspath(place))
    if "://" not in place and not os.path.isdir(place) and os.path.isdir(folder) and os.listdir(folder):
        return nearest(name, sorted(os.listdir(folder)))
    return "The folder is empty." if os.path.isdir(place) else "Check the path."
