"""What a score folder has served, and how its last run went. Reading these takes no lock and changes nothing."""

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
    #: The process of a run that has begun since, and has not ended.
    running: str = ""


CONDITION = TypeAdapter(Condition)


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
    if last := noted(folder):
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

    It opens no input, so a file that was only touched counts until the next run has recognised it.
    """
    from nncore.sources.files import find

    # A file that was moved keeps its size, its stamp and mostly its name.
    scored = {
        (one.url.rpartition("/")[2], one.size, one.stamp) for one in read_state(folder).inputs if one.recipe
    }
    files = find(data, allow_empty=True)
    return sum((file.url.rpartition("/")[2], file.size, file.stamp) not in scored for file in files)
