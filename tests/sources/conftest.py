"""Small files, written and then read as a stage reads them."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nncore import sources
from nncore.features.columns import ColumnSpec
from nncore.spec import Reading, Train


class Result(NamedTuple):
    found: dict
    values: dict
    #: (row in the file, column, value)
    bad: list
    batches: list


def _read(path, *specs, **settings):
    """Every column as the survey finds it, or else the given specs."""
    reading, files = Reading(**settings), sources.find([str(path)])
    found = sources.survey(files, reading, [spec.name for spec in specs]).columns
    specs = specs or [ColumnSpec(name, c.kind, c.width, c.optional, c.spelling) for name, c in found.items()]
    batches = []
    for file in files:
        rows = 0
        for piece in sources.pieces(file, reading):
            for batch in piece.read(specs):
                assert batch.first_row == rows
                rows += batch.rows
                for array in batch.columns.values():
                    array.validate(full=True)
                    assert len(array) == batch.rows
                batches.append(batch)
    values = {w.name: [value for batch in batches for value in batch.columns[w].to_pylist()] for w in specs}
    bad = [(batch.first_row + c.row, c.column, c.value) for batch in batches for c in batch.bad]
    return Result(found, values, bad, batches)


@pytest.fixture(scope="session")
def read():
    return _read


@pytest.fixture
def write(tmp_path):
    """Write text, bytes, or a dictionary of columns as Parquet."""

    def write(content, name="", **options):
        path = tmp_path / (name or ("data.parquet" if isinstance(content, dict) else "data.csv"))
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path, **options)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


class Listed(NamedTuple):
    found: dict
    values: dict
    left_out: Counter
    #: The number in its file of each row, and of each bad row.
    numbers: list
    bad: list
    files: list


def _listed(data, reading=None, warn=lambda _: None, raw=False, **settings):
    """The rows that a section's settings mean, each column as the survey finds it or as it went in."""
    section, reading = Train(data=str(data), **settings), Reading(**reading or {})
    with sources.listed(section, reading, warn) as files:
        files = sources.windowed(files, section.time, section.window, reading)
        found = sources.survey(files, reading).columns
        specs = [
            ColumnSpec(n, "raw" if raw else c.kind, c.width, c.optional, c.spelling) for n, c in found.items()
        ]
        batches = [b for file in files for piece in sources.pieces(file, reading) for b in piece.read(specs)]
    return Listed(
        found,
        {
            spec.name: [value for batch in batches for value in batch.columns[spec].to_pylist()]
            for spec in specs
        },
        sum((batch.left_out for batch in batches), Counter()),
        [number for batch in batches for number in batch.row_numbers.tolist()],
        [batch.row_number(cell.row) for batch in batches for cell in batch.bad],
        files,
    )


@pytest.fixture(scope="session")
def listed():
    return _listed
