"""The role of every column: what the settings say, or else what the data shows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from nncore.errors import UserError, nearest
from nncore.evaluation.labelled import Source
from nncore.features.buffers import to_numpy
from nncore.features.categories import ALWAYS_KEPT, RARE
from nncore.features.columns import ColumnSpec, Kind
from nncore.features.encoder import Encoder
from nncore.features.profile import Profile
from nncore.features.split import Split
from nncore.network.targets import output_units
from nncore.sources import Found, Names
from nncore.spec import Train
from nncore.training.patterns import Entities, Patterns

#: Fewer rows than this may all differ by chance.
IDENTIFIER_ROWS = 20
#: An entity's effects take a hidden unit for each class. With more classes, its column stays an ordinary category.
ENTITY_CLASSES = 64
#: A value with this share of the rows, such as "guest", is no entity. Values that merely recur then stay a category.
CROWD = 0.05


@dataclass(frozen=True)
class Roles:
    features: tuple[ColumnSpec, ...]
    label: ColumnSpec
    label_type: pa.DataType
    id: ColumnSpec | None
    weight: ColumnSpec | None
    time: ColumnSpec | None
    #: For every column, its role and a note on it.
    given: dict[str, tuple[str, str]]
    #: The features whose role no setting gave, and the columns of whole numbers.
    detected: frozenset[str]
    integers: frozenset[str]
    #: The columns by which the champion's rows were split, if they are all still here, features or not.
    earlier_key: tuple[ColumnSpec, ...]
    #: The columns that the rows of one entity share.
    group: tuple[ColumnSpec, ...] = ()
    #: Whether the label holds numbers, and no setting has made them categories.
    may_be_amount: bool = False
    #: The column that names the entities. It is no feature of the members, but each value gets an effect of its own.
    entity: ColumnSpec | None = None
    #: A date that differs among an entity's rows, and whether new rows may well be of new entities.
    entity_date: ColumnSpec | None = None
    panel: bool = False

    @property
    def specs(self) -> tuple[ColumnSpec, ...]:
        """What is read, beside the label and the weights."""
        return tuple(
            dict.fromkeys(spec for spec in (*self.features, self.time, self.id, *self.group) if spec)
        )

    def as_amount(self) -> Self:
        return replace(self, label=self.label._replace(kind="number"))

    def revised(self, patterns: Patterns) -> Self:
        """With the roles that the sample shows, unless no feature would be left."""
        changed = {s: patterns.roles[s.name][0] for s in self.features if s.name in patterns.roles}
        kept = [s for s in self.features if changed.get(s) != "identifier"]
        features = tuple(s._replace(kind=changed[s]) if s in changed else s for s in kept)
        return replace(self, features=features, given=self.given | patterns.roles) if features else self

    def with_entities(self, entities: Entities, profile: Profile, settings: Train) -> Self:
        """Without the columns that tell entities apart, from which the members could only learn those by heart."""
        by_name = {spec.name: spec for spec in reversed(self.specs)}
        if not (group := self.group or tuple(by_name[name] for name in entities.group if name in by_name)):
            return self
        telling = {entities.name, *entities.stand_ins}
        features = tuple(spec for spec in self.features if spec.name not in telling)
        entity = next((s for s in self.features if s.name == entities.name and s.kind == "category"), None)
        classes = 1 if self.label.kind == "number" else len(profile.columns[self.label].values)
        if not features or (entity and classes > ENTITY_CLASSES):
            return self
        panel, date = entities.panel or not set(entities.group) <= self.detected, by_name.get(entities.date)
        # A single network of a given size must spare a unit for each output unit's effects.
        units = classes if self.label.kind == "labels" else output_units(classes)
        narrow = settings.members <= 1 and any(n <= units for hidden in settings.hidden for n in hidden)
        if entity and not panel and (narrow or profile.columns[entity].weights.max() > CROWD * profile.m):
            return replace(self, group=())
        entity = None if narrow else entity
        given = {
            spec.name: ("ignore", "it would only tell the entities apart")
            for spec in self.features
            if spec.name in telling
        }
        given |= (
            {entity.name: ("entity", "each known value gets an effect of its own, if that helps")}
            if entity
            else {}
        )
        return replace(
            self,
            features=features,
            given=self.given | given,
            group=group,
            entity=entity,
            entity_date=date,
            panel=panel,
        )

    def without_useless(self, profile: Profile) -> Self:
        """Leave out the columns that cannot inform a prediction, so that scoring does not require them.

        Those that name rows and do not describe them could only leak the label.
        """
        notes = {
            w.name: _identifier(w, profile)
            for w in self.features
            if w.name in self.detected
            if w.kind == "category" or w.name in self.integers
        }
        found = {name: ("identifier", note) for name, note in notes.items() if note}
        if len(found) == len(self.features):
            if all(spec.kind == "number" for spec in self.features):
                return self
            raise UserError(
                f"No column can be a feature: {self.features[0].name!r} is an identifier. Is it --text?"
            )
        constant = {w.name: ("constant", note) for w in self.features if (note := _constant(w, profile))}
        found |= constant if len(found | constant) < len(self.features) else {}
        kept = tuple(spec for spec in self.features if spec.name not in found)
        return replace(self, features=kept, given=self.given | found)

    def report(self, encoder: Encoder) -> list[dict[str, Any]]:
        widths = {f.spec.name: f.dense_width + f.sparse_width for f in encoder.features}
        return [
            {"name": name, "role": role, "features": widths.get(name, 0), "note": note}
            for name, (role, note) in self.given.items()
        ]


def named_columns(settings: Train) -> list[str]:
    """Every column that the settings name."""
    names = [
        settings.label,
        settings.id,
        settings.weight,
        settings.time,
        settings.group,
        *settings.ignore,
        *settings.text,
    ]
    return [name for name in (*names, *settings.roles) if name]


def naming_problems(source: Source, settings: Train) -> list[str]:
    columns = source.survey.columns
    if not columns:
        return [f"{source.name} has no rows."]
    names = Names(list(columns))
    problems = [
        f"{source.name} has no column {name!r}. {nearest(name, columns)}"
        for name in dict.fromkeys(named_columns(settings))
        if names.match(name) is None
    ]
    if not (settings.label or source.survey.label):
        problems.append(f"Name the column to predict with `label`. {nearest('', columns)}")
    return problems


def assign(source: Source, settings: Train, earlier: Split | None = None) -> Roles:
    if problems := naming_problems(source, settings):
        raise UserError(problems[0])
    columns, match = source.survey.columns, Names(list(source.survey.columns)).match
    label = match(settings.label or source.survey.label) or ""
    id_, weight, time = (
        match(name) if name else None for name in (settings.id, settings.weight, settings.time)
    )
    chosen = {match(name): "text" for name in settings.text} | {
        match(n): r for n, r in settings.roles.items()
    }
    chosen |= {match(name): "ignore" for name in settings.ignore}
    special, group = (
        {id_: "id", weight: "weight", label: "label"},
        match(settings.group) if settings.group else None,
    )
    if group in (label, weight) and group:
        raise UserError(
            f"{group!r} cannot be the `group` as well as the {special[group]}. Name the column of the entity."
        )
    if group and group not in chosen:  # Its values are names, whatever their type.
        chosen[group] = (
            "category" if columns[group].kind in ("number", "category", "date", "text") else "ignore"
        )

    def spec(name: str, kind: Kind) -> ColumnSpec:
        found = columns[name]
        return ColumnSpec(name, kind, found.width if kind == "vector" else 0, found.optional, found.spelling)

    given, features = {}, []
    for name, found in columns.items():
        role: Any = special.get(name) or chosen.get(name) or found.kind
        if role == "raw":
            given[name] = "unusable", found.reason
        elif role in ("id", "weight", "label", "ignore"):
            given[name] = role, ""
        else:
            features.append(spec(name, _kind(name, role, found, source)))
            given[name] = role, "some files lack it" if found.optional else ""
    if not features:
        raise UserError(f"{source.name} has no column that can be a feature, beside the label {label!r}.")
    if columns[label].kind in ("raw", "sparse"):
        raise UserError(
            f"{source.name}: {label!r} cannot be the label, as {columns[label].reason or 'it is sparse'}."
        )
    key = [(match(w.name), w) for w in earlier.key] if earlier else []
    kept = all(
        name and name != label and w.kind not in ("id", "raw") and w.width in (0, columns[name].width)
        for name, w in key
    )
    # The champion's entities stay entities, so that a doubtful case is not decided anew each night.
    shared = (
        [(match(w.name), w.kind) for w in earlier.group if match(w.name) not in chosen] if earlier else []
    )
    if group:
        shared = [(group, "category" if chosen[group] == "category" and group != id_ else "id")]
    elif (
        not earlier
        or len(shared) < len(earlier.group)
        or not all(name and name != label for name, _ in shared)
    ):
        shared = []
    return Roles(
        tuple(features),
        spec(label, "labels" if columns[label].kind in ("labels", "vector") else "category")._replace(
            optional=False
        ),
        pa.string() if chosen.get(label) == "category" else columns[label].type,
        ColumnSpec(id_, "id") if id_ else None,
        spec(weight, "number") if weight else None,
        spec(time, "number" if columns[time].kind == "number" else "date") if time else None,
        given,
        frozenset(w.name for w in features if w.name not in chosen),
        frozenset(name for name, found in columns.items() if pa.types.is_integer(found.type)),
        tuple(spec(name, w.kind) for name, w in key if name and kept),
        tuple(spec(name, kind) for name, kind in shared if name),
        columns[label].kind == "number" and chosen.get(label) != "category",
    )


def _kind(name: str, role: Kind, found: Found, source: Source) -> Kind:
    if role == "category" and found.kind in ("labels", "vector"):
        return "labels"
    if role == "vector" and not found.width:
        raise UserError(
            f"{source.name}: {name!r} cannot be a vector, as it holds no lists of numbers of one length."
        )
    return role


def _identifier(spec: ColumnSpec, profile: Profile) -> str:
    summary = profile.columns[spec]
    if spec.kind == "category":
        unique = (
            len(summary.values) >= IDENTIFIER_ROWS
            and summary.weights.mean() <= 1.02 * profile.m / profile.rows
        )
        if unique and to_numpy(pc.match_substring(summary.values[:1000], " ")).mean() < 0.5:
            return "every row has its own value"
        if unique and len(summary.values) > ALWAYS_KEPT and summary.weights.max() < RARE:
            return "no value is common enough to learn from. If it is prose, name it as `text`"
    elif spec.kind == "number" and profile.rows >= IDENTIFIER_ROWS:
        crowded = summary.high[0] - summary.low[0] < profile.rows * (2 if profile.rows < 100 else 3)
        if crowded and not summary.repeats[0]:
            return "it counts the rows"
    return ""


def _constant(spec: ColumnSpec, profile: Profile) -> str:
    """Why a column is the same in every row, if it is."""
    summary = profile.columns[spec]
    if spec.kind in ("number", "date"):
        values, full = (
            int(summary.present[0] > 0) + int(summary.low[0] < summary.high[0]),
            not summary.missing[0],
        )
    elif spec.kind == "category":
        values, full = len(summary.values), summary.weights.sum() >= profile.m * (1 - 1e-9)
    else:
        return ""
    return "it is empty" if not values else "every row has the same value" if values == 1 and full else ""
