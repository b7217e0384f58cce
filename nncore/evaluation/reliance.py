"""How much a model leans on each column: by how much z⁽ᴸ⁾ moves when that column alone is shuffled.

The rows are drawn from the stored training profile, each column by itself, so every version can be asked and no
training row is needed. As a share of what shuffling all columns does, this is the root of Sobol's total index.
"""

from functools import lru_cache

import numpy as np

from nncore.features.amount import Amount
from nncore.features.encoder import Encoder
from nncore.features.target import Target
from nncore.kernels.sparse import Sparse
from nncore.model import Model
from nncore.network.layer import affine
from nncore.network.propagation import onwards
from nncore.network.theta import Array

ROWS = 512
#: The model leans on a column with this reliance, or with an equal share of the variance if that is less.
LEANS = 0.15
#: Columns that cancel each other out in real rows do not in drawn ones, and would dwarf the rest. So the
#: movement that counts as the whole is at most this in log odds; and for an amount, what shuffling the labels
#: themselves would give, in their standard deviations.
WHOLE, WHOLE_AMOUNT = 3.0, 2**0.5


class Reliance:
    """Each column's figure is worked out when it is first asked for."""

    def __init__(self, model: Model) -> None:
        self._model, self._known = model, dict[str, float]()
        self._positions = {spec.name: position for position, spec in enumerate(model.specs)}
        self._z2 = np.tile(model.network.thetas[0][:, 0], (ROWS, 1))
        for position in self._positions.values():
            if (part := self._part(position)) is not None:
                self._z2 += part
        self._z = self._output(self._z2)
        self._whole = float(np.clip(self._moved(np.roll(self._z2, 1, axis=0)), 1e-9, _most(model.target)))

    def of(self, column: str) -> float:
        """From 0 to 1. It is 1 for a column whose values cannot be drawn from the profile."""
        if column not in self._known:
            part = self._part(self._positions[column])
            moved = np.inf if part is None else self._moved(self._z2 - part + np.roll(part, 1, axis=0))
            self._known[column] = min(moved / self._whole, 1.0)
        return self._known[column]

    def leans_on(self, column: str, reach: float = 1) -> bool:
        """`reach` is how many times as far out its values lie as those that the reliance was measured on."""
        return bool(self.of(column) * reach >= min(LEANS, len(self._positions) ** -0.5))

    def _part(self, position: int) -> Array | None:
        """What one column adds to z⁽²⁾ in each row."""
        encoder, reference, theta = self._model.encoder, self._model.reference, self._model.network.thetas[0]
        feature, inputs = encoder.features[position], 1 + encoder.inputs_of(position)
        if not reference or not (counts := reference.columns.get(feature.spec.name)):
            return None
        drawn = feature.drawn(counts, counts.missing / reference.rows, ROWS, np.random.default_rng(position))
        if drawn is None:
            return None
        if isinstance(drawn, Sparse):
            terms = theta.T[inputs[drawn.index]] * drawn.value[:, None]
            return np.asarray(terms.reshape(ROWS, -1, len(theta)).sum(axis=1), theta.dtype)
        block = Encoder((feature,), encoder.dtype).encode({feature.spec: drawn})[0].expanded()
        return np.asarray(affine(np.asfortranarray(theta[:, np.append(0, inputs)]), block) - theta[:, 0])

    def _output(self, z: Array) -> Array:
        return onwards(self._model.network, 1, z.copy())

    def _moved(self, z2: Array) -> float:
        return float(np.sqrt(np.mean(np.square(self._output(z2) - self._z))))


def _most(target: Target) -> float:
    return WHOLE_AMOUNT * target.deviation if isinstance(target, Amount) else WHOLE


@lru_cache(maxsize=1)
def reliance_of(model: Model) -> Reliance:
    return Reliance(model)
