"""Tonight's data, held against the champion's. A model of a damaged export can look good on that same export."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from nncore.features.buffers import strings
from nncore.features.known_rows import Sightings
from nncore.features.vocabulary import positions
from nncore.model import Model
from nncore.sources import Names

#: Fewer than this share of the champion's rows are far fewer.
FEWEST_ROWS = 0.5
#: A class is lost if it has less than this share of the rows that its former share would give it, which must be
#: so many that chance cannot explain it.
LOST_SHARE, EXPECTED_ROWS = 0.25, 15
#: A column is dead if the share of the rows in which it is missing has risen by this much.
MISSING_RISE = 0.3
#: Known rows have changed if this share of those that were found differ in one place, and they are at least so many.
CHANGED_SHARE, CHANGED_ROWS = 0.02, 5
#: More changed labels than this, in all rows or in one class's, are damage whatever the champion's log loss, which on
#: a small table may not show them.
ROUTINE_LABELS = 0.05
#: An export was cut short if this share of the known rows, and at least so many, are gone from its end.
CUT_SHARE, CUT_ROWS = 0.05, 15
#: A class has been thinned, or the others duplicated, if its odds have fallen to this share of what they were, and
#: so have the copies of its known rows beside the others', by so many standard errors.
THINNED, THINNED_ERRORS = 0.8, 3
#: A number is on another scale if this share of the rows have moved.
MOVED = 0.8


def lost_rows(before: int, rows: int, seen: Sightings | None) -> Iterator[str]:
    """An export that was cut short has lost its last rows, often the newest, and has gained none.

    A window that slides over a table with its newest rows first also loses the last, but it gains others.
    """
    if rows < FEWEST_ROWS * before:
        yield f"it has {rows:,} rows, against {before:,}"
    elif seen and (found := seen.matches.max(axis=0) > 0).any():
        gone = int(found[::-1].argmax())
        share, gained = gone / len(found), rows / before - found.mean()
        if gone >= CUT_ROWS and share >= CUT_SHARE and gained < share / 2:
            yield f"it has {rows:,} rows, against {before:,}, and lacks the last {share:.0%} of those"


def lost_classes(champion: Model, challenger: Model, rows: int) -> Iterator[str]:
    for name, then, now in _shares(champion, challenger):
        if then * rows >= EXPECTED_ROWS and now < LOST_SHARE * then:
            yield f"the class {name!r} has {now:.1%} of the rows, against {then:.1%}"


def lost_columns(champion: Model, challenger: Model, columns: list[dict[str, Any]]) -> Iterator[str]:
    """The champion's features that are gone or dead among tonight's columns, unless the settings ignore them."""
    by_name = {column["name"]: column for column in columns}
    match = Names(list(by_name)).match
    for name in (spec.name for spec in champion.specs if not spec.optional):
        if not (column := by_name.get(match(name))):
            yield f"the column {name!r} is gone"
        elif column["role"] in ("constant", "unusable"):
            yield f"the column {name!r} is dead, as {column['note']}"
        else:
            then, now = _missing(champion, name), _missing(challenger, column["name"])
            if now - then > MISSING_RISE:
                yield f"the column {name!r} is missing in {now:.0%} of rows, against {then:.0%}"


def changed(
    champion: Model, challenger: Model, seen: Sightings, rescaled: Collection[str], misfit: bool
) -> list[str]:
    """Where the known rows now say something else, in columns that the challenger uses.

    Balances and labels are brought up to date every night, and that is no damage. So a change counts only if the
    champion no longer fits the rows, if many labels differ, if columns have changed places, or if a column is on
    another scale.
    """
    assert champion.known_rows
    used, found = Names([spec.name for spec in challenger.specs]).match, seen.matches.any(axis=0).sum()
    is_sure = bool(champion.id) or not _resemble_by_chance(seen)
    least = max(CHANGED_ROWS, CHANGED_SHARE * (found if is_sure else 2 * len(seen.intact)))
    label, *cells = seen.changes.tolist()
    counts = {
        s.name: n
        for s, n in zip(champion.known_rows.specs, cells, strict=True)
        if n >= least and used(s.name)
    }
    names, knew = sorted(counts, key=lambda name: -counts[name]), "of the rows that the champion knew"
    if len(names) > 1 and (swapped := (seen.swapped & ~seen.intact).sum()) >= max(
        least, counts[names[1]] / 2
    ):
        return [f"{names[0]!r} and {names[1]!r} have changed places in {swapped / found:.0%} {knew}"]
    relabelled = label >= least and (misfit or label > ROUTINE_LABELS * found)
    causes = [f"{label / found:.0%} {knew} now have another label"] if relabelled else []
    return (_relabelled_class(champion, seen) if is_sure and not causes else causes) + [
        f"{counts[name] / found:.0%} {knew} now have another value in {name!r}"
        for name in names
        if misfit or name in rescaled
    ]


def revised(champion: Model, seen: Sightings | None) -> list[str]:
    """The label and the columns that differ in some of the known rows, whether or not that is damage."""
    if not (seen and champion.known_rows):
        return []
    names = [champion.target.label, *(spec.name for spec in champion.known_rows.specs)]
    return [name for name, rows in zip(names, seen.changes, strict=True) if rows >= CHANGED_ROWS]


def _resemble_by_chance(seen: Sightings) -> bool:
    """Without an id, what was found may be another row with the same features. Many rows are then found twice."""
    copies = seen.matches.max(axis=0)
    return bool((copies > 1).sum() > CHANGED_SHARE * (copies > 0).sum())


def _relabelled_class(champion: Model, seen: Sightings) -> list[str]:
    """The first class of which many known rows have another label. Those of a rare class are few among all rows."""
    assert champion.known_rows
    copies, classes = seen.matches.max(axis=0), np.array(champion.known_rows.classes)
    for code, name in enumerate(champion.target.names):
        own = (classes == code) & (copies > 0)
        moved = (own & seen.differs[:, 0] & ~seen.intact).sum()
        if moved >= max(CHANGED_ROWS, ROUTINE_LABELS * own.sum()):
            return [f"{moved / own.sum():.0%} of the known rows of the class {name!r} now have another label"]
    return []


def rescaled(challenger: Model, drift: list[dict[str, Any]], time: str) -> dict[str, str]:
    """The numbers whose values have nearly all moved, each with its cause. The time column is meant to move."""
    numbers = {spec.name for spec in challenger.specs if spec.kind == "number"} - {time}
    return {
        each[
            "column"
        ]: f"{each['value']:.0%} of the values of {each['column']!r} have moved, as if its unit had changed"
        for each in drift
        if each["measure"] == "distribution" and each["column"] in numbers and each["value"] >= MOVED
    }


def thinned(champion: Model, challenger: Model, seen: Sightings) -> Iterator[str]:
    """The classes whose known rows come back less often than the others'. A lost class is not named again."""
    assert champion.known_rows
    copies, classes = seen.matches.max(axis=0).clip(max=2), np.array(champion.known_rows.classes)
    for code, (name, then, now) in enumerate(_shares(champion, challenger)):
        own, others = copies[classes == code], copies[classes != code]
        is_rarer = now >= LOST_SHARE * then and now * (1 - then) < THINNED * then * (1 - now)
        if is_rarer and min(len(own), len(others)) >= 2 * EXPECTED_ROWS:
            error = np.sqrt(own.var() / len(own) + others.var() / len(others))
            if own.mean() < min(THINNED * others.mean(), others.mean() - THINNED_ERRORS * error):
                yield (
                    f"for every 100 known rows of the class {name!r} there are now {100 * own.mean():.0f}, "
                    f"against {100 * others.mean():.0f} of the other classes"
                )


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
