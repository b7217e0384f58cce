"""When two spellings are one value. Each function takes and gives Arrow strings."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import from_numpy, strings, to_numpy

#: Each way to write no and yes, in lower case.
NO_AND_YES = (("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"))
#: A column with more distinct texts than this is not just two values in several spellings.
MOST_SPELLINGS = 30
#: A code such as 1E5 is left alone: programs give an exponent a sign, or its number a point.
_SCIENTIFIC = r"^-?\d(\.\d+[eE][+-]?|[eE][+-])0?[0-3]?\d$"


def positional(values: pa.Array) -> pa.Array:
    """Numbers without an exponent: 1e+10 is 10000000000, and 0E-10 is 0."""
    if not (found := to_numpy(pc.match_substring_regex(values, _SCIENTIFIC), False)).any():
        return values
    where = from_numpy(found)
    texts = [format(Decimal(text).normalize(), "f") for text in values.filter(where).to_pylist()]
    return pc.replace_with_mask(values, where, strings(texts).cast(values.type))


def whole_numbers(values: pa.Array) -> pa.Array:
    """One spelling for 1, +1 and 1.0. Leading zeros are kept: 01 is not 1."""
    return pc.replace_substring_regex(values, r"^\+?(-?\d+)(\.0*)?$", r"\1")


def folded(values: pa.Array) -> pa.Array:
    """The same, and one spelling for Yes and YES. Rows are hashed in this form, so it never changes."""
    return whole_numbers(pc.utf8_lower(values))


def canonical(values: pa.Array) -> pa.Array:
    """Folded, with numbers in positional notation, and with 0 and 1 for false and true."""
    values = folded(positional(values))
    return pc.replace_substring_regex(pc.replace_substring_regex(values, "^true$", "1"), "^false$", "0")


def answers(values: pa.Array) -> dict[str, int]:
    """0 for each folded value that means no and 1 for yes, if the values are only whole pairs of those."""
    spelt = set(folded(values).to_pylist()) if len(values) <= MOST_SPELLINGS else set()
    pairs = [pair for pair in NO_AND_YES if spelt.issuperset(pair)]
    if not pairs or not spelt <= {"false", "true"}.union(*pairs):
        return {}
    return {word: answer for pair in NO_AND_YES for answer, word in enumerate(pair)}
