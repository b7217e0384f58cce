"""`where` and `window`."""

from datetime import UTC, date, datetime, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncore.errors import UserError
from nncore.sources.parquet import ParquetPiece

ROWS = pa.table(
    {
        "id": range(8),
        "status": ["active", "closed", None, "active", "it's", "active", "closed", "active"],
        "amount": [9.5, 100.25, 20.0, None, 1000.0, 150.0, 3.0, 101.0],
        "day": [date(2026, month, 1) for month in range(1, 9)],
    }
)


def test_a_condition_means_the_same_wherever_the_rows_live(house, listed):
    place = house(ROWS)
    for where, ids in {
        "Status = 'active' AND amount > 100": [5, 7],
        "status IS NULL OR amount IS NULL OR status = 'it''s'": [2, 3, 4],
        "day >= '2026-07-01' OR month(day) = 1 -- the ends": [0, 6, 7],
        "day > current_date + INTERVAL 100 YEAR": [],
    }.items():
        result = listed(**place, where=where)
        assert result.values["id"] == result.numbers == ids and result.left_out["where"] == 8 - len(ids)
    result = listed(**place, where="status = 'closed'", time="day", window="5 months")
    assert (result.values["id"], result.left_out) == ([6], {"where": 6, "window": 1})


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("staus = 'active'", "Did you mean 'status'"),
        ('status = "active"', "single quotes"),
        ("status = ", "no SQL condition"),
        ("amount", "true or false"),
        ("amount > 'many'", "cannot be applied"),
        ("random() < 0.5", "cannot use random"),
        ("amount > avg(amount)", "cannot use avg"),
        ("row_number() OVER () < 3", "one row at a time"),
        ("id IN (SELECT id FROM read_csv('{other}'))", "no subquery"),
        ("true) FROM read_text('{other}') WHERE (true", "one condition"),
        ("true); COPY (SELECT 1) TO '{written}'; SELECT (true", "no SQL condition"),
        ("length(read_text('{other}')) > 0", "cannot be applied"),
    ],
)
def test_a_condition_that_is_wrong_or_reaches_beyond_its_row_is_refused(
    write, listed, tmp_path, where, message
):
    where = where.format(other=write("id\n1\n", "other.csv"), written=tmp_path / "written.csv")
    with pytest.raises(UserError, match=message):
        listed(write(ROWS.to_pydict()), where=where)
    assert not (tmp_path / "written.csv").exists()


def test_a_bad_cell_counts_only_in_a_row_that_may_be_kept(write, listed):
    lines = [f"{n},{n}" for n in range(60)]
    lines[3], lines[55], lines[57] = "3,oops", "oops,55", "57,oops"
    result = listed(write("\n".join(["a,b", *lines])), where="a >= 50")
    assert (result.numbers, result.bad) == ([*range(50, 60)], [55, 57])


def test_row_groups_that_are_ruled_out_are_not_decoded(write, listed, monkeypatch):
    days = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(n) for n in range(100)]
    path, groups, decode = write({"n": range(100), "day": days}, row_group_size=10), [], ParquetPiece.decode
    monkeypatch.setattr(
        ParquetPiece, "decode", lambda self, asked: groups.append(self.groups) or decode(self, asked)
    )
    result = listed(path, where="n IN (3, 55) OR 97 <= n")
    assert (result.numbers, result.left_out["where"], groups) == ([3, 55, 97, 98, 99], 95, [[0, 5, 9]])
    result = listed(path, time="day", window="2w")
    assert (result.values["n"], result.left_out["window"], groups[-1]) == ([*range(86, 100)], 86, [8, 9])


def test_partitions_that_are_ruled_out_are_not_read(write, listed, tmp_path):
    for month in ("08", "09", "10"):
        write({"n": [int(month)] * 3}, f"typed/month={month}/part.parquet")
        write(f"n\n{int(month)}\n" + '"never closed\n' * (month == "08"), f"text/month={month}/part.csv")
    result = listed(tmp_path / "typed", where="month % 2 = 1 OR month > 9")
    assert (result.values["n"], result.left_out) == ([9] * 3 + [10] * 3, {"where": 3})
    (tmp_path / "text/month=08/part.csv").write_text("n\n8\n")
    result = listed(tmp_path / "text", where="month = '09'")
    assert (result.values["n"], result.left_out) == ([9], {"files": 2})


NUMBERS = st.integers(-3, 12)
COMPARISONS = st.one_of(
    st.builds(
        "{} {} {}".format, st.sampled_from("ab"), st.sampled_from(["<", "<=", "=", "<>", ">", ">="]), NUMBERS
    ),
    st.builds("{} < {}".format, NUMBERS, st.sampled_from(["a", "b", "a + b"])),
    st.builds("b BETWEEN {} AND {}".format, NUMBERS, NUMBERS),
    st.builds("a IN ({}, NULL, {})".format, NUMBERS, NUMBERS),
    st.sampled_from(["a IS NULL", "a = b", "t >= 'k5'", "t = 'k3'", "t LIKE 'k1%'", "true"]),
)
CONDITIONS = st.recursive(
    COMPARISONS,
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR", "AND NOT"]), inner),
    max_leaves=4,
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(CONDITIONS)
def test_skipping_row_groups_never_changes_the_rows(tmp_path_factory, listed, where):
    a = [None if n % 7 == 0 or 12 <= n < 16 else n // 4 for n in range(40)]
    rows = pa.table(
        {
            "n": range(40),
            "a": a,
            "b": [9.0 - n / 4 for n in range(40)],
            "t": [f"k{n // 4}" for n in range(40)],
        }
    )
    pq.write_table(rows, path := tmp_path_factory.mktemp("rows") / "rows.parquet", row_group_size=4)
    expected = [n for (n,) in duckdb.from_arrow(rows).filter(where).select("n").fetchall()]
    result = listed(path, where=where)
    assert result.values["n"] == result.numbers == expected and result.left_out["where"] == 40 - len(expected)


def test_a_window_passes_over_placeholders_and_goes_by_month_ends(write, listed):
    days = [date(2025, 12, 31), date(2026, 1, 31), date(2026, 6, 30), date(9999, 12, 31), None]
    assert listed(write({"day": days}), time="DAY", window="6mo").numbers == [1, 2, 3]


def test_a_window_over_numbers_and_over_many_files(write, listed, tmp_path):
    for name, weeks in {"a": [1, 9], "b": [8, 2], "c": [7, 3]}.items():
        write("week\n" + "\n".join(map(str, weeks)), f"in/{name}.csv")
    assert listed(tmp_path / "in", time="week", window=3).values["week"] == [9, 8, 7]
    for given_, message in [
        ({"time": "week", "window": "3w"}, "plain number"),
        ({"window": "3w"}, "needs `time`"),
    ]:
        with pytest.raises(UserError, match=message):
            listed(tmp_path / "in", **given_)
