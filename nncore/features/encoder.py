"""The one encoder: Arrow columns, matched by name, to Blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from nncore.errors import MAX_FEATURES, UserError
from nncore.features.assemble import Expansion, side_by_side
from nncore.features.categories import FIRST_VALUE, Categories
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.dates import Dates
from nncore.features.drift_counts import Counts, DriftCounts
from nncore.features.feature import Feature
from nncore.features.indexed import Indexed
from nncore.features.numbers import Numbers, Scalars
from nncore.features.profile import Profile
from nncore.features.text import Words
from nncore.network.block import Block
from nncore.network.theta import Array

FEATURES: dict[str, type[Feature]] = {
    "number": Numbers,
    "vector": Numbers,
    "category": Categories,
    "labels": Categories,
    "date": Dates,
    "text": Words,
    "sparse": Indexed,
}
MOST_KNOTS, ALL_KNOTS, ROWS_PER_KNOT = 48, 240, 100


@dataclass(frozen=True, eq=False)
class Encoder:
    """The network's inputs are the dense ones of each feature in turn, then the sparse ones of each."""

    features: tuple[Feature, ...]
    dtype: str = "float32"

    @classmethod
    def fitted(
        cls, profile: Profile, specs: Sequence[ColumnSpec], dtype: str, *, scaling: bool, knots: bool
    ) -> Self:
        sketches = [profile.columns[spec] for spec in specs if FEATURES[spec.kind] is Numbers]
        varied = sum(np.count_nonzero(np.count_nonzero(sketch.mass, axis=1) > 2) for sketch in sketches)
        most = int(min(MOST_KNOTS, ALL_KNOTS // max(varied, 1), profile.m // ROWS_PER_KNOT)) if knots else 0
        features = [_fitted(spec, profile.columns[spec], scaling, most if most >= 4 else 0) for spec in specs]
        # Narrow features first: the optimizer tracks the curvature of as many leading inputs as it can.
        encoder = cls(tuple(sorted(features, key=lambda f: 0 if f.dense_width else f.sparse_width)), dtype)
        if encoder.width > MAX_FEATURES:
            raise UserError(
                f"The columns make {encoder.width:,} features; the limit is {MAX_FEATURES:,}. Ignore some."
            )
        return encoder

    @property
    def specs(self) -> list[ColumnSpec]:
        return [feature.spec for feature in self.features]

    @cached_property
    def dense_width(self) -> int:
        return sum(feature.dense_width for feature in self.features)

    @property
    def width(self) -> int:
        return self.dense_width + sum(feature.sparse_width for feature in self.features)

    @property
    def row_bytes(self) -> int:
        """About how large an encoded row is, its lists of words, tags and indices aside."""
        size = np.dtype(self.dtype).itemsize
        return size * self.dense_width + (size + 4) * self.expansion.each

    @cached_property
    def places(self) -> list[tuple[slice, slice]]:
        """Where each feature's dense inputs lie among the dense, and its sparse inputs among the sparse."""
        places, dense, sparse = [], slice(0, 0), slice(0, 0)
        for feature in self.features:
            dense = slice(dense.stop, dense.stop + feature.dense_width)
            sparse = slice(sparse.stop, sparse.stop + feature.sparse_width)
            places.append((dense, sparse))
        return places

    def inputs_of(self, position: int) -> Array:
        """The numbers of one feature's inputs in the network."""
        dense, sparse = self.places[position]
        return np.concatenate(
            [np.arange(dense.start, dense.stop), self.dense_width + np.arange(sparse.start, sparse.stop)]
        )

    @cached_property
    def expansion(self) -> Expansion:
        column, first, lists, bases = [], [], [], []
        for feature, (dense, sparse) in zip(self.features, self.places, strict=True):
            at = sparse.start
            bases += [at] * feature.code_width
            for element, knots in enumerate(feature.knots if isinstance(feature, Numbers) else []):
                if knots:
                    column.append(dense.start + element)
                    first.append(at)
                    lists.append(knots)
                    at += len(knots)
        places, slopes = np.zeros((2, len(lists), max(map(len, lists), default=0)), self.dtype)
        for row, knots in enumerate(lists):
            places[row, : len(knots)] = knots
            slopes[row, : len(knots) - 1] = np.minimum(1 / np.diff(knots), 1e30)
        whole = partial(np.array, dtype=np.int32)
        return Expansion(whole(column), whole(first), whole([*map(len, lists)]), places, slopes, whole(bases))

    def first_spread(self) -> Array:
        """How large the first weights of each input may be, for a row's inputs to add up to about 1.

        Inputs that training may never see, such as an unseen category, start with none.
        """
        spread = np.zeros(self.width, np.float32)
        for position, feature in enumerate(self.features):
            inputs = self.inputs_of(position)
            if isinstance(feature, Numbers):
                spread[inputs[: feature.dense_width]] = np.array(feature.scale) != 0
            elif feature.sparse_width <= 1000:
                spread[inputs[FIRST_VALUE * isinstance(feature, Categories) :]] = 1
        used = np.trim_zeros(spread, "b")
        return np.asarray(used / np.sqrt(max(self.dense_width, len(self.features)), dtype=np.float32))

    @cached_property
    def _steps(self) -> tuple[Scalars, list[tuple[Feature, slice, slice, int]]]:
        """The single numbers; and each other feature with its dense inputs, its codes and its first sparse input."""
        scalars, others, codes = [], [], slice(0, 0)
        for feature, (dense, sparse) in zip(self.features, self.places, strict=True):
            codes = slice(codes.stop, codes.stop + feature.code_width)
            if isinstance(feature, Numbers) and feature.spec.kind == "number":
                scalars.append((feature, dense.start, codes))
            else:
                others.append((feature, dense, codes, sparse.start))
        return Scalars(scalars), others

    def encode(self, columns: Columns) -> tuple[Block, DriftCounts]:
        rows, (scalars, others) = len(columns[self.features[0].spec]), self._steps
        by_rows = any(feature.dense_width > 1 for feature, *_ in others)
        dense = np.empty((rows, self.dense_width), self.dtype, order="C" if by_rows else "F")
        codes = np.empty((rows, len(self.expansion.bases)), np.int32, order="F")
        counts: dict[str, Counts] = dict(scalars.encode(columns, dense, codes))
        lists = []
        for feature, place, own, first in others:
            counts[feature.spec.name], part = feature.encode(
                columns[feature.spec], dense[:, place], codes[:, own]
            )
            if part is not None:
                lists.append(replace(part, index=part.index + first) if first else part)
        block = Block(
            dense,
            side_by_side(lists, rows) if lists else None,
            codes=codes if codes.shape[1] else None,
            expansion=self.expansion.applied if self.expansion.each else None,
        )
        drift_counts = DriftCounts(
            rows, {feature.spec.name: counts[feature.spec.name] for feature in self.features}
        )
        return block, drift_counts

    def describe(self) -> dict[str, Any]:
        features = [{field.name: getattr(f, field.name) for field in fields(f)} for f in self.features]
        return {"dtype": self.dtype, "features": [{"want": f.pop("spec")._asdict()} | f for f in features]}

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        features = []
        for stored in map(dict, description["features"]):
            spec = ColumnSpec(**stored.pop("want"))
            features.append(FEATURES[spec.kind](spec, **stored))
        return cls(tuple(features), description["dtype"])


def _fitted(spec: ColumnSpec, summary: Any, scaling: bool, knots: int) -> Feature:
    match spec.kind:
        case "category" | "labels":
            return Categories.fitted(spec, summary)
        case "date":
            return Dates.fitted(spec, summary)
        case "text":
            return Words.fitted(spec, summary)
        case "sparse":
            return Indexed.fitted(spec, summary, scaling)
        case _ if scaling:
            return Numbers.fitted(spec, summary, knots)
        case _:
            return Numbers.plain(spec, np.flatnonzero(summary.missing).tolist())
