"""Where lake tables are. Their folders still hold the rows that were deleted or replaced, so only the log can be read."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from nncore.errors import UserError

#: By the folder that holds a table's log: the format, and a text that a name in that folder has.
LOGS = {"_delta_log": ("Delta", ""), ".hoodie": ("Hudi", ""), "metadata": ("Iceberg", ".metadata.json")}

Lister = Callable[[str], list[str]]
"""Gives the names in a folder."""


def ancestors(folders: Iterable[str]) -> set[str]:
    """These folders and all that lie above them."""
    return {str(up) for folder in set(folders) for up in PurePosixPath(folder, "_").parents} - {"."}


def table_format(folder: str, names: Lister) -> str:
    """The format of the table whose root this folder is, if it is one."""
    for log, (kind, sign) in LOGS.items():
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if any(sign in name for name in names(f"{folder.rstrip('/')}/{log}")):
                return kind
    return ""


def refuse_tables(folders: Iterable[str], names: Lister) -> None:
    """Raise if one of the folders is the root of a table."""
    for folder in sorted(folders):
        if kind := table_format(folder, names):
            remedy = (
                "Hudi tables cannot be read. Export it as Parquet, to a folder outside it."
                if kind == "Hudi"
                else "Name that folder itself as the data, and choose rows with `where`."
            )
            raise UserError(
                f"{folder} holds a table in {kind} format, whose files keep deleted and replaced rows too. {remedy}"
            )
