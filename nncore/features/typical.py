"""The typical row, from which contributions are measured: the mean of each input over the training rows."""

import numpy as np

from nncore.features.drift_counts import DriftCounts
from nncore.features.encoder import Encoder
from nncore.kernels.sparse import Sparse
from nncore.network.block import Block
from nncore.network.theta import Array

#: A column's mean inputs are estimated from its profile with about so many drawn cells, within these numbers of rows.
CELLS, LEAST_ROWS, MOST_ROWS = 2**20, 16, 4096


def mean_inputs(block: Block, width: int, weights: Array | None = None) -> Array:
    """Of expanded rows, in float32."""
    shares = np.ones(len(block)) if weights is None else weights.astype(np.float64)
    shares, sparse_width = shares / shares.sum(), width - block.dense.shape[1]
    sums = np.zeros(sparse_width)
    if (x := block.sparse) is not None:
        sums = np.bincount(
            x.index[x.span], x.value[x.span] * np.repeat(shares, np.diff(x.start)), sparse_width
        )
    return np.concatenate([np.einsum("i,ij->j", shares, block.dense), sums]).astype(np.float32)


def from_profile(encoder: Encoder, reference: DriftCounts | None) -> Array:
    """For a version that stores no typical row, as in format 1. A column with no profile has inputs of 0."""
    typical = np.zeros(encoder.width, np.float32)
    for position, feature in enumerate(encoder.features):
        if not reference or not (counts := reference.columns.get(feature.spec.name)):
            continue
        rows = int(np.clip(CELLS // max(feature.dense_width, 1), LEAST_ROWS, MOST_ROWS))
        drawn = feature.drawn(counts, counts.missing / reference.rows, rows, np.random.default_rng(position))
        if drawn is None:
            continue
        alone = Encoder((feature,), encoder.dtype)
        block = (
            Block(np.empty((rows, 0)), drawn)
            if isinstance(drawn, Sparse)
            else alone.encode({feature.spec: drawn})[0].expanded()
        )
        typical[encoder.inputs_of(position)] = mean_inputs(block, alone.width)
    return typical
