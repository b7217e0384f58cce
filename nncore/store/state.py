"""The state of a score folder: which inputs were scored, and which rows of which parts hold their scores."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nncore.store.folder import Damaged, Folder, check_format, parsed
from nncore.store.remote import PARALLEL_REQUESTS, RemoteFolder

FORMAT = 2
HOME, REJECTS, SUCCESS = "_thetapipe", "_rejects", "_SUCCESS"
STATE, RUNS, HELD, LAST = (f"{HOME}/{name}.json" for name in ("state", "runs", "held", "last"))
STAGED, SUPERSEDED, DAMAGED = f"{HOME}/staged", f"{HOME}/superseded", f"{HOME}/damaged"
DIGESTS, EXPORTED = f"{HOME}/digests", f"{HOME}/csv.json"
PART = re.compile(r"part-\d{8,}\.parquet")


@dataclass(frozen=True)
class Input:
    """One scored file. It may be a data file of a lake table, or the result of a query."""

    url: str
    size: int
    stamp: str
    fingerprint: str
    #: The Hive values in its path that its scores depend on.
    partitions: dict[str, str | None]
    #: A digest of the model and the settings that it was scored with. Empty if a part has been lost.
    recipe: str
    #: Its `source_file` in the parts. Empty where rows have an id.
    source: str
    #: Several parts are all its own. A single one may be shared with other inputs.
    parts: list[str]
    rejects: list[str]
    #: Its path from the score folder when it was last listed, which holds in a copy of the project too.
    relative: str = ""
    #: The version that scored it, and its number of scores. Format 1 recorded neither: see `with_versions`.
    version: int = 0
    rows: int = 0
    #: Where its rows begin in a shared part.
    start: int = 0
    #: A digest of the settings alone, and the time of the run that published it, in microseconds since 1970.
    settings: str = ""
    scored_at: int = 0
    #: The lake table or the database that it belongs to.
    table: str = ""
    #: For a table with an id: the files that hold each row's digest, in the order of the rows, and their basis.
    digests: list[str] = field(default_factory=list)
    basis: str = ""
    #: The rows of each version, if scores were carried over to it.
    versions: dict[int, int] = field(default_factory=dict)

    @property
    def files(self) -> list[str]:
        return self.parts + self.rejects + self.digests

    def rows_by_version(self) -> dict[int, int]:
        return self.versions or {self.version: self.rows}


@dataclass(frozen=True)
class State:
    inputs: list[Input] = field(default_factory=list)
    #: The schema of every part, as `parts.pack` writes it.
    schema: str = ""
    #: A part with no rows, while there is no other: it lets the folder be read.
    blank: list[str] = field(default_factory=list)
    #: Files are numbered, and a name is never used twice.
    numbered: int = 0
    #: For the last commit: the staged name of each new file, and the old files that were copied into them.
    arriving: dict[str, str] = field(default_factory=dict)
    rewritten: list[str] = field(default_factory=list)
    #: Which registry made the scores: the checksums of the registry's first version and of the one used last.
    registry: dict[int, str] = field(default_factory=dict)
    #: The bytes of each part, which reveal one that was emptied or cut short.
    sizes: dict[str, int] = field(default_factory=dict)
    #: Whether a run has scored with the champion as such, so that these are the live scores.
    follows_champion: bool = False
    #: A digest of the last run's settings that scores depend on.
    settings: str = ""
    #: A random name, by which a database table knows the folder that delivers to it.
    identity: str = ""
    #: The columns that the digests of rows cover, as the fields of a ColumnSpec, by the name of their basis.
    bases: dict[str, list[tuple[str, str, int, bool, str]]] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[str]:
        """The parts, rejects and digests, each once."""
        own = [name for one in self.inputs for name in one.files]
        return list(dict.fromkeys(self.blank + own))

    def with_files(self, concerned: Collection[str], change: Callable[[list[str]], list[str]]) -> State:
        """The state with a change to each list of files that has one of the files concerned."""
        names = set(concerned)
        inputs = [
            one
            if names.isdisjoint(one.files)
            else replace(
                one, parts=change(one.parts), rejects=change(one.rejects), digests=change(one.digests)
            )
            for one in self.inputs
        ]
        return replace(self, inputs=inputs, blank=change(self.blank))

    def rows_by_version(self) -> dict[int, int]:
        rows = Counter[int]()
        for one in self.inputs:
            rows.update(one.rows_by_version())
        return dict(sorted((+rows).items()))


_STATE = TypeAdapter(State)


def read_state(folder: Folder) -> State:
    """The last commit. Format 1 differs only in lacking fields, which take their defaults."""
    try:
        [stored] = folder.read_json([STATE], format=int)
        check_format(stored["format"], FORMAT, folder.shown(STATE))
        return _STATE.validate_python({"inputs": None, "numbered": None} | stored)
    except FileNotFoundError:
        return State()
    except (Damaged, ValidationError) as error:
        raise Damaged(
            f"{folder.shown(STATE)} is damaged. Restore the folder from a backup, or score into a new one."
        ) from error


def write_state(folder: Folder, state: State) -> None:
    stored = {name: getattr(state, name) for name in State.__dataclass_fields__}
    folder.write_json(STATE, {"format": FORMAT, **stored, "inputs": [*map(_stored, state.inputs)]})


def _stored(one: Input) -> dict[str, Any]:
    """A folder may have many thousands of plain files, which need not carry a table's fields."""
    unused = () if one.table else ("table", "digests", "basis", "versions")
    return {key: value for key, value in vars(one).items() if key not in unused}


def read_note(folder: Folder, name: str, **fields: type) -> dict[str, Any]:
    """A file that the folder can do without. If it is damaged, it is written anew."""
    with suppress(FileNotFoundError):
        return parsed(folder.read([name])[0], **fields) or {}
    return {}


def with_versions(folder: Folder, state: State) -> State:
    """The state with the version and rows of each input. Where they are not recorded, its parts show them."""
    if all(one.version or not one.parts for one in state.inputs):
        return state
    from nncore.store.parts import version_and_rows

    visible = set(folder.names())

    def described(one: Input) -> Input:
        if one.version or not one.parts:
            return one
        places = [name if name in visible else state.arriving.get(name, name) for name in one.parts]
        found = [version_and_rows(folder, place) for place in places]
        return replace(one, version=max(version for version, _ in found), rows=sum(rows for _, rows in found))

    with ThreadPoolExecutor(PARALLEL_REQUESTS if isinstance(folder, RemoteFolder) else 1) as pool:
        return replace(state, inputs=list(pool.map(described, state.inputs)))
