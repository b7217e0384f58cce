"""Partitions: inputs often hold one day, month, region or store, and some columns are then alike by nature."""

import re
from functools import cache
from typing import NamedTuple

_CALENDAR = (
    "year|yr|quarter|season|month|yyyymm|yearmonth|week|weekofyear|weekday|weekend|dow|holiday|day|dayofweek"
    "|dayofyear|dayofmonth|doy|date|dt|ds|hour|period|cohort|batch"
)
_PLACES = (
    "region|country|state|province|county|city|district|territory|market|zone|area|location|site|store|shop"
    "|branch|outlet|warehouse|plant|office|station|hospital|school|origin|tenant|source|channel|segment"
)


class Variation(NamedTuple):
    """How a column varied among the partitions of the training rows."""

    #: The rows of the largest partition in which it had one value, and in which it had none.
    constant_rows: int = 0
    empty_rows: int = 0
    #: Whether its values differed from one partition to another, as the weather does.
    seasonal: bool = False
    #: Whether they moved on with time, as a counter or the name of a campaign does.
    trending: bool = False


def names_a_period(column: str) -> bool:
    """As `month`, `OrderYear` and `day_of_week` do, and `hours_per_week` does not."""
    return _ends_with(column, _CALENDAR)


def names_a_partition(column: str) -> bool:
    """A period, or a place such as `store_id`."""
    return _ends_with(column, f"{_CALENDAR}|{_PLACES}")


@cache
def _ends_with(column: str, nouns: str) -> bool:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)).lower()
    is_amount = re.search(r"\b(per|a|last|past|this|prev|previous|next|to|in) ", words)
    return not is_amount and bool(
        re.search(rf"\b({nouns})( (id|key|code|name|no|nbr|num|number|index|sin|cos))?$", words)
    )
