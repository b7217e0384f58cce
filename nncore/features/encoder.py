"""The one encoder: Arrow columns, matched by name, to Blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nncore.errors import MAX_FEATURES, UserError
from nncore.features.assemble import Expansion
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.feature import Feature, Fitting, feature_class
from nncore.features.profile import Profile
from nncore.kernels.sparse import side_by_side
from nncore.network.block import Block
from nncore.network.theta import Array

#: The most knots of one input, and of all together, which keeps them among the inputs that are whitened.
MOST_KNOTS, ALL_KNOTS = 48, 240
#: A knot needs about so many rows to be learnt from, and fewer knots than FEWEST_KNOTS add little to a line.
ROWS_PER_KNOT, FEWEST_KNOTS = 100, 4
#: Where two knots nearly coincide, this keeps the slope between them finite in float32.
STEEPEST = 1e30


@dataclass(frozen=True, eq=False)
class Encoder:
    """The network's inputs are the dense ones of each feature in turn, then the sparse ones of each."""

    features: tuple[Feature, ...]
    dtype: str = "float32"

    @classmethod
    def fitted(
        cls, profile: Profile, specs: Sequence[ColumnSpec], dtype: str, *, scaling: bool, knots: bool
    ) -> Self:
        kinds = {spec: feature_class(spec.kind) for spec in specs}
        varied = sum(kinds[spec].knotted(profile.columns[spec]) for spec in specs)
        most = int(min(MOST_KNOTS, ALL_KNOTS // max(varied, 1), profile.m // ROWS_PER_KNOT)) if knots else 0
        fitting = Fitting(scaling, most if most >= FEWEST_KNOTS else 0)
        features = [kinds[spec].fitted(spec, profile.columns[spec], fitting) for spec in specs]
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
        columns, knots, slopes, bases = [], list[float](), list[float](), []
        for feature, (dense, sparse) in zip(self.features, self.places, strict=True):
            bases += [sparse.start] * feature.code_width
            first = sparse.start
            for column, own in enumerate(feature.knot_lists(), dense.start):
                if own:
                    columns.append((column, len(knots), len(knots) + len(own), first))
                    knots += own
                    slopes += [*np.minimum(1 / np.diff(own), STEEPEST), 0]
                    first += len(own)
        table = np.array(columns, np.int32).reshape(-1, 4)
        return Expansion(
            table, np.array(knots, self.dtype), np.array(slopes, self.dtype), np.array(bases, np.int32)
        )

    def first_spread(self) -> Array:
        """How large the initial parameters of each input may be, for a row's inputs to add up to about 1.

        Inputs that training may never see, such as an unseen category, start at 0.
        """
        spread = np.zeros(self.width, np.float32)
        for position, feature in enumerate(self.features):
            spread[self.inputs_of(position)] = feature.starts_random()
        used = np.trim_zeros(spread, "b")
        return np.asarray(used / np.sqrt(max(self.dense_width, len(self.features)), dtype=np.float32))

    def encode(self, columns: Columns) -> tuple[Block, DriftCounts]:
        rows = len(columns[self.features[0].spec])
        by_rows = any(feature.dense_width > 1 for feature in self.features)
        dense = np.empty((rows, self.dense_width), self.dtype, order="C" if by_rows else "F")
        codes = np.empty((rows, len(self.expansion.bases)), np.int32, order="F")
        counts, lists, own = {}, [], slice(0, 0)
        for feature, (place, sparse) in zip(self.features, self.places, strict=True):
            own = slice(own.stop, own.stop + feature.code_width)
            counts[feature.spec.name], part = feature.encode(
                columns[feature.spec], dense[:, place], codes[:, own]
            )
            if part is not None:
                lists.append(replace(part, index=part.index + sparse.start) if sparse.start else part)
        block = Block(
            dense,
            side_by_side(lists) if lists else None,
            codes=codes if codes.shape[1] else None,
            expansion=self.expansion.applied if self.expansion.each else None,
        )
        return block, DriftCounts(rows, counts)

    def describe(self) -> dict[str, Any]:
        features = [{field.name: getattr(f, field.name) for field in fields(f)} for f in self.features]
        # Stored models hold each ColumnSpec under the key "want".
        return {"dtype": self.dtype, "features": [{"want": f.pop("spec")._asdict()} | f for f in features]}

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        features = []
        for stored in map(dict, description["features"]):
            spec = ColumnSpec(**stored.pop("want"))
            features.append(feature_class(spec.kind)(spec, **stored))
        return cls(tuple(features), description["dtype"])
