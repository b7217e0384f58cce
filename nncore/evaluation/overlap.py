"""Which of the rows that a version is judged on it was trained on."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from nncore import sources
from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.evaluation.labelled import Bundle, bundled, pieces_of
from nncore.features.columns import ColumnSpec
from nncore.features.trained_rows import Hashed, TrainedRows
from nncore.model import Model
from nncore.spec import Reading

#: More rows must match than chance gives, by so many standard errors.
ERRORS = 4


@dataclass(frozen=True)
class Overlap:
    """Counts of rows: in the training files themselves, in other files, and of those, looked up and found."""

    in_training_files: int = 0
    others: int = 0
    asked: int = 0
    found: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def among_others(self, chance: float) -> int:
        """About how many rows of the other files were trained on, where new rows match with this probability."""
        excess = self.found - chance * self.asked
        # The probability is itself an estimate, from the training rows.
        if (
            excess
            <= ERRORS * math.sqrt(chance * (1 - chance) * self.asked) + chance * (1 - chance) * self.asked / 5
        ):
            return 0
        return max(1, round(excess / (1 - chance) / self.asked * self.others))


def training_files(
    files: Sequence[sources.File], record: dict[str, Any], engine: Engine
) -> list[sources.File]:
    """Those of the files whose bytes a version was trained on, under whatever name."""
    inputs = record.get("inputs", [])
    sizes, fingerprints = ({each[key] for each in inputs} for key in ("size", "fingerprint"))
    alike = [file for file in files if file.size in sizes]
    return [
        f
        for f, mark in zip(alike, engine.map(sources.fingerprint, alike), strict=True)
        if mark in fingerprints
    ]


def trained_rows(model: Model, record: dict[str, Any], reading: Reading, engine: Engine) -> TrainedRows:
    """Format 1 stored no hashes, so they are taken from those of its training files that are still as they were."""
    if model.trained_rows:
        return model.trained_rows
    files = []
    for each in record.get("inputs", []):
        with suppress(UserError, OSError):
            files += sources.find([each["url"]])
    with suppress(UserError, OSError):
        if bundles := bundled(pieces_of(training_files(files, record, engine), reading, engine)):
            id_ = ColumnSpec(model.id, "id") if model.id else None
            return TrainedRows.of(engine.total(partial(_hashed, model.specs, id_), bundles))
    return TrainedRows()


def _hashed(features: list[ColumnSpec], id_: ColumnSpec | None, pieces: Bundle) -> Hashed:
    specs = [*features, *([id_] if id_ else [])]
    return Hashed.of((batch.columns for piece in pieces for batch in piece.read(specs)), features, id_)
