"""What a sample of the rows shows about the columns: indexes, codes, short texts, entities and the order of time."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from nncore.features.buffers import to_numpy
from nncore.features.columns import ColumnSpec
from nncore.network.theta import Array
from nncore.training.leaks import leaks
from nncore.training.sample import Agreement, Pairs, Sample, ranks_of

#: The standard errors by which rows with one value must agree in their labels more than rows with the next.
#: Many columns are tried, so it is far beyond chance.
EVIDENT = 4.0
#: With fewer values, a number's knots can give each its own effect, and a column cannot name entities.
CODE_VALUES, ENTITY_VALUES = 16, 50
#: With so many values, a column may name entities even if no other column describes them.
MANY_VALUES = 200
#: A value with more rows than this is a category whose effects are best learnt with the other columns'.
ENTITY_ROWS = 100
#: A column describes an entity if it is at least this far from chance towards being constant within each.
CONSTANT = 0.5
#: A category that describes entities, with fewer of them than this for each value, could only tell them apart.
ENTITIES_PER_VALUE = 5
#: A number is a code if neighbouring values agree less than this share as much as equal ones.
UNORDERED = 0.3
#: So many repeats would be expected by chance among integers that an id has none of.
EXPECTED_REPEATS = 12

_INDEX_NAME = re.compile(r"(?i)unnamed: ?0(\.\d+)?|level_0|row_?names")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|key|no|nr|number|index))|.*[a-z](Id|ID|Key|No|Number)")


@dataclass(frozen=True)
class Entities:
    """Rows that belong together, such as the monthly rows of one customer."""

    #: The columns that those rows share.
    group: tuple[str, ...] = ()
    #: A column that names the entities, and does not merely describe them.
    name: str = ""
    #: Whether the rows follow entities through time or describe them. New rows may then be of new entities.
    panel: bool = True
    #: Categories that would only tell the entities apart.
    stand_ins: tuple[str, ...] = ()
    #: A date that differs among an entity's rows.
    date: str = ""


@dataclass(frozen=True)
class Patterns:
    #: Columns whose role should be another, each with that role and the reason.
    roles: dict[str, tuple[str, str]] = field(default_factory=dict)
    entities: Entities = field(default_factory=Entities)
    leaks: tuple[str, ...] = ()
    #: A date column that orders the rows.
    time: str = ""


def find_patterns(
    sample: Sample,
    detected: Collection[str],
    integers: Collection[str],
    rows: int,
    group: tuple[str, ...] | None,
) -> Patterns:
    """Only `detected` roles are revised. A given `group` is described, and with None one is sought."""
    pairs = {
        spec: Pairs.of(ranks) for spec, ranks in sample.ranks.items() if ranks.max(initial=0) >= CODE_VALUES
    }
    agreements = {spec: sample.agreement(each) for spec, each in pairs.items()}
    roles = {}
    for spec in (spec for spec in pairs if spec.name in detected):
        if spec.kind == "number" and spec.name in integers:
            roles[spec.name] = _integer_role(
                sample, spec, agreements[spec], 2 * len(pairs[spec].rows) > sample.batch.rows
            )
        elif spec.kind == "category" and _is_short_text(sample, spec):
            roles[spec.name] = "text", "its words recur, though its values do not"
    roles = {name: role for name, role in roles.items() if role[0]}
    names = {
        s.name for s in pairs if s.kind in ("category", "id") or roles.get(s.name, ("",))[0] == "category"
    }
    names |= {s.name for s in sample.ranks if s.kind == "category" and s.name in (group or ())}
    if group is None:
        candidates = {s: a for s, a in agreements.items() if s.name in detected or s.kind == "id"}
        group = _find_group(sample, candidates, pairs, names, detected, rows)
    seen = group and set(group) <= {spec.name for spec in sample.ranks}
    entities = _described(sample, group, names, detected) if seen else Entities()
    dates = (spec.name for spec, ranks in sample.ranks.items() if spec.kind == "date" and _is_sorted(ranks))
    return Patterns(roles, entities, tuple(leaks(sample)), next(dates, entities.date))


def _integer_role(sample: Sample, spec: ColumnSpec, agreement: Agreement, recurring: bool) -> tuple[str, str]:
    ranks, names = sample.ranks[spec], {each.name for each in sample.batch.columns}
    if _INDEX_NAME.fullmatch(spec.name) or (spec.name == "column_1" and "column_2" not in names):
        return "identifier", "it is the index of a data frame"
    if ranks.max() + 1 == len(ranks):
        low, high = np.quantile(to_numpy(sample.batch.columns[spec]).astype(np.float64), [0.25, 0.75])
        if _ID_NAME.fullmatch(spec.name) or (len(ranks) / 2) ** 2 / 2 > EXPECTED_REPEATS * (high - low):
            return "identifier", "every row has its own whole number"
    if agreement.evidence > EVIDENT and agreement.next < UNORDERED * agreement.same:
        return "category", "its values are codes, whose order says nothing"
    if recurring and agreement.evidence > EVIDENT and _ID_NAME.fullmatch(spec.name):
        return "category", "its values are ids that recur"
    return "", ""


def _is_short_text(sample: Sample, spec: ColumnSpec) -> bool:
    """Whether most values occur once, but one of their first words or their last tells the label."""
    ranks = sample.ranks[spec]
    if 2 * np.count_nonzero(np.bincount(ranks + 1)[1:] == 1) < np.count_nonzero(ranks >= 0):
        return False
    texts = sample.batch.columns[spec].dictionary_decode()
    if to_numpy(pc.match_substring(texts, " "), False).sum() < np.count_nonzero(ranks >= 0) / 2:
        return False
    patterns = [rf"^(?:\S+\s+){{{before}}}(?P<word>\S+)" for before in range(3)] + [r"(?P<word>\S+)$"]
    words = (pc.extract_regex(texts, pattern).flatten()[0] for pattern in patterns)
    return any(sample.agreement(Pairs.of(ranks_of(word))).evidence > EVIDENT for word in words)


def _constant_within(sample: Sample, pairs: Pairs, group: Collection[str]) -> list[ColumnSpec]:
    others = [spec for spec in sample.ranks if spec.name not in group and len(pairs.rows)]
    return [spec for spec in others if pairs.excess_equality(sample.ranks[spec]) > CONSTANT]


def _find_group(
    sample: Sample,
    agreements: dict[ColumnSpec, Agreement],
    pairs: dict[ColumnSpec, Pairs],
    names: set[str],
    detected: Collection[str],
    rows: int,
) -> tuple[str, ...]:
    """The column whose rows agree most in their labels, beyond what the order of its values explains."""
    found = []
    for spec, agreement in agreements.items():
        values = sample.ranks[spec].max() + 1
        if (
            agreement.evidence < EVIDENT
            or values < ENTITY_VALUES
            or not _has_few_rows(sample.ranks[spec], rows)
        ):
            continue
        if values >= MANY_VALUES or len(_constant_within(sample, pairs[spec], [spec.name])) >= 2:
            # Of a column that names the entities and one that stands for them, the name is preferred.
            found.append(((agreement.same - agreement.next) * (1.25 if spec.name in names else 1), spec.name))
    if found:
        return (max(found)[1],)
    # No one column tells the entities apart, but in a file sorted by entity several may stay the same together.
    steady = tuple(
        spec.name for spec, ranks in sample.ranks.items() if spec.name in detected and _runs(ranks)
    )
    ranks = _joint_ranks(sample, steady) if len(steady) > 1 else np.zeros(1, int)
    many = ranks.max() >= ENTITY_VALUES and _has_few_rows(ranks, rows)
    return steady if many and sample.agreement(Pairs.of(ranks)).evidence > EVIDENT else ()


def _has_few_rows(ranks: Array, rows: int) -> bool:
    """Whether the typical row's value has at most ENTITY_ROWS rows in all the data."""
    counts = np.bincount(ranks + 1)[ranks[ranks >= 0] + 1]
    return bool(np.median(counts - 1) * rows / len(ranks) <= ENTITY_ROWS + 2 * rows / len(ranks))


def _runs(ranks: Array) -> bool:
    """Whether neighbouring rows have the same value far more often than by chance, though not nearly always."""
    shares, same = (
        np.bincount(ranks + 1) / len(ranks),
        np.mean(ranks[1:] == ranks[:-1]) if len(ranks) > 1 else 0,
    )
    return bool(same - shares @ shares > CONSTANT * (1 - shares @ shares) > 0)


def _joint_ranks(sample: Sample, names: Collection[str]) -> Array:
    columns = [ranks for spec, ranks in sample.ranks.items() if spec.name in names]
    if len(columns) == 1:
        return columns[0]
    ranks = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
    return np.asarray(np.random.default_rng(0).permutation(ranks.max() + 1)[ranks])


def _described(
    sample: Sample, group: tuple[str, ...], names: set[str], detected: Collection[str]
) -> Entities:
    ranks = _joint_ranks(sample, group)
    constant = _constant_within(sample, Pairs.of(ranks), group)
    stand_ins = tuple(
        spec.name
        for spec in constant
        if spec.name in names and spec.name in detected
        if ranks.max() < ENTITIES_PER_VALUE * sample.ranks[spec].max()
    )
    dates = [
        s.name
        for s, own in sample.ranks.items()
        if s.kind == "date" and s not in constant and s.name not in group
    ]
    # A group that is no feature may have a twin that is, with as many values.
    own = [s.name for s in sample.ranks if (s.name,) == group and s.name in names and s.kind != "id"]
    own += [s.name for s in constant if s.name in stand_ins and sample.ranks[s].max() >= 0.98 * ranks.max()]
    return Entities(
        group, next(iter(own), ""), bool(constant or dates or not own), stand_ins, next(iter(dates), "")
    )


def _is_sorted(ranks: Array) -> bool:
    present = ranks[ranks >= 0]
    return bool(
        present.max(initial=0) >= 3 and abs(np.corrcoef(present, np.arange(len(present)))[0, 1]) > 0.9
    )
