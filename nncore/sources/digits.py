"""A number from the bytes of a text, for the compiled parsers."""

import numpy as np

from nncore.compiled import inlined
from nncore.network.theta import Array

_PLUS, _MINUS, _ZERO, _NINE, _E = b"+-09e"
POWERS = 10.0 ** np.arange(309)


@inlined
def number_at(text: Array, at: np.uint64, point: int, powers: Array) -> tuple[float, np.uint64]:
    """The number at a place, or NaN, and where it ends. Up to 15 digits it is the nearest float64.

    Places are unsigned, which spares each look-up a test for a negative index.
    """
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
        first = at = at + one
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
    value = float(mantissa) * (1 - 2 * negative)
    if not sound or exponent > 308:
        value = np.nan
    elif exponent < -308:
        value = value / powers[308] / powers[min(-exponent - 308, 308)]
    else:
        value = value / powers[np.uint64(-exponent)] if exponent < 0 else value * powers[np.uint64(exponent)]
    return value, at
