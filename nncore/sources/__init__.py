"""Data to Arrow batches: have the files `listed`, `survey` their columns, and read their `pieces`."""

from collections.abc import Sequence

import pyarrow as pa

from nncore.features.columns import ColumnSpec
from nncore.sources.batch import Batch, refusal
from nncore.sources.cells import BadCell
from nncore.sources.files import File, Incomplete, find, fingerprint, refresh, stat
from nncore.sources.formats import whole_file
from nncore.sources.kinds import Found
from nncore.sources.listing import listed, snapshots, windowed
from nncore.sources.piece import Names, Piece
from nncore.sources.sampling import Survey, survey_pieces
from nncore.sources.table import as_table, whole_table
from nncore.spec import Reading

__all__ = [
    "BadCell",
    "Batch",
    "File",
    "Found",
    "Incomplete",
    "Names",
    "Piece",
    "Survey",
    "as_table",
    "find",
    "fingerprint",
    "listed",
    "pieces",
    "refresh",
    "refusal",
    "snapshots",
    "stat",
    "survey",
    "table_pieces",
    "table_survey",
    "windowed",
]


def pieces(file: File, reading: Reading) -> list[Piece]:
    """A file as one or more units of parallel work. They depend on the file alone."""
    whole = whole_file(file, reading)
    if whole.untyped and file.conditions and not whole.skipping()[0]:  # Splitting text would read all of it.
        return [whole]
    return list(whole.split())


def survey(files: Sequence[File], reading: Reading, named: Sequence[str] = ()) -> Survey:
    """The columns of these files. Names that the user gave, such as the label, help to tell a header."""
    specs = [ColumnSpec(name, "raw") for name in named if name]
    return survey_pieces([whole_file(file, reading).expecting(specs) for file in files])


def table_pieces(table: pa.Table) -> list[Piece]:
    return list(whole_table(table).split())


def table_survey(table: pa.Table) -> Survey:
    return survey_pieces([whole_table(table)])
