"""Tonight's data, held against the champion's. A model of a damaged export can look good on that same export."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nncore.features.buffers import strings
from nncore.features.known_rows import Sightings
from nncore.features.vocabulary import positions
from nncore.model import Model

#: Fewer than this share of the champion's rows are far fewer.
FEWEST_ROWS = 0.5
#: A class is lost if it has less than this share of the rows that its former share would give it, which must be
#: so many that chance cannot explain it.
LOST_SHARE, EXPECTED_ROWS = 0.25, 15
#: A column is dead if the share of the rows in which it is missing has risen by this much.
MISSING_RISE = 0.3
#: Known rows have changed if this share of those that were found differ in one place, and they are at least so many.
CHANGED_SHARE, CHANGED_ROWS = 0.02, 5
#: A class has been thinned if its share, and the share of its known rows that are left, are this far below the others'.
THINNED = 0.75


def lost(champion: Model, before: dict[str, Any], challenger: Model, record: dict[str, Any]) -> Iterator[str]:
    """What tonight's data lacks that the champion's had, from the two versions' records."""
    if record["rows"] < FEWEST_ROWS * before.get("rows", 0):
        yield f"it has {record['rows']:,} rows, against {before['rows']:,}"
    for name, then, now in _shares(champion, challenger):
        if then * record["rows"] >= EXPECTED_ROWS and now < LOST_SHARE * then:
            yield f"the class {name!r} has {now:.1%} of the rows, against {then:.1%}"
    roles = {column["name"].strip().casefold(): column for column in record["columns"]}
    for name in (spec.name for spec in champion.specs if not spec.optional):
        column = roles.get(name.strip().casefold())
        if column is None:
            yield f"the column {name!r} is gone"
        elif column["role"] in ("constant", "unusable"):
            yield f"the column {name!r} is dead, as {column['note']}"
        elif (now := _missing(challenger, column["name"])) - (
            then := _missing(champion, name)
        ) > MISSING_RISE:
            yield f"the column {name!r} is missing in {now:.0%} of rows, against {then:.0%}"


def changed(champion: Model, challenger: Model, seen: Sightings, champion_is_worse: bool) -> Iterator[str]:
    """What has become of the rows that the champion knew.

    Balances and labels are brought up to date every night, and that is no damage. So changed rows count only if
    the champion also predicts tonight's rows worse than it did its own.
    """
    assert champion.known_rows
    known, found = champion.known_rows, int(seen.found.sum())
    counts = (seen.differs & ~seen.intact[:, None]).sum(axis=0)
    # Without an id, a few new rows may resemble known ones by chance.
    least = max(
        CHANGED_ROWS, CHANGED_SHARE * found, 0 if champion.id else CHANGED_SHARE * len(seen.found) * 2
    )
    if champion_is_worse and counts.max() >= least:
        what = (
            "another label"
            if not counts.argmax()
            else f"another value in {known.specs[counts.argmax() - 1].name!r}"
        )
        yield f"{counts.max() / found:.0%} of the rows that the champion knew now have {what}"
    for code, (name, then, now) in enumerate(_shares(champion, challenger)):
        own = np.array(known.classes) == code
        if min(own.sum(), (~own).sum()) >= 2 * EXPECTED_ROWS and LOST_SHARE * then <= now < THINNED * then:
            left, others = seen.found[own].mean(), seen.found[~own].mean()
            if left < THINNED * others and others > 0.5:
                yield f"{left:.0%} of the known rows of the class {name!r} are left, against {others:.0%} of the others"


def _shares(champion: Model, challenger: Model) -> list[tuple[str, float, float]]:
    """Each of the champion's classes, with its share of the rows then and now."""
    places, now = (
        positions(strings(champion.target.names), strings(challenger.target.names)),
        (*challenger.target.prior, 0.0),
    )
    return [
        (name, then, now[place])
        for name, then, place in zip(champion.target.names, champion.target.prior, places, strict=False)
    ]


def _missing(model: Model, name: str) -> float:
    """The share of a model's training rows in which a column was missing, if it is known."""
    counts = model.reference.columns.get(name) if model.reference else None
    return counts.missing / model.reference.rows if model.reference and counts else np.nan
