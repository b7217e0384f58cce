"""The score folder: parts that anyone may read at any moment, and a state that says which they should be.

Parts are first staged, where readers do not look. Replacing the state is the commit. The visible files are then made
to match it, old ones out before new ones in. A run that finds this unfinished finishes it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nncore.errors import UserError, listing
from nncore.store.folder import Folder
from nncore.store.lock import locked
from nncore.store.served import folder_of
from nncore.store.state import (
    DAMAGED,
    DIGESTS,
    HOME,
    PART,
    REJECTS,
    RUNS,
    STAGED,
    STATE,
    SUCCESS,
    SUPERSEDED,
    State,
    read_note,
    read_state,
    with_versions,
    write_state,
)

#: A retry comes soon after its first attempt, so only the versions of so many recent runs are remembered.
RUNS_REMEMBERED = 1000
#: The lock is confirmed again after so many moves, which take a small part of a lease.
MOVES_PER_CONFIRMATION = 32


@dataclass
class ScoreFolder:
    """An output that this run has to itself. `opened` makes one."""

    folder: Folder
    confirm_lock: Callable[[], None]
    _stored: State | None = None

    def stored(self) -> State:
        """The last commit. It is read once, since it grows with the inputs and no other run can change it."""
        self._stored = self._stored or read_state(self.folder)
        return self._stored

    def set_aside_damaged(self, state: State) -> list[str]:
        """Move the parts that are no longer as they were published where readers do not look, and name them."""
        from nncore.store.parts import is_whole

        sizes = self.folder.sizes()
        damaged = [
            name
            for name in filter(sizes.__contains__, state.files)
            # Format 1 recorded no sizes.
            if not (sizes[name] == state.sizes[name] if name in state.sizes else is_whole(self.folder, name))
        ]
        if damaged:
            self.mark(complete=False)
            self._set_aside(damaged, DAMAGED)
        return damaged

    def recover(self, state: State) -> State:
        """Finish the last commit. Returns its state, less the files that somebody has deleted since."""
        if not (lost := self._settle(state)):
            return state
        inputs = [
            one
            if lost.isdisjoint(one.parts)
            else replace(one, recipe="", version=0, rows=0, start=0, versions={})
            for one in state.inputs
        ]
        state = replace(state, inputs=inputs).with_files(
            lost, lambda names: [n for n in names if n not in lost]
        )
        return with_versions(self.folder, state)

    def sizes(self) -> dict[str, int]:
        """The bytes of the visible and the staged files."""
        return self.folder.sizes() | {f"{STAGED}/{name}": n for name, n in self.folder.sizes(STAGED).items()}

    def require(self, staged: Iterable[str], sizes: dict[str, int]) -> None:
        if not sizes.keys() >= set(staged):
            raise UserError(
                f"Parts that were written to {self.folder.shown()} are not there. On a cluster, every worker "
                "and this machine must see the same folder: use a shared disk or an object store."
            )

    def fix_version(self, run: str, choose: Callable[[], int]) -> int:
        """The version that an earlier attempt of this run chose, or else a new choice, now remembered."""
        runs: dict[str, int] = read_note(self.folder, RUNS)
        if run not in runs:
            runs[run] = choose()
            self.folder.write_json(RUNS, dict(list(runs.items())[-RUNS_REMEMBERED:]))
        return runs[run]

    def staged(self) -> set[str]:
        return {f"{STAGED}/{name}" for name in self.folder.names(STAGED)}

    def discard_staged(self, *, but: Sequence[str] = ()) -> None:
        """Remove the staged files, except those whose names begin with `<one of these>-`."""
        self.confirm_lock()
        spared = set(but)
        self.folder.delete([name for name in self.staged() if name.partition("-")[0] not in spared])

    def mark(self, *, complete: bool) -> None:
        self.confirm_lock()
        if complete == self.folder.exists(SUCCESS):
            return
        if complete:
            with self.folder.draft() as path:
                path.touch()
                self.folder.place(path, SUCCESS, durable=False)
        else:
            self.folder.delete([SUCCESS])
            self.folder.sync("")

    def commit(self, state: State, superseded: Sequence[str] = ()) -> None:
        """Publish a state. Each staged file that it lists gets a number and a visible name.

        The staged files in `superseded` hold old scores or rejects, and go straight out of sight.
        """
        staged = [*superseded, *(name for name in state.files if name.startswith(STAGED))]
        self.require(staged, sizes := self.sizes())
        names = {name: _numbered(name, n) for n, name in enumerate(staged, state.numbered)}
        names |= {name: _hidden(names[name], SUPERSEDED) for name in superseded}
        # A commit that only takes files away uses up a number too, so that it can be told from the one before.
        numbers = len(names) or int(set(state.files) != set(self.stored().files))
        state = replace(
            state.with_files(names, lambda files: [names.get(name, name) for name in files]),
            numbered=state.numbered + numbers,
            arriving={name: waiting for waiting, name in names.items()},
            sizes={names.get(name, name): sizes[name] for name in state.files if name in sizes},
        )
        self.folder.sync(*staged, STAGED)
        self.confirm_lock()
        self._stored = None
        write_state(self.folder, state)
        self._stored = state
        self.folder.sync(HOME)
        self._settle(state)

    def _settle(self, state: State) -> set[str]:
        """Make the files in sight and out of it those of the state. Returns the ones that somebody has deleted."""
        visible = {*filter(PART.fullmatch, self.folder.names())}
        visible |= {f"{REJECTS}/{name}" for name in self.folder.names(REJECTS) if name.startswith("part-")}
        visible |= {f"{DIGESTS}/{name}" for name in self.folder.names(DIGESTS)}
        stale, absent = visible.difference(state.files), set(state.files) - visible
        hidden = [name for name in state.arriving if name.startswith(SUPERSEDED)]
        if not (stale or absent or hidden):
            return set()
        staged = self.staged()
        arriving = sorted(name for name in [*absent, *hidden] if state.arriving.get(name) in staged)
        old = {f"{SUPERSEDED}/{name}" for name in self.folder.names(SUPERSEDED)} if hidden else set()
        if stale or absent:
            self.mark(complete=False)
        copied = (stale | old).intersection(state.rewritten) | {n for n in stale if n.startswith(DIGESTS)}
        self.folder.delete(sorted(copied))
        self._set_aside(sorted(stale - copied), SUPERSEDED)
        self._move([(state.arriving[name], name) for name in arriving])
        return absent.difference(arriving)

    def _set_aside(self, names: list[str], under: str) -> None:
        self._move([(name, _hidden(name, under)) for name in names])

    def _move(self, moves: list[tuple[str, str]]) -> None:
        for first in range(0, len(moves), MOVES_PER_CONFIRMATION):
            self.confirm_lock()
            self.folder.move(moves[first : first + MOVES_PER_CONFIRMATION])
        if moves:
            self.folder.sync("", REJECTS, SUPERSEDED, DIGESTS)


def _numbered(staged: str, number: int) -> str:
    if staged.endswith(".digests"):
        return f"{DIGESTS}/part-{number:08}.digests"
    return f"{REJECTS}/part-{number:08}.jsonl" if staged.endswith(".jsonl") else f"part-{number:08}.parquet"


def _hidden(name: str, under: str) -> str:
    """It loses the ending .parquet, because a reader's recursive glob looks into every folder."""
    return f"{under}/{name.rpartition('/')[2]}.old"


@contextmanager
def opened(folder: Folder, waiting: Callable[[], None]) -> Iterator[ScoreFolder]:
    """Refuse a folder that holds anybody else's files; then wait until no other run writes to it."""
    names = folder.names()
    started = folder.exists(STATE)

    def allowed(name: str) -> bool:
        if PART.fullmatch(name) or name in (SUCCESS, REJECTS):
            return started
        return name in (HOME, "lost+found") or (name.startswith(".") and not name.endswith(".parquet"))

    if foreign := [name for name in names if not allowed(name)]:
        raise UserError(
            f"{folder.shown()} holds files that thetapipe did not write: {listing(foreign, 5)}. "
            "Nothing was changed. Name a new or empty folder for the scores."
        )
    with locked(folder, waiting) as confirm:
        folder.sweep()
        yield ScoreFolder(folder, confirm)


def prune_superseded(out: str) -> int:
    """Delete the scores that newer ones replaced, and damaged parts. Returns the number of files."""
    folder = folder_of(out)

    def old() -> list[str]:
        return [
            f"{under}/{n}"
            for under in (SUPERSEDED, DAMAGED)
            for n in folder.names(under)
            if n.endswith(".old")
        ]

    if not old():
        return 0
    with locked(folder, lambda: None):  # A run may be joining them.
        folder.delete(names := old())
    return len(names)
