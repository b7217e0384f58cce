"""Where published scores go besides their folder: a CSV file, and a database table. Both mirror the folder."""

from collections.abc import Callable
from typing import Any

from nncore import database
from nncore.errors import UserError, without_credentials
from nncore.scoring.plan import check_inputs
from nncore.sources import find
from nncore.spec import Score
from nncore.store.folder import Folder
from nncore.store.scores import ScoreFolder
from nncore.store.served import csv_file, folder_of
from nncore.store.state import State, read_state

Warn = Callable[[str], None]


def check_settings(settings: Score, scheduled: bool) -> None:
    """Refuse what is wrong whatever the score folder holds."""
    if bool(settings.to) != bool(settings.table):
        raise UserError("`to` and `table` go together: the URL of a database, and the table to deliver to.")
    if settings.to and not database.is_database(settings.to):
        raise UserError(
            f"`to` must be a postgresql://, sqlite:/// or duckdb:/// URL, not {without_credentials(settings.to)}. "
            "A folder or a CSV file goes in `out`."
        )
    if not settings.query:
        check_inputs(settings.data, Folder.at(settings.out), scheduled)


def check(settings: Score, folder: Folder, state: State, warn: Warn) -> None:
    """Refuse a CSV file or a table that is not this folder's own."""
    if file := csv_file(settings.out):
        from nncore.scoring import csv_out

        csv_out.check(folder, *file)
    if settings.to:
        from nncore.scoring import delivery

        database.retried(lambda: delivery.check(settings.to, settings.table, state), warn)


def check_places(settings: Score, scheduled: bool, warn: Warn) -> None:
    """Refuse a place that scoring would refuse. It takes no lock, writes nothing and runs no query."""
    if not settings.out:
        raise UserError("Scoring needs `out` under `score`: a place for the scores.")
    check_settings(settings, scheduled)
    if not settings.query:
        find(settings.data, allow_empty=True)
    folder = folder_of(settings.out)
    check(settings, folder, read_state(folder), warn)


def deliver(settings: Score, out: ScoreFolder, warn: Warn) -> dict[str, Any]:
    """Bring both up to date, also if an earlier run published and then died. Returns the keys of the result."""
    result: dict[str, Any] = {"csv": False, "delivery": None}
    if file := csv_file(settings.out):
        from nncore.scoring import csv_out

        result |= {"csv": True, "out": file[0].shown(file[1])}
        if out.stored().schema:
            csv_out.write(out, *file)
    if settings.to and out.stored().schema:
        from nncore.scoring import delivery

        result["delivery"] = database.retried(
            lambda: delivery.deliver(settings.to, settings.table, out, warn), warn
        )
    return result
