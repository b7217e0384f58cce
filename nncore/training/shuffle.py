"""From the pieces of a source to shuffled Examples, in two passes of bounded memory.

Each batch is dealt at random over the chunks of one group. Neighbouring batches belong to different
groups, so every chunk draws on the whole source, however that is sorted. A group has a bounded number
of chunks, so the work grows in proportion to the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from nncore.arrays.engine import Done, Engine
from nncore.arrays.graph import Graph
from nncore.arrays.spill import SpillStore
from nncore.features.drift_counts import DriftCounts
from nncore.features.split import HOLDOUT, TRAINING, VALIDATION
from nncore.network.block import Block
from nncore.network.theta import Array
from nncore.training.examples import Examples

#: A batch is dealt over at most so many chunks.
GROUP_CHUNKS = 32
#: Yields each batch of a piece as a Block, with the side of each row and the batch's tally.
Encode = Callable[[Any], Iterator[tuple[Block, Array, DriftCounts]]]


def shuffled(
    engine: Engine,
    encode: Encode,
    pieces: Sequence[tuple[Any, int]],
    chunks: int,
    inputs: int,
    seed: int,
    done: Done,
) -> tuple[list[Examples], DriftCounts]:
    """The training, validation and holdout rows of pieces, each given with its number of batches."""
    groups = min(-(-chunks // GROUP_CHUNKS), sum(batches for _, batches in pieces))
    width = -(-chunks // groups)
    graph, spill = Graph(), engine.spill()
    deal = graph.shared(partial(_deal, encode, width, engine.spill()))
    slices: list[list[list[Any]]] = [[[] for _ in range(width + 2)] for _ in range(groups)]
    counts, dealt = [], 0
    for number, (piece, batches) in enumerate(pieces):
        result = graph.call("encode", deal, piece, [seed, number])
        counts.append(graph.call("count", itemgetter(-1), result))
        for batch in range(batches):
            for k, of_chunk in enumerate(slices[(dealt + batch) % groups]):
                of_chunk.append(graph.call("slice", itemgetter(batch * (width + 2) + k), result))
        dealt += batches
    joined = [
        graph.call("chunk", _join, spill, [seed, group, k], *of_chunk)
        for group in range(groups)
        for k, of_chunk in enumerate(slices[group])
    ]
    sizes = [graph.call("size", itemgetter(3), chunk) for chunk in joined]
    parts = [graph.call("array", itemgetter(k), chunk) for chunk in joined for k in range(3)]
    results, handles = engine.run(
        graph, [*counts, *sizes], parts, lambda k, v: done(k, v) if k < len(counts) else None
    )
    (rows, m, empty), sides = (
        zip(*results[len(counts) :], strict=True),
        [*[TRAINING] * width, VALIDATION, HOLDOUT] * groups,
    )
    examples = []
    for side in (TRAINING, VALIDATION, HOLDOUT):
        own = [k for k, each in enumerate(sides) if each == side]
        kept = [handles[3 * k : 3 * k + 3] for k in own]
        examples.append(
            Examples.kept(engine, kept, [rows[k] for k in own], sum(m[k] for k in own), empty[0], inputs)
        )
    return examples, sum(results[: len(counts)], DriftCounts())


def _deal(encode: Encode, width: int, spill: SpillStore, piece: Any, seed: list[int]) -> list[Any]:
    """For each batch, `width` slices of training rows and one of each other side; and last, the drift counts."""
    rng, slices, total = np.random.default_rng(seed), [], DriftCounts()
    for block, sides, drift_counts in encode(piece):
        training = rng.permutation(np.flatnonzero(sides == TRAINING))
        # Batches of a few rows must not all favour the first chunks.
        turn = rng.integers(width)
        shares = [np.sort(training[(k + turn) % width :: width]) for k in range(width)]
        codes = None if block.codes is None else np.ascontiguousarray(block.codes)
        by_rows = replace(block, dense=np.ascontiguousarray(block.dense), codes=codes)
        for rows in (*shares, np.flatnonzero(sides == VALIDATION), np.flatnonzero(sides == HOLDOUT)):
            part = by_rows[rows]
            slices.append(spill.put(part, part.nbytes))
        total += drift_counts
    return [*slices, total]


def _join(spill: SpillStore, seed: list[int], *slices: Block) -> list[Any]:
    """A chunk's inputs, labels and weights; and its rows, their weight and an empty Block of the same types."""
    block = Block.join(slices)
    block = block[np.random.default_rng(seed).permutation(len(block))]
    parts = replace(block, labels=None, weights=None), block.labels, block.weights
    kept = [None if part is None else spill.put(part, part.nbytes) for part in parts]
    return [*kept, (len(block), block.m, block[np.zeros(0, np.intp)])]
