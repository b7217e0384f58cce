"""One writer at a time in a folder. A kill never leaves the lock held."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nncore.store.folder import Folder, has_ended, parsed, this_process
from nncore.store.remote import RemoteFolder

LOCK = "_thetapipe/lock"
#: A lease outlasts a slow request, yet a lost machine's lock is soon free. It is renewed so many times meanwhile.
LEASE_SECONDS, RENEWALS = 60.0, 6
#: A waiter lists the lock's files this often.
POLL_SECONDS = 0.25


@contextmanager
def locked(folder: Folder, waiting: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Wait for the lock and hold it. Yields a function that raises if it may have been lost since."""
    if isinstance(folder, RemoteFolder):
        with _Lease(folder).held(waiting) as confirm:
            yield confirm
        return
    import fcntl

    path = Path(folder.url, LOCK)
    with folder.explained():
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    with file:  # The kernel releases the lock when the file is closed, or when the process dies.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield lambda: None


class _Lease:
    """Numbered files, of which the highest names the holder.

    Taking, renewing and releasing each create the next number, so only one of two competing processes succeeds. A waiter
    takes over from a dead process, or when it has seen one number stand for a whole lease: no two clocks
    are compared.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.number, self.renewed = folder, 0, 0.0

    @contextmanager
    def held(self, waiting: Callable[[], None]) -> Iterator[Callable[[], None]]:
        self._take(waiting)
        stop = threading.Event()
        heartbeat = threading.Thread(target=self._renew, args=(stop,), daemon=True)
        heartbeat.start()
        try:
            yield self._confirm
        finally:
            stop.set()
            heartbeat.join()
            with suppress(Exception):  # A lease that cannot be released expires.
                self._advance(holder="")

    def _take(self, waiting: Callable[[], None]) -> None:
        since, told = time.monotonic(), False
        while True:
            latest = max(self._numbers(), default=0)
            if latest != self.number:
                self.number, since = latest, time.monotonic()
            with suppress(FileNotFoundError):
                holder = self._holder(latest) if latest else ""
                free = not holder or has_ended(holder) or time.monotonic() - since > LEASE_SECONDS
                if free and self._advance(this_process()):
                    return
                if not told:
                    waiting()
                    told = True
            time.sleep(POLL_SECONDS)

    def _holder(self, number: int) -> str:
        """A damaged lease counts as another machine's, so it expires."""
        lease = parsed(self.folder.read([f"{LOCK}/{number}"])[0], holder=str)
        return str(lease["holder"]) if lease else "unknown"

    def _renew(self, stop: threading.Event) -> None:
        while not stop.wait(LEASE_SECONDS / RENEWALS):
            with suppress(Exception):  # `_confirm` notices if it keeps failing.
                self._advance(this_process())

    def _confirm(self) -> None:
        if time.time() - self.renewed > LEASE_SECONDS / 2:
            raise TimeoutError(f"This run could not keep its lock on {self.folder.shown()}. Run it again.")

    def _advance(self, holder: str) -> bool:
        began, number = time.time(), self.number + 1
        try:
            self.folder.write_json(
                f"{LOCK}/{number}", {"holder": holder, "token": uuid.uuid4().hex}, create=True
            )
        except FileExistsError:
            return False
        self.number = number  # Even if the listing fails, the next renewal must go on from this file.
        *older, latest = self._numbers()
        if latest != number:  # The name was free only because a later holder had deleted that file.
            return False
        self.renewed = began
        self.folder.delete([f"{LOCK}/{old}" for old in older])
        return True

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in self.folder.names(LOCK) if name.isdecimal())
