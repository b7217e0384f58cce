"""LIBSVM and JSON Lines."""

import json
from datetime import datetime
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nncore import sources
from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.sources import text
from nncore.spec import Reading


def pairs(result):
    return [row and dict(zip(row["index"], row["value"], strict=True)) for row in result.values["features"]]


@pytest.mark.parametrize("block", [8, 1000])
def test_libsvm(read, write, block):
    path = write("# a comment\n+1 qid:3 0:1 4:-2.5e-1 # note: 9:9\r\n\n-1\n  -1\t7:.5#\n1 2:3", "rows.txt")
    with patch.multiple(text, BLOCK_BYTES=block, PIECE_BLOCKS=2):
        result = read(path, ColumnSpec("label", "category"), ColumnSpec("features", "sparse"))
    assert result.values["label"] == ["1", "-1", "-1", "1"]
    assert (pairs(result), result.bad) == ([{0: 1, 4: -0.25}, {}, {7: 0.5}, {2: 3}], [])
    survey = sources.survey(sources.find([str(path)]), Reading())
    assert (survey.label, survey.columns["label"].type) == ("label", pa.int64())


def test_libsvm_multilabel(read, write):
    result = read(write("1,2 1:1\n 2:1\n3 1:2\n", "rows"))
    assert (result.values["label"], pairs(result)) == ([["1", "2"], [], ["3"]], [{1: 1}, {2: 1}, {1: 2}])


@pytest.mark.parametrize("pair", ["2:abc", "2:", ":1", "x", "-2:1", "2:inf", "2:1e999", "2:1e", "2:1.2.3"])
def test_a_bad_pair_spoils_only_its_row(read, write, pair):
    result = read(write(f"1 1:1\n0 1:5 {pair} 3:1\n1 4:2\n", "rows.svm"))
    assert (pairs(result), result.bad) == ([{1: 1}, None, {4: 2}], [(1, "features", pair)])


def test_a_huge_index_is_refused(read, write):
    with pytest.raises(UserError, match="row 2: the index 4000000000 is over the limit"):
        read(write("1 1:1\n0 4000000000:1\n", "rows"))


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=20), st.sampled_from(["r", "f", "e"]))
def test_libsvm_numbers_are_those_of_python(read, tmp_path_factory, numbers, style):
    texts = [repr(number) if style == "r" else format(number, style) for number in numbers]
    path = tmp_path_factory.mktemp("numbers") / "rows.svm"
    path.write_text("1 " + " ".join(f"{index}:{value}" for index, value in enumerate(texts)))
    expected = pytest.approx([float(value) for value in texts], rel=1e-15, abs=1e-320)
    assert read(path).values["features"][0]["value"] == expected


def test_times_of_day_are_not_libsvm(read, write):
    assert list(read(write("1,10:30\n2,11:45\n", "rows.txt")).found) == ["column_1", "column_2"]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_json_lines(read, write):
    first = {"x": 1, "day": "2027-01-31", "v": [1, 2], "tags": ["a"], "more": {"a": 1}}
    path = write(lines(first, {"x": 2.5, "c": "red"}), "rows")
    assert read(path).values == {
        "x": [1, 2.5],
        "day": [datetime(2027, 1, 31), None],
        "v": [[1, 2], None],
        "tags": [["a"], None],
        "more": [{"a": 1}, None],
        "c": [None, "red"],
    }
    assert read(path, ColumnSpec("day", "raw")).values["day"] == ["2027-01-31", None]


def test_bad_json_spoils_only_its_row(read, write):
    content = (
        lines(*({"x": n, "v": [n, n]} for n in range(30)), {"x": "abc", "v": [1, "b"]}) + '{"x": \n\n[1]\n'
    )
    result = read(
        write(content + lines({"x": "7", "v": [7, 7]}), "rows.jsonl"),
        ColumnSpec("x", "number"),
        ColumnSpec("v", "vector", 2),
    )
    assert (result.values["x"][29:], result.values["v"][-1]) == ([29, None, None, None, 7], [7, 7])
    assert [cell[:2] for cell in result.bad] == [(30, "v"), (30, "x"), (31, ""), (32, "")]


def test_json_may_change_after_its_first_lines(read, write):
    path = write(lines(*[{"x": 1, "y": None}] * 99, {"x": 2.5, "y": 3, "z": "a"}), "rows.jsonl")
    with patch.object(text, "BLOCK_BYTES", 100):
        result, kept = read(path), read(path, ColumnSpec("x", "raw"))
    assert [values[-1] for values in result.values.values()] == [2.5, 3, "a"]
    assert result.found["y"].kind == "number"
    assert (kept.values["x"][-2:], kept.bad) == ([1, 2.5], [])


@pytest.mark.parametrize("first", [5, 2**53, 2**63, 2**64, 10**40])
def test_json_ids_are_exact_at_any_size(read, write, first):
    ids = [1, 2, 3, *range(first, first + 30)]
    with patch.object(text, "BLOCK_BYTES", 30):
        result = read(write(lines(*({"id": id} for id in ids)), "rows.jsonl"), ColumnSpec("id", "raw"))
    assert ([int(id) for id in result.values["id"]], result.bad) == (ids, [])


def test_a_key_that_a_whole_file_lacks_is_missing_unless_most_are(read, write):
    path = write(lines({"a": 1}, {"a": 2}), "rows.jsonl")
    assert read(path, ColumnSpec("a", "number"), ColumnSpec("b", "number")).values == {
        "a": [1, 2],
        "b": [None, None],
    }
    with pytest.raises(UserError, match="has no column 'b'"):
        read(path, ColumnSpec("b", "number"), ColumnSpec("c", "number"))


def test_a_json_document_is_refused(read, write):
    with pytest.raises(UserError, match="one object on each line"):
        read(write(json.dumps([{"x": 1}], indent=2), "rows.json"))
