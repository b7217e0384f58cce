"""Tables that other programs write come back cell for cell, or are refused. They never come back as other rows.

For a long run: THETAPIPE_FUZZ_SECONDS=600 pytest tests/sources/test_round_trip.py
"""

import csv
import json
import os
import time
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.sources import text

SECONDS = float(os.getenv("THETAPIPE_FUZZ_SECONDS", "0"))
FRAGMENTS = [
    '"',
    '""',
    "'",
    "'90s",
    "\\",
    '\\"',
    "\\n",
    "\n",
    "\r\n",
    ",",
    ";",
    "\t",
    "|",
    " ",
    "#",
    "é",
    "7",
]
CELLS = st.lists(st.sampled_from(FRAGMENTS + ["word", "a"] * 4), max_size=5).map("".join)
BLOCKS = st.sampled_from([16, 100, 2**20])


@st.composite
def tables(draw):
    """A column that numbers the rows, at any place among columns of awkward text."""
    rows, width = draw(st.integers(1, 20)), draw(st.integers(1, 3))
    columns = [(f"text_{k}", draw(st.lists(CELLS, min_size=rows, max_size=rows))) for k in range(width)]
    columns.insert(draw(st.integers(0, width)), ("number", list(range(rows))))
    return dict(columns)


def with_csv(path, table, separator, ending, always):
    with path.open("w", newline="", encoding="utf-8") as file:
        quoting = csv.QUOTE_ALL if always else csv.QUOTE_MINIMAL
        writer = csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting)
        writer.writerows([list(table), *zip(*table.values(), strict=True)])


def with_pandas(path, table, separator, ending, always):
    quoting = csv.QUOTE_NONNUMERIC if always else csv.QUOTE_MINIMAL
    pd.DataFrame(table).to_csv(path, sep=separator, lineterminator=ending, quoting=quoting, index=False)


def with_polars(path, table, separator, ending, always):
    style = "always" if always else "necessary"
    pl.DataFrame(table).write_csv(path, separator=separator, line_terminator=ending, quote_style=style)


def with_duckdb(path, table, separator, ending, always):
    rows = duckdb.from_arrow(pl.DataFrame(table).to_arrow())
    rows.write_csv(str(path), sep=separator, quoting="ALL" if always else None)


def repeated(check, examples):
    """Run a property once with a fixed seed; or with one seed after another, for its share of a long run."""
    deadline, number = time.monotonic() + SECONDS / 3, 0
    check = settings(max_examples=examples, derandomize=False)(check)
    while not number or time.monotonic() < deadline:
        seed(number)(check)()
        number += 1


def test_csv(read, tmp_path):
    path, outcomes = tmp_path / "rows.csv", []

    @given(
        tables(),
        st.sampled_from([with_csv, with_pandas, with_polars, with_duckdb]),
        st.sampled_from(",;\t|"),
        st.sampled_from(["\n", "\r\n"]),
        st.booleans(),
        BLOCKS,
    )
    def check(table, writer, separator, ending, always, block):
        writer(path, table, separator, ending, always)
        with patch.multiple(text, BLOCK_BYTES=block, PIECE_BLOCKS=2):
            try:
                result = read(path, *(ColumnSpec(name, "raw") for name in table))
            except UserError as error:
                assert "reading.quote" in str(error)
                outcomes.append("refused")
                result = read(path, *(ColumnSpec(name, "raw") for name in table), quote='"')
        outcomes.append("read")
        assert (result.values, result.bad) == ({k: [*map(str, cells)] for k, cells in table.items()}, [])

    repeated(check, 200)
    assert outcomes.count("refused") < 0.03 * len(outcomes)


def test_json_lines(read, tmp_path):
    path = tmp_path / "rows.jsonl"

    @given(
        tables(),
        st.sampled_from([0, 2**62, 2**63, 10**30]),
        st.sampled_from(["json", "ascii", "polars"]),
        BLOCKS,
    )
    def check(table, first, writer, block):
        table["number"] = [number + first * (writer != "polars") for number in table["number"]]
        if writer == "polars":
            pl.DataFrame(table).write_ndjson(path)
        else:
            records = (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
            lines = (json.dumps(record, ensure_ascii=writer == "ascii") for record in records)
            path.write_text("\n".join(lines), encoding="utf-8")
        with patch.multiple(text, BLOCK_BYTES=block, PIECE_BLOCKS=2):
            result = read(path, *(ColumnSpec(name, "raw") for name in table))
        assert (result.values, result.bad) == (table, [])

    repeated(check, 40)


def test_libsvm(read, tmp_path):
    path = tmp_path / "rows.svm"
    values = st.just(0.0) | st.floats(-1e30, 1e30, allow_subnormal=False)

    @given(st.lists(st.lists(values, min_size=5, max_size=5), min_size=1, max_size=20), st.booleans(), BLOCKS)
    def check(rows, comment, block):
        x, y = scipy.sparse.csr_matrix(rows), np.arange(len(rows)) % 3 - 1
        dump_svmlight_file(x, y, str(path), comment="a: b" if comment else None)
        with patch.multiple(text, BLOCK_BYTES=block, PIECE_BLOCKS=2):
            result = read(path, ColumnSpec("label", "number"), ColumnSpec("features", "sparse"))
        assert (result.values["label"], result.bad) == (y.tolist(), [])
        for row, found in zip(x, result.values["features"], strict=True):
            assert (found["index"], found["value"]) == (
                row.indices.tolist(),
                pytest.approx(row.data, rel=1e-14),
            )

    repeated(check, 40)
