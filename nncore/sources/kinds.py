"""What a column is, told from its type and from a sample of its values."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nncore.features.buffers import from_numpy, to_numpy
from nncore.features.columns import Kind
from nncore.sources import spelling
from nncore.sources.cells import Mask, is_list, is_text, mask, matches
from nncore.sources.convert import is_date, is_number, is_sparse
from nncore.spec import Reading

#: Dates are parsed in Python, so only about so many are tried.
_DATE_SAMPLE = 2000


@dataclass(frozen=True)
class Found:
    """What the files hold in a column."""

    #: "raw" if it cannot be a feature.
    kind: Kind
    #: Its own type, widened over the files. For CSV and LIBSVM, the type that the text spells.
    type: pa.DataType
    #: The length of a vector.
    width: int = 0
    #: To be passed on in each ColumnSpec of the column, whatever its kind.
    spelling: str = ""
    #: Why it cannot be a feature.
    reason: str = ""
    #: Whether some files lack it, so that it must be read as optional.
    optional: bool = False


def of_type(type: pa.DataType) -> Found | None:
    """What a type alone tells. Text and lists of numbers need a look at the values."""
    if is_number(type):
        return Found("number", type)
    if is_date(type):
        return Found("date", type)
    if is_sparse(type):
        return Found("sparse", type)
    if pa.types.is_fixed_size_list(type) and is_number(type.value_type) and type.list_size:
        return Found("vector", type, type.list_size)
    if is_list(type):
        item = type.value_type.value_type if pa.types.is_dictionary(type.value_type) else type.value_type
        if is_text(item) or pa.types.is_string_view(item) or pa.types.is_null(item):
            return Found("labels", type)
        if is_number(item):
            return None
    elif is_text(type):
        return None
    return Found("raw", type, reason="it is empty" if pa.types.is_null(type) else f"it holds {type}")


def of_lists(type: pa.DataType, sizes: NDArray[np.int32]) -> Found:
    """Lists of numbers are vectors if most have one length. If not, lists of integers are codes."""
    counts = np.bincount(sizes, minlength=1)
    if counts.argmax() and 2 * counts.max() > len(sizes):
        return Found("vector", type, int(counts.argmax()))
    if pa.types.is_integer(type.value_type):
        return Found("labels", type)
    return Found("raw", type, reason="its lists have no common length")


def of_text(texts: pa.Array, reading: Reading, mark: str = "") -> Found:
    """What some texts spell. They are trimmed, and none is missing."""
    if not len(texts):
        return Found("category", pa.string())
    distinct = (coded := texts.dictionary_encode()).dictionary
    if not matches(distinct, r"(?is).*(\d|true|false|inf).*").any():
        return _of_words(texts, distinct)
    if matches(distinct, r"-?(0|[1-9]\d{0,17})").all():
        return Found("number", pa.int64(), spelling=mark if mark == "," else ".")
    if _mostly(texts, matches(texts, "(?i)true|false")):
        return Found("number", pa.bool_(), spelling=".")
    fitting = {mark: fits[to_numpy(coded.indices)] for mark, fits in spelling.numeric(distinct).items()}
    mark = reading.decimal if reading.decimal in spelling.MARKS else spelling.likelier(fitting) or mark
    fits = fitting["," if mark == "," else "."]
    if _mostly(texts, fits | matches(texts, r"(?i)[+-]?inf(inity)?")):
        # Leading zeros, or more digits than a number holds, make a code.
        if matches(texts, r"0\d+|\d{19,}").any():
            return Found("category", pa.string())
        if not (fits & ~matches(texts, r"[+-]?\d+")).any():
            return Found("number", pa.int64(), spelling=mark if mark == "," else ".")
        unclear = mark == spelling.UNCLEAR or (not mark and matches(texts, ".*,.*").any())
        return Found("number", pa.float64(), spelling="" if unclear else mark or ".")
    return _of_dates(texts, reading) or _of_words(texts, distinct)


def _of_words(texts: pa.Array, distinct: pa.Array) -> Found:
    if matches(distinct, r"(?s)(\S+\s+){4}.*").mean() > 0.5 and 2 * len(distinct) > len(texts):
        return Found("text", pa.string())
    codes = matches(distinct, "[A-Z]{2,5}") & ~matches(distinct, "YES|NO|TRUE|FALSE")
    return Found("category", pa.string(), spelling=spelling.CODES if codes.mean() > 0.5 else "")


def _of_dates(texts: pa.Array, reading: Reading) -> Found | None:
    texts = texts.filter(from_numpy(np.arange(len(texts)) % (len(texts) // _DATE_SAMPLE + 1) == 0))
    if reading.date_format:
        order, fits = reading.date_format, mask(spelling.dates(texts, reading.date_format).array.is_valid())
    elif matches(texts, r"(\w+[-/., ]+){2,3}\d.{0,35}").mean() > 0.5:
        fitting = spelling.dated(texts)
        order = spelling.likelier(fitting)
        fits = fitting[order or spelling.DAY_FIRST]
    else:
        return None
    return Found("date", spelling.MOMENT, spelling=order) if _mostly(texts, fits) else None


def _mostly(texts: pa.Array, fits: Mask) -> bool:
    """Whether the cells that do not fit are few: a twentieth of them, or a few words among many values."""
    good, bad = int(fits.sum()), int((~fits).sum())
    if good < 2 * bad or not bad:
        return not bad
    values, words = (pc.count_distinct(texts.filter(from_numpy(some))).as_py() for some in (fits, ~fits))
    return bool(
        20 * bad <= len(texts) or (bad == 1 and good > 2) or (bad == 2 and values > 7) or 10 * words <= values
    )
