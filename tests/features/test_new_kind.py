"""A new kind of feature is one class and one entry in the registry."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import NO_BINS, Counts
from nncore.features.encoder import Encoder
from nncore.features.feature import Encoded, Feature
from nncore.features.hashing import row_hashes
from nncore.features.profile import Profile
from nncore.kinds import FEATURES
from nncore.sources import table_pieces


@dataclass(frozen=True, eq=False)
class Length(Feature):
    """The length of a text, as a share of all the training text."""

    total: int
    dense_width = 1

    @classmethod
    def summary(cls, column, weights, points):
        return pc.sum(pc.utf8_length(column)).as_py()

    @classmethod
    def fitted(cls, spec, summary, fitting):
        return cls(spec, summary)

    def encode(self, column, dense, codes):
        dense[:, 0] = pc.utf8_length(column).to_numpy() / self.total
        return Encoded(Counts(NO_BINS, column.null_count))


def test_a_new_kind_is_read_profiled_hashed_encoded_and_stored(monkeypatch):
    monkeypatch.setitem(FEATURES, "length", f"{__name__}:Length")
    specs = [ColumnSpec("code", "length")]
    (batch,) = table_pieces(pa.table({"code": [7, 123]}))[0].read(specs)
    profile = Profile.of(batch.columns, specs, batch.rows, None)
    stored = Encoder.fitted(profile + profile, specs, "float32", scaling=True, knots=True).describe()
    assert Encoder.restore(stored).encode(batch.columns)[0].dense.tolist() == [[1 / 8], [3 / 8]]
    assert len(set(row_hashes(batch.columns, batch.rows))) == 2

    monkeypatch.delitem(FEATURES, "length")
    with pytest.raises(UserError, match="'length' is no kind of feature"):
        Encoder.restore(stored)
