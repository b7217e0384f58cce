"""From the pieces of a source to several sets of Examples, in two passes of bounded memory.

The rows of each batch are dealt at random over the chunks of one group. Neighbouring batches belong to different
groups, so every chunk draws on the whole source, however that is sorted. A group has a bounded number of chunks,
so the work grows in proportion to the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nncore.arrays.engine import Done, Engine
from nncore.arrays.graph import Graph
from nncore.arrays.spill import SpillStore
from nncore.features.drift_counts import DriftCounts
from nncore.network.block import Block
from nncore.network.theta import Array
from nncore.training.examples import Examples

#: A batch is dealt over at most so many chunks of one set.
GROUP_CHUNKS = 32


class Selected(NamedTuple):
    """A batch, each row's place, and for each set whether each row belongs to it."""

    block: Block
    places: Array
    sets: list[Array]
    drift_counts: DriftCounts


class Layout(NamedTuple):
    """How the sets are to be chunked."""

    #: Whether each set is for training. The rows of the others are sorted by place, so that entities stay together.
    training: Sequence[bool]
    #: The chunks of a training set. Any other gets one for each group.
    chunks: int
    #: What each row's weight is multiplied by in a training set, by its class.
    class_weights: Array
    #: Whether the chunks are kept with their knots and codes already made into sparse inputs.
    expanded: bool
    inputs: int
    seed: int


def shuffled(
    engine: Engine,
    encode: Callable[[Any], Iterator[Selected]],
    pieces: Sequence[tuple[Any, int]],
    layout: Layout,
    done: Done,
) -> tuple[list[Examples], DriftCounts]:
    """The sets of the rows of pieces, each of which is given with its number of batches."""
    groups = min(-(-layout.chunks // GROUP_CHUNKS), sum(batches for _, batches in pieces))
    widths = [-(-layout.chunks // groups) if training else 1 for training in layout.training]
    owners = np.repeat(np.arange(len(widths)), widths).tolist()
    graph = Graph()
    deal, join = (
        graph.shared(partial(_deal, encode, widths, layout, engine.spill())),
        partial(_join, layout, engine.spill()),
    )
    slices: list[list[list[Any]]] = [[[] for _ in owners] for _ in range(groups)]
    counts, dealt = [], 0
    for number, (piece, batches) in enumerate(pieces):
        result = graph.call("encode", deal, piece, [layout.seed, number])
        counts.append(graph.call("count", itemgetter(-1), result))
        for batch in range(batches):
            for k, of_chunk in enumerate(slices[(dealt + batch) % groups]):
                of_chunk.append(graph.call("slice", itemgetter(batch * len(owners) + k), result))
        dealt += batches
    joined = [
        graph.call("chunk", join, [layout.seed, group, k], *of_chunk)
        for group in range(groups)
        for k, of_chunk in enumerate(slices[group])
    ]
    sizes = [graph.call("size", itemgetter(3), chunk) for chunk in joined]
    parts = [graph.call("array", itemgetter(k), chunk) for chunk in joined for k in range(3)]
    results, handles = engine.run(
        graph, [*counts, *sizes], parts, lambda k, v: done(k, v) if k < len(counts) else None
    )
    (rows, m, empty), sets = zip(*results[len(counts) :], strict=True), []
    for number in range(len(widths)):
        own = [k for k, owner in enumerate(owners * groups) if owner == number]
        kept, weight = [handles[3 * k : 3 * k + 3] for k in own], sum(m[k] for k in own)
        sets.append(Examples.kept(engine, kept, [rows[k] for k in own], weight, empty[own[0]], layout.inputs))
    return sets, sum(results[: len(counts)], DriftCounts())


def _deal(
    encode: Callable[[Any], Iterator[Selected]],
    widths: list[int],
    layout: Layout,
    spill: SpillStore,
    piece: Any,
    seed: list[int],
) -> list[Any]:
    """For each batch, a slice for each chunk of its group; and last, the drift counts."""
    rng, slices, total = np.random.default_rng(seed), [], DriftCounts()
    for block, places, sets, drift_counts in encode(piece):
        codes = None if block.codes is None else np.ascontiguousarray(block.codes)
        block = replace(block, dense=np.ascontiguousarray(block.dense), codes=codes)
        for belongs, width, training in zip(sets, widths, layout.training, strict=True):
            rows = rng.permutation(np.flatnonzero(belongs))
            turn = rng.integers(width)  # Batches of a few rows must not all favour the first chunks.
            for share in (np.sort(rows[(k + turn) % width :: width]) for k in range(width)):
                part = block[share] if training else replace(block[share], places=places[share])
                slices.append(spill.put(part, part.nbytes))
        total += drift_counts
    return [*slices, total]


def _join(layout: Layout, spill: SpillStore, seed: list[int], *slices: Block) -> list[Any]:
    """A chunk's inputs, labels and weights; and its rows, their weight and an empty Block of the same types."""
    block = Block.join(slices)
    if slices[0].places is not None:
        block = block[np.argsort(np.concatenate([part.places for part in slices]), kind="stable")]
    else:
        block = block[np.random.default_rng(seed).permutation(len(block))]
        # Class weights steer training alone. Other rows judge it on the data as it is.
        if (layout.class_weights != 1).any():
            assert block.labels is not None
            by_class = layout.class_weights[block.labels]
            block = block.labelled(
                block.labels, by_class if block.weights is None else by_class * block.weights
            )
    x = replace(block, labels=None, weights=None)
    parts = x.expanded() if layout.expanded else x, block.labels, block.weights
    kept = [None if part is None else spill.put(part, part.nbytes) for part in parts]
    return [*kept, (len(block), block.m, block[np.zeros(0, np.intp)])]
