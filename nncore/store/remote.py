"""A folder at an fsspec URL."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from nncore.errors import may_pass, without_credentials
from nncore.store.folder import Folder, Unusable

#: Seconds to wait before each further attempt at a conditional write.
CREATE_DELAYS = (0.1, 0.4, 1.6, 6.4)
#: Small requests spend their time on the network's latency, so this many are made at once.
PARALLEL_REQUESTS = 16


class RemoteFolder(Folder):
    """A prefix in an object store, where an upload is atomic and `create` is a conditional write."""

    def _located(self) -> tuple[Any, str]:
        """The file system, and the folder's path in it."""
        import fsspec

        try:
            fs, root = fsspec.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise Unusable(f"Cannot open {self.shown()}: {error}. For S3, install thetapipe[s3].") from error
        fs.invalidate_cache()  # Other processes write here too, so a cached listing may be stale.
        return fs, root

    @property
    def _fs(self) -> Any:
        return self._located()[0]

    def _path(self, name: str) -> str:
        return f"{self._located()[1]}/{name}".rstrip("/")

    def shown(self, name: str = "") -> str:
        return f"{without_credentials(self.url)}/{name}".rstrip("/")

    def names(self, under: str = "") -> list[str]:
        return sorted(self.sizes(under))

    def sizes(self, under: str = "") -> dict[str, int]:
        folder = self._path(under)
        try:
            with self.explained():
                found = {info["name"]: info["size"] for info in self._fs.ls(folder, detail=True)}
        except FileNotFoundError:
            return {}
        if list(found) == [folder] and self._fs.isfile(folder):
            raise Unusable(f"{self.shown(under)} is a file. Name a folder.")
        paths = {path.rstrip("/"): size for path, size in found.items()}
        return {path.rpartition("/")[2]: size for path, size in paths.items() if path != folder}

    def exists(self, name: str) -> bool:
        with self.explained():
            return bool(self._fs.exists(self._path(name)))

    def age(self, name: str) -> float:
        return time.time() - float(self._fs.modified(self._path(name)).timestamp())

    def open(self, name: str) -> BinaryIO:
        file: BinaryIO = self._fs.open(self._path(name), "rb")
        return file

    def read(self, names: Sequence[str]) -> list[bytes]:
        return self._each(self._fs.cat_file, map(self._path, names))

    def place(self, draft: Path, name: str, *, create: bool = False, durable: bool = True) -> None:
        # While another conditional write to the name is under way, S3 answers 409 and asks for a retry.
        for delay in CREATE_DELAYS if create else ():
            try:
                return self._upload(draft, name, create)
            except OSError as error:
                if isinstance(error, FileExistsError) or not may_pass(error):
                    raise
                time.sleep(delay)
        return self._upload(draft, name, create)

    def _upload(self, draft: Path, name: str, create: bool) -> None:
        try:
            self._fs.put_file(str(draft), self._path(name), mode="create" if create else "overwrite")
        except FileNotFoundError as error:
            raise Unusable(
                f"Cannot write to {self.shown()}: {error}. Create the bucket, or check its name."
            ) from error
        except OSError as error:
            # S3 refuses a lost race in more than one way, and also the retry of an upload that arrived.
            if not (create and self.exists(name)):
                raise
            if self.read([name]) != [draft.read_bytes()]:
                raise FileExistsError(self.shown(name)) from error

    def require_create(self) -> None:
        with self._trial() as name:
            self.write_json(name, {}, create=True)

    def require_move(self) -> None:
        with self._trial() as name, self._trial() as target:
            self.write_json(name, {})
            self.move([(name, target)])

    @contextmanager
    def _trial(self) -> Iterator[str]:
        """The name for a file that tests what the store can do. It is removed afterwards."""
        name = f"_thetapipe/trial-{uuid.uuid4().hex}"
        try:
            yield name
        except NotImplementedError as error:
            raise Unusable(
                f"The store of {self.shown()} cannot create, copy and delete files as thetapipe needs to. "
                "Name a local folder or an object store such as S3."
            ) from error
        finally:
            with suppress(NotImplementedError, PermissionError, Unusable):
                self.delete([name])

    def seal(self, name: str) -> str:
        return ""

    def sync(self, *names: str) -> None:
        """An upload lasts once it is acknowledged."""

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        # Given lists, `copy` takes the paths as they are and not as globs.
        fs, paths = self._fs, [([self._path(name)], [self._path(target)]) for name, target in moves]
        self._each(lambda pair: fs.copy(*pair), paths)
        self.delete([name for name, _ in moves])

    def delete(self, names: Sequence[str]) -> None:
        fs = self._fs

        def remove(path: str) -> None:
            with suppress(FileNotFoundError):
                fs.rm_file(path)

        self._each(remove, map(self._path, names))

    def _each(self, request: Callable[[Any], Any], arguments: Iterable[Any]) -> list[Any]:
        """Make many small requests side by side."""
        with self.explained(), ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(request, list(arguments)))

    def _drafts(self) -> Path:
        drafts = Path(tempfile.gettempdir(), f"thetapipe-drafts-{os.getuid()}")
        drafts.mkdir(mode=0o700, exist_ok=True)
        if drafts.lstat().st_uid != os.getuid():
            raise Unusable(f"{drafts} belongs to another user. Remove it, or set TMPDIR to another folder.")
        return drafts
