"""An .xlsx file gives what its CSV gives."""

from datetime import date, datetime

import pytest

from homes import write_workbook
from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.sources import Incomplete

pytest.importorskip("fastexcel")

TABLE = [
    ["id", "zip", "rate", "joined", "paid", "note"],
    [1, "00501", 0.1234567890123456, date(2026, 2, 1), True, 'said "no",\nthen left'],
    [],
    [123456789012345, "01002", 1.5e-12, datetime(2026, 3, 4, 5, 6, 7), False, "1.50"],
    [3, "99950", "#N/A", None, None, None],
]
CSV = """id,zip,rate,joined,paid,note
1,00501,0.1234567890123456,2026-02-01,TRUE,"said ""no"",
then left"
123456789012345,01002,1.5e-12,2026-03-04 05:06:07,FALSE,1.50
3,99950,,,,
"""


@pytest.mark.parametrize(
    "above", [[], [["Customers, March"], []], [[], ["Report"], ["Made on", "Monday"], []]]
)
def test_a_sheet_is_read_as_its_csv(tmp_path, read, write, above):
    book, text = (
        read(write_workbook(tmp_path / "a.xlsx", {"Data": above + TABLE, "Empty": []})),
        read(write(CSV)),
    )
    assert (book.values, book.found, book.bad) == (text.values, text.found, [])


def test_real_numbers_and_dates_are_not_read_by_the_spelling_of_the_texts(tmp_path, read):
    rows = [["typed", "text", "day"], [1.234, "1,5", date(2026, 2, 1)], [2.345, "22,75", date(2026, 2, 13)]]
    path = write_workbook(tmp_path / "a.xlsx", {"Data": rows})
    expected = {
        "typed": [1.234, 2.345],
        "text": [1.5, 22.75],
        "day": [datetime(2026, 2, 1), datetime(2026, 2, 13)],
    }
    for settings in ({}, {"decimal": ",", "date_format": "%d/%m/%Y"}, {"date_format": "%d.%m.%y"}):
        assert read(path, **settings).values == expected


def test_one_of_several_sheets_must_be_named(tmp_path, read):
    path = write_workbook(tmp_path / "a.xlsx", {"Notes": [["Made", "today"], ["By", "me"]], "Data": TABLE})
    with pytest.raises(UserError, match=r"'Notes', 'Data'\. Set reading\.sheet"):
        read(path)
    with pytest.raises(UserError, match="Did you mean 'Data'"):
        read(path, sheet="Dta")
    assert read(path, sheet="data").values["id"] == [1, 123456789012345, 3]


def test_a_sheet_of_notes_is_passed_over(tmp_path, read):
    path = write_workbook(
        tmp_path / "a.xlsx", {"Read me": [["About"], ["These are our customers."]], "Data": TABLE}
    )
    assert read(path).values["id"] == [1, 123456789012345, 3]


def test_a_date_that_has_lost_its_format_is_read_where_a_date_is_asked_for(tmp_path, read):
    path = write_workbook(
        tmp_path / "a.xlsx", {"Data": [["id", "day"], [1, 46056], [2, 46056.5], [3, 20260203]]}
    )
    days = read(path, ColumnSpec("day", "date")).values["day"]
    assert days == [datetime(2026, 2, 3), datetime(2026, 2, 3, 12), datetime(2026, 2, 3)]


def test_a_row_of_totals_is_a_bad_row(tmp_path, read):
    rows = [["name", "city", "fee"], ["a", "x", 1], ["b", "y", 2], ["Total", None, 3]]
    assert [row for row, *_ in read(write_workbook(tmp_path / "a.xlsx", {"Data": rows})).bad] == [2]


def test_what_is_no_workbook_or_too_large_is_refused(tmp_path, read, write):
    whole = (tmp_path / write_workbook(tmp_path / "a.xlsx", {"Data": TABLE})).read_bytes()
    with pytest.raises(Incomplete):
        read(write(whole[:-100], "cut.xlsx"))
    with pytest.raises(UserError, match="is not a workbook"):
        read(write(CSV, "text.xlsx"))
    with pytest.raises(UserError, match="over the limit"):
        read(write_workbook(tmp_path / "far.xlsx", {"Data": [*TABLE, *[[]] * 5000, [None] * 16_000 + [1]]}))
