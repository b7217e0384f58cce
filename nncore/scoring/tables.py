"""The rules for a lake table or a query, whose listing is the whole truth: it has all live rows, and each once."""

from dataclasses import replace

from nncore.scoring.hold import Held
from nncore.scoring.outcome import Scored
from nncore.scoring.plan import Plan
from nncore.scoring.stage import Staged
from nncore.sources import File
from nncore.sources.snapshot import Member
from nncore.store.folder import digest
from nncore.store.state import Input


def stamped(file: File) -> File:
    """With another condition, a table's file has other live rows, so it is another input."""
    if not (file.snapshot and file.conditions):
        return file
    return replace(file, stamp=f"{file.stamp}:{digest([each.sql for each in file.conditions])}")


def fixed_columns(file: File) -> list[str]:
    """The columns that may have one value in a sound file: a table's partitions, and those that `where` tests."""
    columns = file.snapshot.columns if isinstance(file.snapshot, Member) else ()
    return [
        *(column.name for column in columns if not column.stored or column.constant is not None),
        *(operand.spec.name for condition in file.conditions for operand in condition.operands),
    ]


def leaving(work: Plan) -> list[Input]:
    """The inputs whose rows are gone, or are among those of the files to score."""
    again = (work.inputs.get(file.url) for file in work.todo if file.snapshot)
    return [*(work.inputs[url] for url in work.gone), *filter(None, again)]


def withheld(files: list[File], work: Plan, scored: Scored, *, may_empty: bool) -> Scored | None:
    """The outcome without any file of a table, if publishing some of them would lose or double scores."""
    staged, changed = scored.staged, [file.url for file in work.todo if file.snapshot]
    sound = [url for url in changed if url in staged.inputs]
    if sound != changed:
        return (
            replace(scored, staged=staged.without(changed), deferred=sound) if _is_rewritten(work) else None
        )
    if may_empty or not (empty := _emptied(files, work, staged)):
        return None
    return replace(scored, staged=staged.without(changed), held=scored.held | empty, deferred=sound)


def _is_rewritten(work: Plan) -> bool:
    """Whether rows may have moved from one file to another, so that the files cannot be published one by one."""
    stamps = {file.url: file.stamp for file in work.todo}
    return any(one.stamp != stamps.get(one.url) for one in leaving(work))


def _emptied(files: list[File], work: Plan, staged: Staged) -> dict[str, Held]:
    """Hold back each table that has come back without rows, as a failed load leaves it."""
    rows: dict[str, int] = {}
    for file in files:
        if file.snapshot:
            one = staged.inputs.get(file.url) or work.inputs.get(file.url)
            rows[file.snapshot.table] = rows.get(file.snapshot.table, 0) + (one.rows if one else 0)
    had: dict[str, int] = {}
    for one in leaving(work):
        # A table that has moved, or has taken the place of files, answers for their rows.
        table = one.table if one.table in rows else max(rows, key=rows.__getitem__)
        had[table] = had.get(table, 0) + one.rows
    return {
        table: Held(
            0, "", "", "", "", f"It has no row to score, and had {count:,} before, so its scores stay.", table
        )
        for table, count in had.items()
        if count and not rows[table]
    }
