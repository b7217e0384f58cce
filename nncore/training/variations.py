"""How each column varies among the partitions of the training rows, so that one day or store is no broken feed.

Rows are partitioned by their order in the files, by the day and month of each date, by their entity, and by each
column whose name is that of a period or a place.
"""

import math
from typing import NamedTuple

import numpy as np

from nncore.features.buffers import to_numpy, valid
from nncore.features.dates import DAY
from nncore.features.partitions import Variation, names_a_partition, names_a_period
from nncore.network.theta import Array
from nncore.sources import Batch
from nncore.training.roles import Roles
from nncore.training.sample import RUN_ROWS, SCALAR, ranks_of

#: The order of the rows is cut into so many partitions, and at most so many other partitionings are looked at.
STRETCHES, MOST_KEYS = 24, 12
#: A partition in which a column is constant or empty counts if chance would give it less often than this.
CHANCE = 1e-9
#: A column is seasonal from this intraclass correlation among the rows of a partition.
SEASONAL = 0.2
#: A number is trending from this rank correlation with time, and a category from this intraclass correlation.
TRENDING_NUMBER, TRENDING_CATEGORY = 0.3, 0.5


class Key(NamedTuple):
    """One partitioning: the sample's rows by partition, in random order within each, and where each begins."""

    order: Array
    starts: Array
    #: The rank of each row's partition.
    ranks: Array
    is_time: bool

    @classmethod
    def of(cls, ranks: Array, *, is_time: bool) -> Key:
        shuffled = np.random.default_rng(0).permutation(len(ranks))
        order = shuffled[np.argsort(ranks[shuffled], kind="stable")]
        return cls(order, _starts(ranks[order]), ranks, is_time)


def variations_of(sample: Batch, roles: Roles, labels: Array, rows: int) -> dict[str, Variation]:
    """For every column of the data. The sample is of so many rows, and in their order."""
    found = dict.fromkeys(roles.given, Variation())
    keys, count = _keys(sample, roles), sample.rows
    entities = [Key.of(ranks_of(sample.columns[spec]), is_time=False) for spec in roles.group[:1]]
    # In files that are sorted by the label, the order of the rows says nothing of later inputs.
    in_order = not labels.any() or len(_starts(labels)) > 2 * (int(labels.max()) + 1)
    stretches = [Key.of(np.arange(count) * STRETCHES // count, is_time=True)] * in_order
    for spec in roles.features:
        column = sample.columns[spec]
        ranks = ranks_of(column) if spec.kind in SCALAR else np.where(valid(column), np.arange(count), -1)
        constant, empty = _largest_alike(ranks, keys + entities, rows / count, in_order=in_order)
        if spec.kind == "number":
            x = _centred(ranks)
            alike = [_correlation(x[one], x[other]) for one, other in map(_pairs, keys + stretches)]
            trends = [abs(_correlation(x, _centred(key.ranks))) for key in keys + stretches if key.is_time]
            trending = max(trends, default=0) >= TRENDING_NUMBER
        else:
            alike = [_agreement(ranks, *_pairs(key)) for key in keys + stretches]
            trending = any(k.is_time and a >= TRENDING_CATEGORY for k, a in zip(keys, alike, strict=False))
        found[spec.name] = Variation(constant, empty, max(alike, default=0) >= SEASONAL, trending)
    return found


def _keys(sample: Batch, roles: Roles) -> list[Key]:
    found = []
    for spec in dict.fromkeys([*([roles.time] if roles.time else []), *roles.features]):
        column = sample.columns[spec]
        if spec.kind == "date":
            days = (to_numpy(column, 0) // DAY).astype("datetime64[D]")
            periods = (
                np.unique(each, return_inverse=True)[1] for each in (days, days.astype("datetime64[M]"))
            )
            found += [(ranks, True) for ranks in periods]
        elif spec == roles.time or (spec.kind in SCALAR and names_a_partition(spec.name)):
            found.append((ranks_of(column), spec == roles.time or names_a_period(spec.name)))
        if len(found) >= MOST_KEYS:
            break
    return [Key.of(ranks, is_time=is_time) for ranks, is_time in found]


def _starts(values: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def _largest_alike(ranks: Array, keys: list[Key], scale: float, *, in_order: bool) -> tuple[int, int]:
    """The rows of the largest partition or run that has one value, and of the largest that has none."""
    surprise, constant, empty = -np.log(np.bincount(ranks + 1).clip(1) / len(ranks)), 0.0, 0.0
    runs = [(ranks, _starts(ranks), False)] * in_order
    for values, starts, is_key in [*runs, *((ranks[key.order], key.starts, True) for key in keys)]:
        sizes, value = np.diff(starts, append=len(ranks)), values[starts]
        counts = (sizes - 1) * surprise[value + 1] > -math.log(CHANCE)
        if is_key:
            counts &= np.minimum.reduceat(values, starts) == np.maximum.reduceat(values, starts)
        # The sample is made of short runs of rows, so only what outlasts those stands for more rows than it has.
        sizes = np.where(is_key | (sizes > 2 * RUN_ROWS), sizes * scale, sizes)
        constant = max(constant, sizes[counts & (value >= 0)].max(initial=0))
        empty = max(empty, sizes[counts & (value < 0)].max(initial=0))
    return round(constant), round(empty)


def _pairs(key: Key) -> tuple[Array, Array]:
    """Pairs of rows that share a partition."""
    same = np.flatnonzero(np.diff(key.ranks[key.order]) == 0)
    return key.order[same], key.order[same + 1]


def _centred(ranks: Array) -> Array:
    """Ranks about their mean, and 0 where the value is missing."""
    there = ranks >= 0
    return np.asarray((ranks - ranks[there].sum() / max(there.sum(), 1)) * there)


def _correlation(x: Array, y: Array) -> float:
    """Of centred values. It is 0 unless it is four standard errors from 0."""
    r = float(x @ y / max(math.sqrt((x @ x) * (y @ y)), 1e-300))
    return r if r * r * len(x) > 16 else 0.0


def _agreement(ranks: Array, one: Array, other: Array) -> float:
    """Cohen's κ between the values of paired rows, on the same terms."""
    chance = np.square(np.bincount(ranks + 1) / len(ranks)).sum()
    kappa = float(((ranks[one] == ranks[other]).sum() / max(len(one), 1) - chance) / max(1 - chance, 1e-9))
    return kappa if kappa * kappa * len(one) > 16 else 0.0
