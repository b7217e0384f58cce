"""What the encoder asks of a source, and what it gets back."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import pyarrow as pa

#: A key of kinds.FEATURES, or else "id" or "raw".
Kind = str

Form = Literal["number", "category", "text", "date", "vector", "sparse", "labels", "id", "raw"]
"""The form in which a column arrives, whatever the file holds. Null is a missing value in each.

number    any integer or float type but float16; NaN is missing too, and nothing is infinite
category  dictionary<int32, string>, trimmed; a typed value is spelt 1, 2.5, true or 2027-01-31
text      string or large_string
date      timestamp[us], in UTC where the source has a zone
vector    fixed_size_list of numbers, as in `number`
sparse    struct<index: list<int32>, value: list<float32 or float64>>, indices as the file has them
labels    list<dictionary<int32, string>>, spelt as in `category`
id        large_string of any bytes, the same for one id in every type; it is only ever hashed
raw       as it went in: the file's own type, or a CSV's exact text
"""


class ColumnSpec(NamedTuple):
    """One column, in one form. A column may be read in several."""

    name: str
    kind: Kind
    #: The length of a vector.
    width: int = 0
    #: A file that lacks an optional column gives nulls; one that lacks any other is an error.
    optional: bool = False
    #: How the training data spelt this column (decimal mark, date format), for files too short to tell.
    spelling: str = ""


Columns = Mapping[ColumnSpec, pa.Array]
"""Some rows: one unchunked array for each ColumnSpec, all of one length."""
