"""Which inputs are held back for drift, and the note by which they stay held from one run to the next."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nncore.sources import File, stat
from nncore.store.folder import Folder
from nncore.store.state import HELD, read_note

Finding = dict[str, Any]


@dataclass(frozen=True)
class Held:
    """An input whose scores are held back."""

    size: int
    stamp: str
    fingerprint: str
    #: A digest of the model and the settings that it was judged by.
    terms: str
    #: The name of its fault.
    fault: str
    reason: str
    #: The lake table or the database that it belongs to.
    table: str = ""


@dataclass(frozen=True)
class Fault:
    """A finding that holds inputs back."""

    finding: Finding
    #: The packed counts of the rows that showed it, and the feeds that they came from.
    counts: str
    feeds: set[str]


@dataclass(frozen=True)
class Holds:
    #: By URL.
    inputs: dict[str, Held] = field(default_factory=dict)
    faults: dict[str, Fault] = field(default_factory=dict)
    #: The last small inputs that were published, as `pools.recent` gives them, and the terms that they are good for.
    recent: list[tuple[int, str]] = field(default_factory=list)
    terms: str = ""

    @staticmethod
    def read(folder: Folder, terms: str) -> Holds:
        with suppress(ValidationError):
            holds = _HOLDS.validate_python(read_note(folder, HELD))
            return holds if holds.terms == terms else replace(holds, recent=[], terms=terms)
        return Holds(terms=terms)

    def write(self, folder: Folder) -> None:
        folder.write_json(HELD, _HOLDS.dump_python(self, mode="json"))

    def standing(self, todo: list[File]) -> dict[str, Held]:
        """The files that are held as they are, under the present terms. They need not be opened again."""
        return {
            file.url: held
            for file in todo
            if (held := self.inputs.get(file.url))
            and held.fault in self.faults
            and (held.size, held.stamp, held.terms) == (file.size, file.stamp, self.terms)
        }

    def only(self, held: dict[str, Held], settled: Collection[str]) -> Holds:
        """The note after a run that holds these inputs, and has published the `settled` ones or found them scored.

        Any other input stays held while it is there: a run on other files does not release it. A table's file
        is there only while the table lists it.
        """
        others = {
            url: one
            for url, one in self.inputs.items()
            if url not in held and url not in settled and not one.table and stat(url)
        }
        names = {one.fault for one in (others | held).values()}
        faults = {name: fault for name, fault in self.faults.items() if name in names}
        return replace(self, inputs=others | held, faults=faults)


_HOLDS = TypeAdapter(Holds)
