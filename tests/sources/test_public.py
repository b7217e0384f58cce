"""Published files, as they are."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_svmlight_file

from nncore import sources
from nncore.features.columns import ColumnSpec
from nncore.spec import Reading


@pytest.mark.parametrize(
    ("name", "rows", "kinds"),
    [
        ("adult/adult.data", 32_561, "ncncncccccnnncc"),
        ("adult/adult.test", 16_281, "ncncncccccnnncc"),
        ("course/ex2data1.txt", 100, "nnn"),
        ("covertype/covertype.csv", 15_120, "n" * 56),
        ("letter/letter-recognition.data", 20_000, "c" + "n" * 16),
        ("telco/telco.csv", 7_043, "ccnccn" + "c" * 12 + "nnc"),
        ("reviews/reviews.parquet", 2_000, "ctc"),
        ("course/ex4data1.parquet", 5_000, "vn"),
    ],
)
def test_rows_and_kinds(read, public_data, name, rows, kinds):
    result = read(public_data / name)
    assert (sum(batch.rows for batch in result.batches), result.bad) == (rows, [])
    assert "".join(found.kind[0] for found in result.found.values()) == kinds


def test_missing_values(read, public_data):
    assert (
        read(public_data / "telco", ColumnSpec("TotalCharges", "number")).values["TotalCharges"].count(None)
        == 11
    )
    assert (
        read(public_data / "adult/adult.data", ColumnSpec("column_2", "category"))
        .values["column_2"]
        .count(None)
        == 1836
    )


@pytest.mark.parametrize("name", ["libsvm/heart_scale", "libsvm/agaricus.txt.test", "newsgroups/test.svm.gz"])
def test_libsvm_agrees_with_scikit_learn(read, public_data, name):
    x, y = load_svmlight_file(str(public_data / name), zero_based=True)
    values = read(public_data / name).values
    assert values["label"] == y.tolist()
    for field, expected in [("index", x.indices), ("value", x.data)]:
        assert np.array_equal(np.concatenate([row[field] for row in values["features"]]), expected)


def test_parquet_of_many_types_and_encodings(public_data):
    for file in sources.find([str(public_data / "parquet-testing")]):
        table = pq.read_table(file.url, coerce_int96_timestamp_unit="us")
        found = sources.survey([file], Reading()).columns
        specs = [ColumnSpec(name, kind, c.width) for name, c in found.items() for kind in {c.kind, "raw"}]
        [batch] = (batch for piece in sources.pieces(file, Reading()) for batch in piece.read(specs))
        for name, column in found.items():
            raw, feature = (
                batch.columns[ColumnSpec(name, "raw", column.width)],
                batch.columns[ColumnSpec(name, column.kind, column.width)],
            )
            assert raw.to_string(window=10**6) == table[name].combine_chunks().to_string(window=10**6)
            assert feature.null_count == raw.null_count + sum(cell.column == name for cell in batch.bad)
