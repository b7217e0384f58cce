"""Numbers, dates and missing values as people write them.

A spelling is what a column's text cannot always tell: the decimal mark, whether the day or the month comes
first, or that NA is a code like its neighbours.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import from_numpy, to_numpy, valid
from nncore.features.values import positional
from nncore.sources.cells import Converted, Mask, Unreadable, among, mask, matches, without

MARKS = (".", ",")
DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
CODES = "NA"
#: In place of a decimal mark, where even 1.234 may not be taken for a fraction.
UNCLEAR = "?"
MOMENT = pa.timestamp("us")

#: Missing in any column.
MISSING = ("", "?", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N", "NaN", "nan", "NaT")
#: Missing among numbers and dates. Among categories, None and - are values like any other.
NO_NUMBER = (*MISSING, "NA", "na", "n.a.", "None", "none", "Null", "NAN", "-", "--", "–", "—", ".")

_ORNAMENT = r"^([+-]?)[$€£¥₹]\s*|[\s\x{a0}\x{202f}]*[$€£¥₹%]$"
_GROUPING = r" '’\x{a0}\x{202f}"
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_DATE = re.compile(
    r"(?:[a-z]{3,9},? (?=\w+\W+\w+\W+\d{4}))??"
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})"
    r"(?:[t, ]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)?)?"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def present(texts: pa.Array) -> pa.Array:
    """Trimmed text, with null for each way to write that a number or a date is missing."""
    texts = pc.utf8_trim_whitespace(texts)
    return without(texts, among(texts, NO_NUMBER))


def _bare(texts: pa.Array) -> pa.Array:
    """Without currency and per cent signs, and with -1 for −1 and for an accountant's (1) and 1-."""
    texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d)-$|^−", r"-\1\2")
    return pc.replace_substring_regex(texts, _ORNAMENT, r"\1")


def _fits(bare: pa.Array, mark: str) -> Mask:
    group = f"[{'.' if mark == ',' else ','}{_GROUPING}]"
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return matches(bare, rf"[+-]?({digits}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")


def numeric(texts: pa.Array) -> dict[str, Mask]:
    """Which of the texts are numbers, under each decimal mark."""
    bare = _bare(texts)
    # After these signs, as in $67,349, a comma before three digits separates thousands.
    grouped = matches(texts, r"[-+(]?[$£¥₹]\s*-?[1-9]\d{0,2},\d{3}\)?")
    return {".": _fits(bare, "."), ",": _fits(bare, ",") & ~grouped}


def likelier(fitting: dict[str, Mask]) -> str:
    """Of two spellings, the one that fits more cells; empty if neither does."""
    (one, ones), (other, others) = ((spelling, fits.sum()) for spelling, fits in fitting.items())
    return "" if ones == others else one if ones > others else other


def numbers(texts: pa.Array, mark: str) -> Converted:
    """Text as float64. Without a decimal mark, the text must tell it."""
    if mark not in (",", UNCLEAR):
        with suppress(pa.ArrowInvalid):
            return Converted(texts.cast(pa.float64()))
    texts = present(texts)
    bare, doubt = _bare(texts), ".," if mark == UNCLEAR else ","
    mark = mark if mark in MARKS else likelier(numeric(texts))
    if not mark and (unclear := matches(bare, rf"[+-]?[1-9]\d{{0,2}}[{doubt}]\d{{3}}")).any():
        raise Unreadable(
            f"{texts[int(unclear.argmax())].as_py()!r} may have a decimal mark or a thousands mark. "
            "Set reading.decimal to '.' or ','."
        )
    good = _fits(bare, mark or ".")
    digits = pc.replace_substring_regex(bare.filter(from_numpy(good)), rf"[^-+\deE{mark or '.'}]", "")
    values = np.full(len(texts), np.nan)
    values[good] = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    values[mask(pc.ends_with(texts, "%"))] /= 100
    for value, word in enumerate(("false", "true")):
        values[matches(texts, f"(?i){word}")] = value
    unread = np.isnan(values)
    reason = "is not a number" + (" with a decimal comma" if mark == "," else "")
    return Converted(from_numpy(values, ~unread), unread & valid(texts), reason)


def _moment(text: str, order: str) -> int | None:
    """Microseconds since 1970 in UTC, or None if this is no date."""
    for read in (datetime.strptime, _written, lambda text, _: datetime.fromisoformat(text)):
        with suppress(ValueError, KeyError, OverflowError, re.error):
            moment = read(text, order)
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return None


def _written(text: str, order: str) -> datetime:
    if not (match := _DATE.fullmatch(text.lower())):
        raise ValueError(text)
    first, between, second, third, hour, minute, seconds, half, sign, *zone = match.groups("")
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif first.isalpha() or (second.isdigit() and between != "." and order.find("%m") < order.find("%d")):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    # 1.2.10 is a version, and 1 2 34 three numbers.
    if len(year) not in (2, 4) or (month.isdigit() and between in ". " and len(day + month + year) < 6):
        raise ValueError(text)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    number = int(month) if month.isdigit() else _MONTH[month]
    moment = datetime(century + int(year), number, int(day), hours, int(minute or 0))
    ahead = timedelta(hours=int(zone[0] or 0), minutes=int(zone[1] or 0))
    return moment + timedelta(seconds=float(seconds or 0)) + (ahead if sign == "-" else -ahead)


def _moments(texts: pa.Array, order: str) -> pa.Array:
    distinct = texts.dictionary_encode()
    read = [_moment(text, order) for text in distinct.dictionary.to_pylist()]
    known = np.array([moment is not None for moment in read], np.bool_)
    moments = from_numpy(np.array([moment or 0 for moment in read], np.int64), known)
    return moments.cast(MOMENT).take(distinct.indices)


def dated(texts: pa.Array) -> dict[str, Mask]:
    """Which of the texts are dates, with the day first and with the month first."""
    return {order: mask(_moments(texts, order).is_valid()) for order in (DAY_FIRST, MONTH_FIRST)}


def _without_serials(texts: pa.Array) -> pa.Array:
    """A spreadsheet's date that has lost its format counts the days since 1899-12-30. These reach from 1954 to 2119."""
    if not (serial := matches(texts, r"[2-7]\d{4}(\.\d+)?")).any():
        return texts
    days = to_numpy(without(texts, ~serial).cast(pa.float64()), 0) - 25_569
    moments = from_numpy((days * 86_400).round().astype(np.int64)).cast(pa.timestamp("s"))
    return pc.if_else(from_numpy(serial), moments.cast(texts.type), texts)


def dates(texts: pa.Array, order: str) -> Converted:
    """Text as timestamps. Without an order of day and month, the text must tell it or not need it."""
    texts = _without_serials(present(texts))
    if "%" not in order or order in (DAY_FIRST, MONTH_FIRST):
        for type in (MOMENT, pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                return Converted(texts.cast(type).cast(MOMENT))
    order = order if "%" in order else likelier(dated(texts))
    moments = _moments(texts, order or DAY_FIRST)
    if not order:
        other = _moments(texts, MONTH_FIRST)
        unclear = mask(pc.not_equal(moments, other)) | (valid(moments) != valid(other))
        if unclear.any():
            raise Unreadable(
                f"{texts[int(unclear.argmax())].as_py()!r} may have the day or the month first. "
                f"Set reading.date_format to '{DAY_FIRST}' or '{MONTH_FIRST}'."
            )
    reason = f"is not a date like {order}" if order else "is not a date"
    return Converted(moments, ~valid(moments) & valid(texts), reason)


def names(texts: pa.Array, spelling: str) -> pa.Array:
    """Categories, spelt the same from a typed file and from text: 1.0 is 1, and TRUE is true."""
    texts = pc.utf8_trim_whitespace(texts)
    missing = NO_NUMBER if spelling in MARKS else MISSING if spelling == CODES else (*MISSING, "NA")
    texts = without(texts, among(texts, missing))
    if not mask(pc.string_is_ascii(texts))[valid(texts)].all():
        texts = pc.replace_substring(pc.utf8_normalize(texts, "NFC"), "\N{NO-BREAK SPACE}", " ")
    if not matches(texts, r"[-+\d]*[+.,]\d+|[-\d.]+[eE][-+]?\d+|(?i:true|false)").any():
        return texts
    texts = positional(texts)
    if spelling in MARKS:
        texts = pc.replace_substring_regex(texts, rf"^([+-]?\d+)[{spelling}](\d+?)0*$", r"\1.\2")
    texts = pc.replace_substring_regex(texts, r"^(?:\+|(-))?(0|[1-9]\d*)(?:\.0+)?$", r"\1\2")
    return pc.if_else(from_numpy(matches(texts, "(?i)true|false")), pc.ascii_lower(texts), texts)
