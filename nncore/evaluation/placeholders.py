"""Placeholders: numbers such as -999 that a source writes where it has no value, and a network takes at face value."""

import re

from nncore.features.drift_counts import Values

#: What a source may write for "unknown": 0, -1, a run of nines, or the limit of an integer type.
USUAL = re.compile(r"0|-1|-9+(\.9+)?|99+(\.9+)?|-?(3276[78]|65535|214748364[78])")


def placeholder(old: Values, new: Values) -> tuple[float, int] | None:
    """A usual placeholder among the new values that the old ones rule out, and how many sampled values equal it."""
    if not (old.nonzero and isinstance(new.low, float)):
        return None
    for value, count in ((new.low, new.at_low), (new.high, new.at_high)):
        if USUAL.fullmatch(f"{value + 0:.0f}" if value.is_integer() else f"{value:g}") and _is_apart(
            value, old
        ):
            return value, count
    return None


def _is_apart(value: float, old: Values) -> bool:
    """A count that began at 1 may well reach 0, and a price may well rise to 99."""
    if value < 0 <= old.low or (value == 0 and old.low > 1):
        return True
    return bool(abs(value) > 1 and max(old.low - value, value - old.high) > old.high - old.low)
