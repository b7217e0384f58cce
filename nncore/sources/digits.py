"""A number from the bytes of a text, for the compiled parsers."""

import numpy as np

from nncore.compiled import inlined
from nncore.network.lanes import load
from nncore.network.theta import Array
from nncore.sources.scanning import as_word, lowest_bit

_PLUS, _MINUS, _ZERO, _NINE, _E = b"+-09e"
_POWERS = 10.0 ** np.arange(309)
_TENS = 10 ** np.arange(9, dtype=np.int64)
#: A table, since a branch on the sign would be mispredicted half the time.
_SIGNS = np.array([1.0, -1.0])
_EACH = np.uint64(0x0101010101010101)


@inlined
def _eight_more(text: Array, at: np.uint64, mantissa: int) -> tuple[int, np.uint64]:
    """The mantissa with up to eight more digits, and where they end. No branch depends on how many there are."""
    u = np.uint64
    if at + u(8) > u(len(text)) or mantissa >= 10**10:
        return mantissa, at
    word = as_word(load(text, at, 8)) ^ (_EACH * u(_ZERO))
    count = lowest_bit(((word + _EACH * u(6)) | word) & (_EACH * u(0xF0))) >> u(3)
    word = word << (u(32) - u(4) * count) << (u(32) - u(4) * count)
    # Neighbours join: digits to pairs, those to fours, and those to eight.
    word = (word * u(10 * 2**8 + 1) >> u(8)) & u(0x00FF00FF00FF00FF)
    word = (word * u(100 * 2**16 + 1) >> u(16)) & u(0x0000FFFF0000FFFF)
    word = word * u(10_000 * 2**32 + 1) >> u(32)
    return mantissa * _TENS[count] + np.int64(word), at + count


@inlined
def number_at(text: Array, at: np.uint64, point: int) -> tuple[float, np.uint64]:
    """The number at a place, or NaN, and where it ends. Up to 15 digits it is the nearest float64."""
    one = np.uint64(1)
    negative = text[at] == _MINUS
    at += np.uint64(negative | (text[at] == _PLUS))
    first, mantissa, exponent = at, 0, 0
    while _ZERO <= text[at] <= _NINE:
        if mantissa < 10**17:
            mantissa = 10 * mantissa + (text[at] - _ZERO)
        else:
            exponent += 1
        at += one
    sound = at > first
    if text[at] == point:
        first = at + one
        mantissa, at = _eight_more(text, first, mantissa)
        if _ZERO <= text[at] <= _NINE:
            mantissa, at = _eight_more(text, at, mantissa)
        exponent -= int(np.int64(at - first))
        while _ZERO <= text[at] <= _NINE:
            if mantissa < 10**17:
                mantissa, exponent = 10 * mantissa + (text[at] - _ZERO), exponent - 1
            at += one
        sound |= at > first
    if text[at] | 32 == _E:
        direction, power = -1 if text[at + one] == _MINUS else 1, 0
        first = at = at + np.uint64(2 if text[at + one] == _MINUS or text[at + one] == _PLUS else 1)
        while _ZERO <= text[at] <= _NINE:
            power, at = min(10 * power + (text[at] - _ZERO), 9999), at + one
        sound &= at > first
        exponent += direction * power
    value = float(mantissa) * _SIGNS[np.uint8(negative)]
    if not sound or exponent > 308:
        value = np.nan
    elif exponent < -308:
        value = value / _POWERS[308] / _POWERS[min(-exponent - 308, 308)]
    else:
        value = (
            value / _POWERS[np.uint64(-exponent)] if exponent < 0 else value * _POWERS[np.uint64(exponent)]
        )
    return value, at
