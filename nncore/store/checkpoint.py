"""The state of a training that may be interrupted."""

import json
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from nncore.store.folder import Folder

Arrays = dict[str, NDArray[Any]]
#: The member that holds everything but the arrays, as JSON.
STATE = "_state"


@dataclass(frozen=True)
class Checkpoint:
    """One .npz file, replaced in one step at each save."""

    folder: Folder
    name: str

    def save(self, arrays: Arrays, state: dict[str, Any]) -> None:
        members = arrays | {STATE: np.frombuffer(json.dumps(state).encode(), np.uint8)}
        if any(np.asarray(array).dtype.hasobject for array in members.values()):
            raise TypeError("A checkpoint holds arrays of numbers, never objects")
        self.folder.sweep()
        with self.folder.draft() as path:
            with path.open("wb") as file:
                np.savez(file, **members)  # type: ignore[arg-type]
            # A file corrupted by a power cut fails its CRC, which only costs the steps that it held.
            self.folder.place(path, self.name, durable=False)

    def load(self) -> tuple[Arrays, dict[str, Any]] | None:
        """The last save, or None where there is no whole one."""
        try:
            with self.folder.open(self.name) as file, np.load(file, allow_pickle=False) as members:
                arrays = dict(members)
            return arrays, json.loads(arrays.pop(STATE).tobytes())
        except FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError:
            return None

    def clear(self) -> None:
        self.folder.delete([self.name])
