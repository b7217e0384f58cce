"""From the pieces of a source to shuffled Datasets, in two passes of bounded memory.

Each batch is dealt at random over the chunks of one group. Neighbouring batches belong to different
groups, so every chunk draws on the whole source, however that is sorted. A group has a bounded number
of chunks, so the work grows in proportion to the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np

from nncore.arrays.dataset import Dataset
from nncore.arrays.engine import Done, Engine
from nncore.arrays.graph import Graph
from nncore.arrays.spill import SpillStore
from nncore.features.drift_counts import DriftCounts
from nncore.features.split import HOLDOUT, TRAINING, VALIDATION
from nncore.network.block import Block
from nncore.network.theta import Array

CHUNK_BYTES, CHUNK_ROWS, GROUP_CHUNKS = 32 * 2**20, 2**17, 32
#: Yields each batch of a piece as a Block, with the side of each row and the batch's tally.
Encode = Callable[[Any], Iterator[tuple[Block, Array, DriftCounts]]]


@dataclass(frozen=True, eq=False)
class Dealt:
    """The rows and the weight of each side, and the tally of all."""

    rows: Array
    m: Array
    drift_counts: DriftCounts

    def __add__(self, other: Self) -> Self:
        return type(self)(self.rows + other.rows, self.m + other.m, self.drift_counts + other.drift_counts)


def chunk_count(rows: int, size: float) -> int:
    """Enough chunks that each is small, and that a middling job can use several cores."""
    count = max(
        int(size // CHUNK_BYTES) + 1, rows // CHUNK_ROWS + 1, min(4, max(rows // 8192, int(size // 2**22)))
    )
    return min(count + count % 2 if count > 1 else 1, max(rows, 1))


def shuffled(
    engine: Engine, encode: Encode, pieces: Sequence[tuple[Any, int]], chunks: int, seed: int, done: Done
) -> tuple[list[Dataset], DriftCounts]:
    """The training, validation and holdout rows of pieces, each given with its number of batches."""
    groups = min(-(-chunks // GROUP_CHUNKS), sum(batches for _, batches in pieces))
    width = -(-chunks // groups)
    graph, spill = Graph(), engine.spill()
    deal = graph.shared(partial(_deal, encode, width, engine.spill()))
    hands: list[list[list[Any]]] = [[[] for _ in range(width + 2)] for _ in range(groups)]
    counts, dealt = [], 0
    for number, (piece, batches) in enumerate(pieces):
        result = graph.call("encode", deal, piece, [seed, number])
        counts.append(graph.call("count", itemgetter(-1), result))
        for batch in range(batches):
            for k, hand in enumerate(hands[(dealt + batch) % groups]):
                hand.append(graph.call("slice", itemgetter(batch * (width + 2) + k), result))
        dealt += batches
    joined = [
        graph.call("chunk", _join, spill, [seed, group, k], *hand)
        for group in range(groups)
        for k, hand in enumerate(hands[group])
    ]
    parts, handles = engine.run(graph, counts, joined, done)
    total: Dealt = sum(parts[1:], parts[0])
    sides = [*[TRAINING] * width, VALIDATION, HOLDOUT] * groups
    return [
        Dataset(
            engine,
            [h for h, s in zip(handles, sides, strict=True) if s == side],
            int(total.rows[side]),
            float(total.m[side]),
        )
        for side in (TRAINING, VALIDATION, HOLDOUT)
    ], total.drift_counts


def _deal(encode: Encode, width: int, spill: SpillStore, piece: Any, seed: list[int]) -> list[Any]:
    """For each batch, `width` slices of training rows and one of each other side; and last, the counts."""
    rng = np.random.default_rng(seed)
    slices, total = [], Dealt(np.zeros(3, np.int64), np.zeros(3), DriftCounts())
    for block, sides, drift_counts in encode(piece):
        training = rng.permutation(np.flatnonzero(sides == TRAINING))
        # Batches of a few rows must not all favour the first chunks.
        turn = rng.integers(width)
        hands = [np.sort(training[(k + turn) % width :: width]) for k in range(width)]
        codes = None if block.codes is None else np.ascontiguousarray(block.codes)
        by_rows = replace(block, dense=np.ascontiguousarray(block.dense), codes=codes)
        for rows in (*hands, np.flatnonzero(sides == VALIDATION), np.flatnonzero(sides == HOLDOUT)):
            part = by_rows[rows]
            slices.append(spill.put(part, part.nbytes))
        total += Dealt(np.bincount(sides, minlength=3), np.bincount(sides, block.weights, 3), drift_counts)
    return [*slices, total]


def _join(spill: SpillStore, seed: list[int], *slices: Block) -> Any:
    block = Block.join(slices)
    block = block[np.random.default_rng(seed).permutation(len(block))]
    return spill.put(block, block.nbytes)
