"""Placeholders: numbers such as -999 that a source writes where it has no value, and a network takes at face value."""

import math
import re

from nncore.features.drift_counts import Values

#: What a source may write for "unknown": 0, -1, a run of nines, or the limit of an integer type.
USUAL = re.compile(r"0|-1|-9+(\.9+)?|99+(\.9+)?|-?(3276[78]|65535|214748364[78])")
#: 0 is a placeholder only if the lowest training value was at least this share of their typical size.
ABOVE_ZERO = 0.05
#: A season or a trend may bring any value between these two.
PLAUSIBLE = -99, 9999


def placeholder(old: Values, new: Values, *, is_steady: bool = True) -> tuple[str, int] | None:
    """A usual placeholder among the new values that the old ones rule out, and how many sampled values equal it."""
    if not (old.nonzero and isinstance(new.low, float)):
        return None
    for value, count in ((new.low, new.at_low), (new.high, new.at_high)):
        spelt = str(int(value)) if value.is_integer() else f"{value:g}"
        is_plausible = not is_steady and PLAUSIBLE[0] < value < PLAUSIBLE[1]
        if USUAL.fullmatch(spelt) and not is_plausible and _is_apart(value, old):
            return spelt, count
    return None


def _is_apart(value: float, old: Values) -> bool:
    """A count that began at 1 may well reach 0, and a price may well rise to 99."""
    if value == 0:
        return bool(old.low > max(1, ABOVE_ZERO * math.exp(old.log_mean)))
    gap = max(old.low - value, value - old.high)
    return bool(value < 0 <= old.low or (value != -1 and gap > old.high - old.low))
