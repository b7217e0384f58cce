"""Lake tables, whose folders still hold the rows that were deleted or replaced."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from nncore.errors import UserError

#: By the folder that holds a table's log: the format, and a text that a name in that folder has.
LOGS = {"_delta_log": ("Delta", ""), ".hoodie": ("Hudi", ""), "metadata": ("Iceberg", ".metadata.json")}


def ancestors(folders: Iterable[str]) -> set[str]:
    """These folders and all that lie above them."""
    return {str(up) for folder in set(folders) for up in PurePosixPath(folder, "_").parents} - {"."}


def refuse_tables(folders: Iterable[str], names: Callable[[str], list[str]]) -> None:
    """Raise if one of the folders is the root of a table. `names` lists a folder."""
    for folder in sorted(folders):
        for log, (kind, sign) in LOGS.items():
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if any(sign in name for name in names(f"{folder.rstrip('/')}/{log}")):
                    raise UserError(
                        f"{folder} holds a table in {kind} format, whose files keep deleted and replaced "
                        f"rows too. Export the {kind} table as Parquet, to a folder outside it."
                    )
