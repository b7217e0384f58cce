import bz2
import csv
import gzip
import io
import lzma
import zipfile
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

PLAIN = "name,x,y\nann,1.5,1\nbob,2.5,0\ncy,-3.25,1\n"
TABLE = {"name": ["ann", "bob", "cy"], "x": [1.5, 2.5, -3.25], "y": [1, 0, 1]}
BODY = PLAIN.partition("\n")[2]


def small_blocks(size):
    return patch.multiple(text, BLOCK_BYTES=size, PIECE_BLOCKS=2)


SAVED = {
    "plain": PLAIN,
    "no last line break": PLAIN.strip(),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": "  " + PLAIN.replace(",", "   ").replace("\n", " \n"),
    "comma and space": PLAIN.replace(",", ", "),
    "quotes after spaces": 'x, name, y\n1.5, "ann", 1\n2.5, "bob", 0\n-3.25, "cy", 1\n',
    "single quotes": "'name','x','y'\n'ann',1.5,1\n'bob',2.5,0\n'cy',-3.25,1\n",
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "declared separator": "sep=;\n" + PLAIN.replace(",", ";"),
    "title": "Customers\n\n" + PLAIN,
    "title with a comma": "Customers, by name\n" + PLAIN,
    "titles from a sheet": "Customers,,\nExported,2027-01-31,\n,,\n" + PLAIN,
    "comments": "# made by a script, in 2027, quickly\n# version 2\n" + PLAIN,
    "empty rows": PLAIN.replace("\nbob", "\n\n,,\n  \nbob") + ",,\n\n",
    "trailing separators": PLAIN.replace("\n", ",,\n"),
    "trailing separators below the header": "name,x,y\n" + BODY.replace("\n", ",\n"),
    "trailing separator in the header": "name,x,y,\n" + BODY,
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("block", [7, 1000])
def test_a_table_is_the_same_however_it_was_saved(read, write, way, block):
    with small_blocks(block):
        result = read(write(SAVED[way]))
    assert (result.values, result.bad) == (TABLE, [])


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", data)
    return buffer.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped, zstd])
def test_compression_is_told_by_content_and_a_cut_file_is_incomplete(read, write, pack):
    packed = pack(PLAIN.encode())
    assert read(write(packed)).values == TABLE
    with pytest.raises(sources.Incomplete):
        read(write(packed[:-12], "cut.csv"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_takes_a_setting(read, write, encoding):
    path = write("city,x\nSão Paulo,1\n".encode(encoding))
    with pytest.raises(UserError, match=r"reading\.encoding"):
        read(path)
    assert read(path, encoding=encoding).values == {"city": ["São Paulo"], "x": [1]}


def test_a_late_byte_of_another_encoding_is_refused(read, write):
    with pytest.raises(UserError, match=r"reading\.encoding"):
        read(write(b"city,x\n" + b"Paris,1\n" * 30_000 + b"S\xe3o Paulo,2\n"))


@given(
    cells=st.lists(st.text('ab,"\n\r é', max_size=6), min_size=1, max_size=25),
    block=st.integers(1, 120),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_the_rows_are_the_same_at_every_block_size(read, tmp_path_factory, cells, block, ending):
    path = tmp_path_factory.mktemp("blocks") / "data.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([("n", "note"), *enumerate(cells)])
    with small_blocks(block):
        result = read(path, ColumnSpec("n", "number"), ColumnSpec("note", "raw"))
    assert (result.values, result.bad) == ({"n": list(range(len(cells))), "note": cells}, [])


@pytest.mark.parametrize("block", [5, 16, 23, 1000])
def test_a_stray_quote_is_text(read, write, block):
    path = write('n,size\n1,5" disk\n2,"two\nlines"\n3,3" or 4"x\n4,"a ""b"""\n5,8"\n')
    with small_blocks(block):
        values = read(path, ColumnSpec("size", "raw")).values
    assert values["size"] == ['5" disk', "two\nlines", '3" or 4"x', 'a "b"', '8"']


@pytest.mark.parametrize("later", ["c", '"c"'])
def test_an_open_quote_does_not_swallow_rows(read, write, later):
    with pytest.raises(UserError, match="row 2: a quote opens"):
        read(write(f'n,note\n1,a\n2,"b\n3,{later}\n4,d\n'))


def test_quotes_may_be_escaped_with_a_backslash(read, write):
    path = write('n,note\n1,"say \\"a, b\\" now"\n2,"c"\n')
    assert read(path, ColumnSpec("note", "raw")).values["note"] == ['say "a, b" now', "c"]


@pytest.mark.parametrize("block", [9, 1000])
def test_ragged_rows_are_reported_and_shift_nothing(read, write, block):
    with small_blocks(block):
        result = read(write("a,b,c\n1,2\n3,4,5\n6,7,8,9\n1,2,3\n4,5,6\n"))
    assert result.bad == [(0, "", "1,2"), (2, "", "6,7,8,9")]
    assert result.values["c"] == [None, 5, None, 3, 6]


def test_a_ragged_first_row_is_not_taken_for_a_title(read, write):
    assert read(write("a,2\nb,4,5\nc,7,8\nd,1,2\n")).bad == [(0, "", "a,2")]


def test_a_row_of_totals_is_no_example(read, write):
    assert read(write(PLAIN + "Total,,2\n")).bad == [(3, "", "Total,,2")]


def test_a_row_over_the_limit_is_refused(read, write):
    path = write("n,note\n1,a\n2," + "b" * 5000 + "\n")
    with patch.object(text, "MAX_LINE_BYTES", 2000), pytest.raises(UserError, match=r"row 2: .* limit"):
        read(path)


def test_a_few_bad_cells_do_not_change_the_kind(read, write):
    result = read(write("n,x\n" + "".join(f"{n},{n}\n" for n in range(50_000)) + "0,2.5\n1,\n2,abc\n3,inf\n"))
    assert result.found["x"].kind == "number"
    assert result.values["x"][-5:] == [49_999, 2.5, None, None, None]
    assert result.bad == [(50_002, "x", "abc"), (50_003, "x", "inf")]
    message = str(sources.refusal(batch := result.batches[-1], batch.bad[0]))
    assert "data.csv, row 50003, column 'x': 'abc' is not a number" in message


def test_ids_come_out_as_they_went_in(read, write):
    ids = ["007", "7", "9007199254740993", "NA", " a ", ""]
    path = write("id,x\n" + "".join(f"{id},1\n" for id in ids))
    assert read(path, ColumnSpec("id", "raw")).values["id"] == ids


def test_columns_are_matched_by_name(read, write):
    path = write("extra, F1 ,f0\n9,2,1\n")
    assert read(path, ColumnSpec("f0", "number"), ColumnSpec("f1", "number")).values == {"f0": [1], "f1": [2]}
    with pytest.raises(UserError, match=r"data\.csv has no column 'extras'\. Did you mean 'extra'"):
        read(path, ColumnSpec("extras", "number"))


def test_files_without_rows_add_none(read, write):
    write("name,x,y\n", "a.csv")
    write("", "b.csv")
    result = read(write(PLAIN, "c.csv").parent)
    assert result.values == TABLE
    assert not any(found.optional for found in result.found.values())


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (BODY, ["column_1", "column_2", "column_3"]),
        ("|a title\n" + BODY, ["column_1", "column_2", "column_3"]),
        ("1,5;2,5\n3,5;4,5\n", ["column_1", "column_2"]),
        ("red,yes\nblue,no\nred,no\n", ["column_1", "column_2"]),
        ("colour,ripe\nblue,no\nred,no\n", ["colour", "ripe"]),
        ("Fruit\ncolour,ripe\nblue,no\nred,no\n", ["colour", "ripe"]),
        (",x,x\n0,1,2\n", ["column_1", "x", "x_2"]),
        (",x\n0,1\n", ["column_1", "x"]),
        ("0,1,label\n0.5,0.25,a\n0.1,0.2,b\n", ["0", "1", "label"]),
        ("note\nsome words, and more\nother words\nand these too\n", ["note"]),
        ("x\n1\n2\n", ["x"]),
        ("#,x\n1,2\n3,4\n", ["#", "x"]),
        ("#fff,2\n#000,4\n", ["column_1", "column_2"]),
        ("#,colour\na,red\nb,red\n", ["#", "colour"]),
    ],
)
def test_the_names_of_columns(read, write, content, names):
    assert list(read(write(content)).found) == names


@pytest.mark.parametrize("block", [6, 1000])
def test_wanted_names_settle_a_doubtful_header(read, write, block):
    with small_blocks(block):
        words, years = write("red,yes\nblue,no\n"), write("2025,2026\n1,2\n3,4\n5,6\n", "years.csv")
        assert read(words, ColumnSpec("column_2", "category")).values == {"column_2": ["yes", "no"]}
        assert read(years, ColumnSpec("2026", "number")).values == {"2026": [2, 4, 6]}
        assert read(years, header="yes").values == {"2025": [1, 3, 5], "2026": [2, 4, 6]}


def column(*cells, separator="|"):
    return f"x{separator}n\n" + "".join(f"{cell}{separator}1\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2,000", "3"], [1234.5, 2000, 3]),
        (["1.234,5", "2.000", "0,25"], [1234.5, 2000, 0.25]),
        (["1 234,5", "1'000", "−2"], [1234.5, 1000, -2]),
        (["$1,200.50", "-$3", "(4.5)", "6-", "5 €", "12%"], [1200.5, -3, -4.5, -6, 5, 0.12]),
        (["1", "NA", " ?", "null", "None", "-", " ", "1e3"], [1, *[None] * 6, 1000]),
        (["TRUE", "false", "True", ""], [1, 0, 1, None]),
        (["007", "7", "12"], ["007", "7", "12"]),
        (["1", "2", "A2", "B3", "1.0"], ["1", "2", "A2", "B3", "1"]),
        (["yes", "no", "NA", "?", "None"], ["yes", "no", None, None, "None"]),
        (["EU", "NA", "APAC", ""], ["EU", "NA", "APAC", None]),
        (["São Paulo", "Sa\u0303o\xa0Paulo "], ["São Paulo"] * 2),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
    ],
)
def test_spellings(read, write, cells, values):
    result = read(write(column(*cells)))
    assert (result.values["x"], result.bad) == (values, [])


@pytest.mark.parametrize(
    "cells",
    [
        ["2027-02-01", "2027-01-31 15:30"],
        ["2027-02-01T01:00:00+01:00", "2027-01-31T15:30:00Z"],
        ["2027/2/1", "2027-01-31T15:30:00.000000000"],
        ["01/02/2027", "31/01/2027 15:30"],
        ["2/1/27", "1/31/27 3:30 PM"],
        ["01.02.2027", "31.01.2027 15:30:00"],
        ["1-Feb-27", "January 31st, 2027 15:30"],
        ["Feb 1 2027", "Sun, 31 Jan 2027 15:30:00 GMT"],
    ],
)
def test_dates(read, write, cells):
    assert read(write(column(*cells))).values["x"] == [datetime(2027, 2, 1), datetime(2027, 1, 31, 15, 30)]


def test_an_ambiguous_date_is_not_guessed(read, write):
    path = write(column("01/02/2027", "03/04/2027"))
    with pytest.raises(UserError, match=r"column 'x': '01/02/2027' .* reading\.date_format"):
        read(path)
    assert read(path, date_format="%m/%d/%Y").values["x"][0] == datetime(2027, 1, 2)
    assert read(path, ColumnSpec("x", "date", spelling="%d/%m/%Y")).values["x"][0] == datetime(2027, 2, 1)


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_an_ambiguous_number_is_not_guessed(read, write, cell, point, comma):
    path = write(column(cell, "5", separator=";"))
    with pytest.raises(UserError, match=rf"column 'x': '{cell}' .* reading\.decimal"):
        read(path)
    assert read(path, decimal=".").values["x"] == [point, 5]
    assert read(path, ColumnSpec("x", "number", spelling=",")).values["x"] == [comma, 5]


def test_a_file_that_shows_its_decimal_mark_overrules_the_training_data(read, write):
    path = write("x;y\n1.234;0,5\n")
    assert read(path, ColumnSpec("x", "number", spelling=".")).values["x"] == [1234]


def test_a_column_is_followed_until_it_shows_its_kind(read, write):
    path = write("x,day\n" + ",01/02/2027\n" * 40 + "2.5,13/02/2027\n")
    with small_blocks(100):
        found = read(path).found
    assert (found["x"].kind, found["day"].spelling) == ("number", "%d/%m/%Y")


def test_prose_is_found_as_text(read, write):
    assert (
        read(write(column(*(f"this is review number {n} of many" for n in range(9))))).found["x"].kind
        == "text"
    )


def test_a_file_that_changes_under_its_pieces_is_not_misread(write):
    [file] = sources.find([str(write("x\n" + "1000\n" * 50))])
    with small_blocks(20):
        last = sources.pieces(file, Reading())[-1]
    write("x\n" + "1000\n" * 20)
    with pytest.raises(sources.Incomplete):
        list(last.read([ColumnSpec("x", "number")]))


def numbered(notes, separator=","):
    return f"n{separator}note\n" + "".join(f"{n}{separator}{note}\n" for n, note in enumerate(notes))


@pytest.mark.parametrize("filler", ["pop", ""])
def test_a_few_apostrophes_do_not_make_a_quote(read, write, filler):
    notes = [filler] * 100
    notes[3], notes[40], notes[60] = "'Heroes'", "'90s", "rockin'"
    assert read(write(numbered(notes)), ColumnSpec("note", "raw")).values["note"] == notes


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("start", [5, 20_000])
def test_two_stray_quotes_never_swallow_rows_silently(read, write, separator, start):
    notes = ["some words"] * (start + 60)
    notes[start], notes[start + 50] = '"see you', 'she told me"'
    path, spec = write(numbered(notes, separator)), ColumnSpec("note", "raw")
    with pytest.raises(UserError, match=rf"row {start + 1}: .* 51 lines .* reading\.quote"):
        read(path, spec)
    assert read(path, spec, quote="none").values["note"] == notes
    assert len(read(path, spec, quote='"').values["note"]) == len(notes) - 50


@pytest.mark.parametrize("stray", ['"see you', '"Heroes" by Bowie'])
def test_a_misplaced_quote_is_text_between_tabs_and_is_refused_between_commas(read, write, stray):
    notes = ["a", stray, "b", "c"]
    assert read(write(numbered(notes, "\t")), ColumnSpec("note", "raw")).values["note"] == notes
    with pytest.raises(UserError, match=r"row 2: .* reading\.quote"):
        read(write(numbered(notes)))


def test_addresses_on_two_lines_are_values(read, write):
    path = write('n,address\n1,"1 Main St\nLeeds, LS1"\n2,none\n')
    assert read(path, ColumnSpec("address", "raw")).values["address"] == ["1 Main St\nLeeds, LS1", "none"]


@pytest.mark.parametrize(("written", "note"), [('"a \\"b\\" c"', 'a "b" c'), ('"a \\""b"', 'a \\"b')])
@pytest.mark.parametrize("before", [0, 10_000])
def test_a_backslash_is_text_unless_it_escapes_a_quote(read, write, written, note, before):
    path = write("id,note\n" + "ann,plain\n" * before + f"CORP\\bob,{written}\n")
    values = read(path, ColumnSpec("id", "raw"), ColumnSpec("note", "raw")).values
    assert (values["id"][-1], values["note"][-1]) == ("CORP\\bob", note)


def test_dollars_with_a_thousands_mark(read, write):
    assert read(write('y,income\n1,"$67,349 "\n0,"$1,200 "\n')).values["income"] == [67_349, 1200]


def test_a_late_note_in_an_unnamed_column_spoils_no_row(read, write):
    result = read(write("a,b,,\n" + "1,2,,\n" * 500 + "3,4,,note\n"))
    assert (list(result.values), result.values["b"][-1], result.bad) == (["a", "b"], 4, [])


@pytest.mark.parametrize("names", [["1", "2", "3"], ['"ann"', '"bob"', '"cy"']])
def test_row_names_have_no_heading(read, write, names):
    result = read(write('"a","b"\n' + "".join(f"{name},{k}.5,{k}\n" for k, name in enumerate(names))))
    assert (result.values["a"], result.values["b"], result.bad) == ([0.5, 1.5, 2.5], [0, 1, 2], [])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"% Iris\n@RELATION iris\n@attribute a numeric\n@data\n1\n", "ARFF"),
        (b"SQLite format 3\0" + b"\0" * 99, "SQLite"),
        (b"ARROW1\0\0\xff\xff", "Feather"),
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "an R file"),
    ],
)
def test_a_format_that_is_not_read_is_named(read, write, content, name):
    with pytest.raises(UserError, match=name):
        read(write(content))


def test_a_compressed_read_that_times_out_is_a_passing_fault(write):
    class Slow(io.BytesIO):
        def read(self, size=-1):
            if size > 10:
                raise TimeoutError
            return super().read(size)

    [file] = sources.find([str(path := write(gzip.compress(PLAIN.encode())))])
    stream = lambda _: pa.PythonFile(Slow(path.read_bytes()), mode="r")  # noqa: E731
    with patch.object(sources.File, "open", stream), pytest.raises(TimeoutError):
        sources.pieces(file, Reading())
