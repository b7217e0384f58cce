"""What a score folder has served, and how its last run went. Reading these takes no lock and changes nothing."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter, ValidationError

from nncore.store.folder import Folder, has_ended
from nncore.store.state import (
    LAST,
    PART,
    STAGED,
    STATE,
    SUCCESS,
    SUPERSEDED,
    read_note,
    read_state,
    with_versions,
)


@dataclass(frozen=True)
class Problem:
    """An input whose scores are not published, and why."""

    file: str
    reason: str


@dataclass(frozen=True)
class Moment:
    """When a run ended, in UTC, and the version that it scored with, if it got as far as choosing one."""

    time: datetime
    version: int | None


@dataclass(frozen=True)
class Condition:
    last_run: Moment
    #: The last run that did not fail, even if it had nothing to do.
    last_success: Moment | None = None
    #: Why the last run failed. Empty if it did not.
    failure: str = ""
    #: Inputs that are still being written, that are held back for drift, and that cannot be scored.
    waiting: list[Problem] = field(default_factory=list)
    held: list[Problem] = field(default_factory=list)
    bad: list[Problem] = field(default_factory=list)
    #: Of the live scores.
    rows_by_version: dict[int, int] = field(default_factory=dict)
    #: What the last run that had inputs said of their drift.
    drift: list[str] = field(default_factory=list)
    #: The process of a run that has begun since, and has not ended.
    running: str = ""


CONDITION = TypeAdapter(Condition)


def csv_file(out: str) -> tuple[Folder, str] | None:
    """The folder and the name of the file, if `out` means one CSV file. A folder with such a name is a folder."""
    place = Folder.at(out)
    if not place.url.lower().endswith(".csv") or (out.endswith("/") and not place.exists("")):
        return None
    if place.exists(STATE) if "://" in place.url else os.path.isdir(place.url):
        return None
    parent, _, name = place.url.rpartition("/")
    return Folder.at(parent or "/"), name


def folder_of(out: str) -> Folder:
    """The score folder that `out` means. That of a CSV file is hidden beside it."""
    if file := csv_file(out):
        return Folder.at(f"{file[0].url.rstrip('/')}/.{file[1]}.thetapipe")
    return Folder.at(out)


def served_parts(folder: Folder) -> list[str]:
    """The names of the Parquet parts whose scores were ever served: the superseded ones, then the live ones.

    No served score is in two of them. Their schemas may differ, and in rows that format 1 wrote, `scored_at` is
    absent or null. A run that publishes meanwhile may move a part: if one is gone, ask again.
    """
    from nncore.store.parts import is_whole

    while True:
        state, sizes = read_state(folder), dict[str, int]()
        # A commit moves files from `staged` to the folder, and from there to `superseded`.
        with suppress(FileNotFoundError):
            for under in (f"{STAGED}/", "", f"{SUPERSEDED}/"):
                sizes |= {under + name: size for name, size in folder.sizes(under.rstrip("/")).items()}
            live = [name for name in state.files if PART.fullmatch(name) and name not in state.blank]
            old = {name for name in [*sizes, *state.arriving] if name.endswith(".parquet.old")}
            leaving = set(filter(PART.fullmatch, sizes)).difference(state.files)
            old |= {name for name in leaving if f"{SUPERSEDED}/{name}.old" not in old}
            found = []
            for name in sorted(old.difference(state.rewritten), key=lambda n: n.rpartition("/")[2]) + live:
                # If a run was killed after its commit, the committed part is still under its staged name.
                place = name if name in sizes else state.arriving.get(name, name)
                if place in sizes and (
                    sizes[place] == state.sizes[name] if name in state.sizes else is_whole(folder, place)
                ):
                    found.append(place)
            if read_state(folder).numbered == state.numbered:
                return found


def noted(folder: Folder) -> Condition | None:
    """The condition as the last run wrote it down."""
    with suppress(ValidationError):
        return CONDITION.validate_python(read_note(folder, LAST))
    return None


def condition(folder: Folder) -> Condition | None:
    """How the scoring into a folder stands, or None if no run has got as far as the folder."""
    if last := noted(folder := folder_of(folder.url)):
        if last.running and has_ended(last.running):
            return replace(last, running="", failure="The last run was killed. Run it again.")
        return last
    if not folder.exists(STATE):
        return None
    # Format 1 kept no note of its runs, so the times of its files stand in.
    rows, complete = with_versions(folder, read_state(folder)).rows_by_version(), folder.exists(SUCCESS)
    time = datetime.now(UTC) - timedelta(seconds=folder.age(SUCCESS if complete else STATE))
    moment = Moment(time, max(rows, default=None))
    failure = "" if complete else f"The last run left no {SUCCESS}, so it did not publish every input."
    return Condition(moment, moment if complete else None, failure, rows_by_version=rows)


def count_unscored(folder: Folder, data: Sequence[str]) -> int:
    """How many files of `data` have no published scores as they are now. Held and bad ones count too.

    It opens no input, so a file that was only touched counts until the next run has recognised it. Only running a
    query would tell whether its rows have changed, so a database counts for nothing.
    """
    from nncore.database import is_database
    from nncore.sources.files import find

    files = find([place for place in data if not is_database(place)], allow_empty=True)
    scored = [one for one in read_state(folder_of(folder.url)).inputs if one.recipe]
    # A file that was moved keeps its size, its stamp and mostly its name. A table's file is known by its stamp.
    known = {(one.url.rpartition("/")[2], one.size, one.stamp) for one in scored}
    new = sum((f.url.rpartition("/")[2], f.size, f.stamp) not in known for f in files if not f.snapshot)
    live = {file.stamp for file in files if file.snapshot}
    had = {one.stamp.partition(":")[0] for one in scored if one.table}
    # A deletion may only take files away, and it still waits for a run.
    return new + (len(live - had) or len(had - live) * bool(live))
