"""The LIBSVM parser. Neither NumPy nor Arrow can read index:value pairs."""

import numpy as np

from nncore.errors import MAX_FEATURES
from nncore.kernels.compiler import compiled
from nncore.kernels.shapes import Array, require

_SPACE, _HASH, _POINT, _ZERO, _NINE, _COLON, _Q, _PLUS, _MINUS, _E = b" #.09:q+-e"
_QID_SUM = sum(b"qid:")
_POWERS = 10.0 ** np.arange(309)


Arrays = tuple[Array, ...]


def parse_lines(text: Array, starts: Array, ends: Array) -> tuple[Arrays, Arrays, Array]:
    """Parse each line text[starts[i] : ends[i]], which a line break must follow.

    Return the pairs as CSR offsets, indices and values; the labels as offsets and bytes; and for each line
    the place of its first faulty pair, or −1.
    """
    require(starts.shape == ends.shape, starts, ends)
    ordered = (np.diff(np.ravel([starts, ends + 1], "F"), prepend=0, append=len(text)) >= 0).all()
    require(bool(ordered and np.isin(text[ends], list(b"\r\n")).all()), text, starts, ends)
    # The shortest pair is " 1:1". Pages that are never written are never allocated.
    indices, values = np.empty(len(text) // 4 + 1, np.int32), np.empty(len(text) // 4 + 1)
    offsets, label_offsets, labels, faults = _parse(text, starts, ends, indices, values)
    return (offsets, indices[: offsets[-1]], values[: offsets[-1]]), (label_offsets, labels), faults


@compiled
def _number_at(text: Array, at: np.uint64) -> tuple[float, np.uint64]:
    """The number at a place, or NaN, and where it ends. Up to 15 digits it is the nearest float64."""
    one = np.uint64(1)
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += np.uint64(text[at] == _MINUS or text[at] == _PLUS)
    mantissa, exponent, digits, fraction = 0, 0, 0, 0
    while _ZERO <= text[at] <= _NINE or (text[at] == _POINT and not fraction):
        if text[at] == _POINT:
            fraction = 1
        elif mantissa < 10**17:
            mantissa, exponent, digits = 10 * mantissa + (text[at] - _ZERO), exponent - fraction, digits + 1
        else:
            exponent += 1 - fraction
        at += one
    if text[at] | 32 == _E:
        direction, power = -1 if text[at + one] == _MINUS else 1, 0
        first = at = at + np.uint64(2 if text[at + one] == _MINUS or text[at + one] == _PLUS else 1)
        while _ZERO <= text[at] <= _NINE:
            power, at = min(10 * power + (text[at] - _ZERO), 9999), at + one
        digits, exponent = digits if at > first else 0, exponent + direction * power
    if not digits or exponent > 308:
        return np.nan, at
    if exponent < -308:
        return sign * mantissa / _POWERS[308] / _POWERS[min(-exponent - 308, 308)], at
    return sign * (mantissa / _POWERS[-exponent] if exponent < 0 else mantissa * _POWERS[exponent]), at


@compiled
def _parse(
    text: Array, starts: Array, ends: Array, indices: Array, values: Array
) -> tuple[Array, Array, Array, Array]:
    """Fill `indices` and `values`. Return their offsets, the labels as text, and where each row goes wrong.

    Each row is followed by a line break, which ends every inner loop. Places are unsigned, which spares
    each look-up a test for a negative index.
    """
    one = np.uint64(1)
    offsets, label_offsets = np.zeros(len(starts) + 1, np.int32), np.zeros(len(starts) + 1, np.int32)
    labels, faults = np.empty(len(text), np.uint8), np.full(len(starts), -1)
    count, written = np.uint64(0), 0
    for row in range(len(starts)):
        at, end = np.uint64(starts[row]), np.uint64(ends[row])
        while at < end and text[at] <= _SPACE:
            at += one
        word = at
        while text[word] > _SPACE and text[word] != _COLON and text[word] != _HASH:
            word += one
        while at < word and text[word] != _COLON:  # A row may have no label.
            labels[written] = text[at]
            written, at = written + 1, at + one
        while at < end and text[at] != _HASH:
            if text[at] <= _SPACE:
                at += one
            elif text[at] == _Q and text[at : at + np.uint64(4)].sum() == _QID_SUM:
                while text[at] > _SPACE:
                    at += one
            else:
                word, index = at, 0
                while _ZERO <= text[at] <= _NINE and index <= MAX_FEATURES:
                    index, at = 10 * index + (text[at] - _ZERO), at + one
                value = np.nan
                if at > word and text[at] == _COLON and index <= MAX_FEATURES:
                    value, at = _number_at(text, at + one)
                if not np.isfinite(value) or (text[at] > _SPACE and text[at] != _HASH):
                    faults[row] = word
                    break
                indices[count], values[count] = index, value
                count += one
        offsets[row + 1], label_offsets[row + 1] = count, written
    return offsets, label_offsets, labels, faults
