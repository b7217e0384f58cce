"""The note that each scoring run leaves in its score folder, which `served.condition` reads."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from nncore.errors import Unfinished, UserError, printable, without_credentials
from nncore.store.folder import Folder, this_process
from nncore.store.served import CONDITION, Condition, Moment, condition
from nncore.store.state import LAST


def note_start(folder: Folder, version: int) -> None:
    """Name this process, so that a kill shows."""
    last = condition(folder) or Condition(Moment(datetime.now(UTC), version))
    _write(folder, replace(last, running=this_process()))


def note_end(folder: Folder, version: int | None, failure: str, **found: Any) -> None:
    """`found` has the fields of the condition that the run got to know. The others stay as they were."""
    if last := condition(folder):
        moment = Moment(datetime.now(UTC), version)
        success = last.last_success if failure else moment
        _write(
            folder, replace(last, last_run=moment, last_success=success, failure=failure, running="", **found)
        )


@contextmanager
def noting_failure(folder: Folder, version: int | None) -> Iterator[None]:
    """Note a failure that stops the run, in a folder that has been scored into."""
    try:
        yield
    except Unfinished:  # It was noted with the inputs that caused it.
        raise
    except (Exception, KeyboardInterrupt) as error:
        cause = (
            str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}".rstrip(": ")
        )
        with suppress(Exception):  # The folder itself may be what failed.
            note_end(folder, version, printable(without_credentials(cause)))
        raise


def _write(folder: Folder, last: Condition) -> None:
    folder.write_json(LAST, CONDITION.dump_python(last, mode="json"))
