"""Parquet, and tables in memory."""

import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from nncore import sources
from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.sources import parquet
from nncore.spec import Reading

DAY = datetime(2027, 1, 31)


@pytest.mark.parametrize(
    ("array", "kind", "value"),
    [
        (pa.array([True, None]), "number", 1),
        (pa.array([Decimal("2.50"), None]), "number", 2.5),
        (pa.array([2.5, None]).cast(pa.float16()), "number", 2.5),
        (pa.array([time(0, 1, 30), None]), "number", 90),
        (pa.array([timedelta(minutes=2), None]), "number", 120),
        (pa.array(["2.5", " "]), "number", 2.5),
        (pa.array([DAY.date(), None]), "date", DAY),
        (pa.array([DAY.replace(tzinfo=UTC), None], pa.timestamp("ns", "Asia/Tokyo")), "date", DAY),
        (pa.array(["2027-01-31", None]), "date", DAY),
        (pa.array([" a", None], pa.large_string()), "category", "a"),
        (pa.array(["a", None]).dictionary_encode(), "category", "a"),
        (pa.array([[1, 2], None]), "vector", [1, 2]),
        (pa.array([[True, False], None], pa.large_list(pa.bool_())), "vector", [1, 0]),
        (pa.array([["a", None, "b "], None]), "labels", ["a", "b"]),
        (pa.array([b"\xff", None]), "raw", b"\xff"),
        (pa.array([{"a": 1}, None]), "raw", {"a": 1}),
        (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())), "raw", [("a", 1)]),
    ],
    ids=lambda value: str(value.type) if isinstance(value, pa.Array) else "",
)
def test_each_type_has_a_kind(read, write, array, kind, value):
    result = read(write({"x": array}))
    assert (result.found["x"].kind, result.values["x"], result.bad) == (kind, [value, None], [])
    assert bool(result.found["x"].reason) == (kind == "raw")


@pytest.mark.parametrize("kind", ["number", "category", "text", "date", "vector", "sparse", "labels", "raw"])
def test_an_absent_optional_column_is_missing_in_every_form(read, write, kind):
    assert read(write({"x": [1, 2]}), ColumnSpec("y", kind, 3, optional=True)).values == {"y": [None, None]}


@pytest.mark.parametrize(
    ("values", "spelt"),
    [
        ([1, 20_000_000_000], ["1", "20000000000"]),
        ([1.0, 2e10, 2.5, float("nan")], ["1", "20000000000", "2.5", None]),
        (["1.0", "1", "TRUE"], ["1", "1", "true"]),
        ([Decimal("10.00"), Decimal("2.50")], ["10", "2.5"]),
        ([True, False], ["true", "false"]),
        ([date(2027, 1, 31)], ["2027-01-31"]),
        ([DAY], ["2027-01-31"]),
    ],
)
def test_a_category_is_the_same_in_any_type(read, write, values, spelt):
    result = read(write({"x": values}), spec := ColumnSpec("x", "category"))
    assert result.values["x"] == spelt
    assert result.batches[0].columns[spec].type == pa.dictionary(pa.int32(), pa.string())


def test_a_type_that_cannot_be_what_is_wanted_is_named(read, write):
    with pytest.raises(UserError, match=r"data\.parquet, column 'x': it holds struct"):
        read(write({"x": [{"a": 1}]}), ColumnSpec("x", "number"))


def test_lists_of_another_length_and_infinity_are_bad(read, write):
    result = read(write({"v": [[1.0, 2.0], [3.0], None, [np.inf, 1.0], [None, 4.0]]}))
    assert result.values["v"] == [[1, 2], None, None, None, [None, 4]]
    assert [row for row, _, _ in result.bad] == [1, 3]


def test_large_row_groups_keep_their_checks(read, write):
    rows = parquet.LARGE_GROUP_ROWS
    result = read(
        write({"x": [1.0] * rows + [-np.inf], "y": [2.0] * rows + [3.0], "c": ["a"] * rows + [" a"]})
    )
    assert (result.bad, result.values["y"][-1], set(result.values["c"])) == ([(rows, "x", "-inf")], 3, {"a"})


def test_schemas_are_matched_by_name_and_widened(read, write):
    write({"x": pa.array([1], pa.int32()), "c": pa.nulls(1)}, "a.parquet")
    result = read(write({"c": ["red"], "X": [2.5], "more": [7]}, "b.parquet").parent)
    assert result.values == {"x": [1, 2.5], "c": [None, "red"], "more": [None, 7]}
    assert [(f.type, f.optional) for f in result.found.values()] == [
        (pa.float64(), False),
        (pa.string(), False),
        (pa.int64(), True),
    ]


def test_formats_mix(read, write):
    write({"x": [1], "code": [1]}, "a.parquet")
    result = read(write("x,code\n2.5,A\n3,B\n", "b.csv").parent)
    assert result.values == {"x": [1, 2.5, 3], "code": ["1", "A", "B"]}


def test_an_empty_column_of_text_does_not_outvote_numbers(read, write):
    write("x,y\n,1\n", "a.csv")
    result = read(write({"x": [1.5], "y": [2.5]}, "b.parquet").parent)
    assert result.values == {"x": [None, 1.5], "y": [1, 2.5]}
    assert result.found["y"].type == pa.float64()


def test_partition_values_stay_text(read, write, tmp_path):
    for store in ["01", "1", "A2", "__HIVE_DEFAULT_PARTITION__", "a%2Fb"]:
        write({"x": [1]}, f"store={store}/part.parquet")
    stores = ["01", "1", "A2", None, "a/b"]
    assert (
        read(tmp_path).values["store"] == read(tmp_path, ColumnSpec("store", "raw")).values["store"] == stores
    )


def test_small_row_groups_are_joined_and_a_piece_is_small(read, write):
    path = write({"x": np.arange(600_000)}, row_group_size=1000)
    pieces = sources.pieces(sources.find([str(path)])[0], Reading())
    assert [piece.index for piece in pieces] == [0, 1, 2]
    assert len(pickle.dumps(pieces[1])) < 2000
    assert read(path).values["x"] == list(range(600_000))


def test_a_huge_row_group_streams(write):
    values = pa.array(np.random.default_rng(0).random(2**24, np.float32))
    path = write(
        {"v": pa.FixedSizeListArray.from_arrays(values, 256)}, compression="none", use_dictionary=False
    )
    [piece] = sources.pieces(sources.find([str(path)])[0], Reading())
    sizes = [batch.rows for batch in piece.read([ColumnSpec("v", "vector", 256)])]
    assert sum(sizes) == 2**16 and max(sizes) <= 2**15


def test_long_repeated_strings_come_in_small_batches(write):
    texts = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["word " * 1000])
    [piece] = sources.pieces(sources.find([str(write({"t": texts}, store_schema=False))])[0], Reading())
    assert (
        max(batch.columns[spec].nbytes for spec in [ColumnSpec("t", "text")] for batch in piece.read([spec]))
        < 2**26
    )


def test_a_file_without_its_footer_is_incomplete(read, write):
    whole = write({"x": list(range(1000))}).read_bytes()
    for name, size in [("empty.parquet", 0), ("half.parquet", 2000), ("no_suffix", 2000)]:
        with pytest.raises(sources.Incomplete, match=name):
            read(write(whole[:size], name))


def test_a_damaged_page_is_a_user_error(read, write):
    whole = write({"x": list(range(1000))}).read_bytes()
    with pytest.raises(UserError, match=r"damaged\.parquet cannot be read"):
        read(write(whole[:4] + b"\xff" * 50 + whole[54:], "damaged.parquet"))


def from_memory(x):
    table = sources.as_table(x)
    specs = [
        ColumnSpec(name, found.kind, found.width)
        for name, found in sources.table_survey(table).columns.items()
    ]
    batches = [batch for piece in sources.table_pieces(table) for batch in piece.read(specs)]
    return {
        spec.name: [value for batch in batches for value in batch.columns[spec].to_pylist()] for spec in specs
    }


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, lambda c: pa.table(pl.DataFrame(c))])
def test_data_frames(frame):
    columns = {"x": [1.5, 2.5], "c": ["a", None], "v": [[1, 2], [3, 4]], "tags": [["a"], []]}
    assert from_memory(frame(columns)) == columns


def test_categorical_columns_of_data_frames():
    assert from_memory(pl.DataFrame({"c": ["a", None]}, {"c": pl.Categorical})) == {"c": ["a", None]}
    assert from_memory(pd.DataFrame({0: pd.Categorical([10, 20])})) == {"0": ["10", "20"]}


def test_matrices():
    matrix = np.asfortranarray([[0, 1.5], [2, 0]])
    assert from_memory(matrix) == {"x": [[0, 1.5], [2, 0]]}
    rows = [{"index": [1], "value": [1.5]}, {"index": [0], "value": [2]}]
    assert from_memory(scipy.sparse.csc_array(matrix)) == {"x": rows}
    with pytest.raises(UserError, match="shape"):
        sources.as_table(np.zeros(3))


def test_a_piece_of_a_table_travels_without_the_rest():
    table = pa.table({"x": np.arange(1_000_000)})
    sent = pickle.dumps(sources.table_pieces(table)[1])
    [batch] = pickle.loads(sent).read([spec := ColumnSpec("x", "number")])
    assert len(sent) < table.nbytes / 4
    assert batch.columns[spec][0].as_py() == batch.first_row > 0


def test_a_sparse_row_whose_lists_differ_in_length_is_a_bad_cell(read, write):
    rows = [
        {"index": [1, 2], "value": [1.0]},
        {"index": [3], "value": [3.0]},
        {"index": [-1], "value": [1.0]},
    ]
    type = pa.struct({"index": pa.list_(pa.int32()), "value": pa.list_(pa.float64())})
    result = read(write({"x": pa.array(rows, type)}))
    assert (result.values["x"], [row for row, _, _ in result.bad]) == ([None, rows[1], None], [0, 2])
