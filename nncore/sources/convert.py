"""Any Arrow array, in the form that is asked for."""

from collections.abc import Callable
from functools import lru_cache
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import from_numpy, list_parts, strings, to_numpy, valid
from nncore.features.columns import ColumnSpec
from nncore.features.values import positional, whole_numbers
from nncore.sources import spelling
from nncore.sources.cells import (
    Converted,
    Mask,
    Unreadable,
    is_list,
    is_text,
    lengths,
    mask,
    matches,
    spread,
    without,
)

CATEGORY = pa.dictionary(pa.int32(), pa.string())
SPARSE = pa.struct({"index": pa.list_(pa.int32()), "value": pa.list_(pa.float64())})
#: A larger dictionary with more values than rows is mostly unused, so it is quicker to rebuild than to clean.
SMALL_DICTIONARY = 1024
#: A dictionary up to this size is quicker to look up in a cache than to clean again.
CACHED_VALUES, CACHED_BYTES = 256, 2**14
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def in_form(spec: ColumnSpec) -> ColumnSpec:
    """The spec with the name of the form that its kind is read in."""
    if spec.kind in _FORMS or spec.kind == "raw":
        return spec
    from nncore.features.feature import feature_class  # It loads Numba, which reading alone does not need.

    return spec._replace(kind=feature_class(spec.kind).form)


def convert(array: pa.Array, spec: ColumnSpec) -> Converted:
    """The array in the `Form` that spec.kind names."""
    if spec.kind == "raw":
        return Converted(array)
    array = plain(array)
    if pa.types.is_dictionary(array.type) and spec.kind != "category":
        array = plain(array.dictionary_decode())
    try:
        return _FORMS[spec.kind](array, spec)
    except pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowInvalid:
        raise _misfit(array, spec) from None


def plain(array: pa.Array) -> pa.Array:
    """The same values, in a type that Arrow's functions take."""
    if isinstance(array.type, pa.BaseExtensionType):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        return pa.DictionaryArray.from_arrays(array.indices, plain(array.dictionary))
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if is_list(array.type) and pa.types.is_string_view(array.type.value_type):
        return array.cast(pa.large_list(pa.large_string()))
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


def is_number(type: pa.DataType) -> bool:
    kinds = ("integer", "floating", "boolean", "decimal", "time", "duration")
    return any(getattr(pa.types, f"is_{kind}")(type) for kind in kinds)


def is_date(type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(type) or pa.types.is_date(type))


def _misfit(array: pa.Array, spec: ColumnSpec) -> Unreadable:
    return Unreadable(
        f"it holds {array.type}, which cannot be read as {spec.kind}. "
        "Mend the file, or train with another role for the column."
    )


def _number(array: pa.Array, spec: ColumnSpec) -> Converted:
    type, bad, reason = array.type, None, ""
    if pa.types.is_integer(type):
        return Converted(array)
    if pa.types.is_boolean(type):
        return Converted(array.cast(pa.uint8()))
    if is_text(type):
        array, bad, reason = spelling.numbers(array, spec.spelling)
    elif pa.types.is_time(type) or pa.types.is_duration(type):
        ticks = array.view(pa.int32() if type.bit_width == 32 else pa.int64()).cast(pa.float64(), safe=False)
        array = pc.divide(ticks, from_numpy(np.array([_PER_SECOND[type.unit]], np.float64))[0])
    elif not pa.types.is_floating(type):
        array = array.cast(pa.float64())
    # What lies under a null may be anything, so this can only rule infinity out.
    if not np.isinf(to_numpy(array)).any():
        return Converted(array, bad, reason)
    infinite = mask(pc.is_inf(array))
    return Converted(
        without(array, infinite), infinite if bad is None else bad | infinite, "is not a finite number"
    )


def _spelt(array: pa.Array) -> pa.Array:
    """Typed values as text: 1, 2.5, true, 2027-01-31."""
    if is_text(array.type):
        return array
    if pa.types.is_timestamp(array.type):
        texts = _date(array, ColumnSpec("", "date")).array.cast(pa.string())
        return pc.replace_substring_regex(texts, r"( 00:00:00)?\.0+$", "")
    texts = array.cast(pa.string())
    if pa.types.is_decimal(array.type) or pa.types.is_floating(array.type):
        return pc.replace_substring_regex(positional(texts), r"^-(0)$|\.0*$|(\.\d*[1-9])0+$", r"\1\2")
    return texts


def _id(array: pa.Array, spec: ColumnSpec) -> Converted:
    type = array.type
    if type == pa.binary(16):
        texts = strings([str(UUID(bytes=value)) for value in array.drop_null().to_pylist()])
        array = spread(texts, valid(array))
    elif "binary" in str(type) and not pa.types.is_nested(type):
        array = array.cast(pa.large_binary()).view(pa.large_string())
    elif is_text(type) and matches(array, r"\s.*|.*\s|[-+\d]*[+.eE][-+\d.eE]*").any():
        array = whole_numbers(positional(pc.utf8_trim_whitespace(array)))
    return Converted(_spelt(array).cast(pa.large_string()))


def _category(array: pa.Array, spec: ColumnSpec) -> Converted:
    if pa.types.is_dictionary(array.type) and len(array.dictionary) > max(len(array), SMALL_DICTIONARY):
        array = array.dictionary_decode()
    if not pa.types.is_dictionary(array.type):
        array = (array.cast(pa.string()) if pa.types.is_null(array.type) else array).dictionary_encode()
    if array.type == CATEGORY:
        texts, codes = array.dictionary, array.indices
    else:
        texts, codes = _spelt(plain(array.dictionary)).cast(pa.string()), array.indices.cast(pa.int32())
    few = len(texts) <= CACHED_VALUES and texts.nbytes <= CACHED_BYTES and not texts.null_count
    if not (few and _are_clean(frozenset(texts.to_pylist()), spec.spelling)):
        names = spelling.names(texts, spec.spelling)
        if names.null_count or not names.equals(texts):
            distinct = names.dictionary_encode()
            codes, texts = distinct.indices.take(codes), distinct.dictionary
    return Converted(pa.DictionaryArray.from_arrays(codes, texts, safe=False))


@lru_cache(maxsize=1024)
def _are_clean(values: frozenset[str], spelt: str) -> bool:
    """Whether no value needs respelling. The same few come in every batch, in any order."""
    texts = strings(list(values))
    return bool(spelling.names(texts, spelt).equals(texts))


def _date(array: pa.Array, spec: ColumnSpec) -> Converted:
    if not is_date(array.type):
        return spelling.dates(_spelt(array), spec.spelling)
    return Converted(pc.cast(array, spelling.MOMENT, safe=False))


def _lists(array: pa.Array) -> pa.Array:
    """Lists as they are, and text such as a,b or [1, 2] cut into its items."""
    if is_list(array.type):
        return array
    inside = pc.utf8_trim(_spelt(array), "[] ")
    return pc.split_pattern_regex(inside, r"""["']?\s*[,;|]\s*["']?""")


def _lists_holding(lists: pa.Array, bad: Mask) -> Mask:
    """Which lists hold one of the bad items."""
    return np.bincount(np.repeat(np.arange(len(lists)), lengths(lists))[bad], minlength=len(lists)) > 0


def _vector(array: pa.Array, spec: ColumnSpec) -> Converted:
    if array.null_count == len(array):
        return Converted(pa.nulls(len(array), pa.list_(pa.float32(), spec.width)))
    lists = _lists(without(array, matches(array, r"\s*")) if is_text(array.type) else array)
    items, bad_items, _ = _number(plain(lists.flatten()), spec._replace(spelling="."))
    given, sizes = valid(lists), lengths(lists)
    good = given & (sizes == spec.width)
    if bad_items is not None:
        good &= ~_lists_holding(lists, bad_items)
    if good.all():
        return Converted(pa.FixedSizeListArray.from_arrays(items, spec.width))
    vectors = pa.FixedSizeListArray.from_arrays(items.filter(from_numpy(np.repeat(good, sizes))), spec.width)
    return Converted(spread(vectors, good), given & ~good, f"is not a list of {spec.width:,} finite numbers")


def _labels(array: pa.Array, spec: ColumnSpec) -> Converted:
    lists = _lists(array)
    items = lists.flatten() if is_list(array.type) else pc.utf8_trim(lists.flatten(), "\"'")
    items = _category(plain(items), spec).array
    offsets = np.concatenate([[0], np.cumsum(valid(items))])[list_parts(lists)[0]].astype(np.int32)
    return Converted(pa.ListArray.from_arrays(from_numpy(offsets), items.drop_null(), mask=lists.is_null()))


def _sparse(array: pa.Array, spec: ColumnSpec) -> Converted:
    if pa.types.is_null(array.type):
        return Converted(pa.nulls(len(array), SPARSE))
    if not is_sparse(array.type):
        raise _misfit(array, spec)
    indices, values = array.flatten()
    bad = lengths(indices) != lengths(values)
    for lists, wrong in (
        (values, ~np.isfinite(to_numpy(values.flatten(), np.nan))),
        (indices, to_numpy(indices.flatten(), -1) < 0),
    ):
        bad |= _lists_holding(lists, wrong) if wrong.any() else False
    if not bad.any():
        return Converted(array)
    reason = "does not pair each index of 0 or more with one finite number"
    return Converted(spread(array.filter(from_numpy(~bad)), ~bad), bad, reason)


def is_sparse(type: pa.DataType) -> bool:
    return type in (SPARSE, pa.struct([SPARSE.field(0), ("value", pa.list_(pa.float32()))]))


_FORMS: dict[str, Callable[[pa.Array, ColumnSpec], Converted]] = {
    "number": _number,
    "category": _category,
    "text": lambda array, _: Converted(_spelt(array)),
    "id": _id,
    "date": _date,
    "vector": _vector,
    "labels": _labels,
    "sparse": _sparse,
}
