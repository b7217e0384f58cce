"""Training examples as row-chunked Dask arrays, and the passes that an optimizer makes over them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from nncore.arrays import lazy
from nncore.arrays.chunks import Chunked, computed, from_handles
from nncore.arrays.engine import Engine
from nncore.arrays.graph import Graph
from nncore.arrays.spill import SpillStore
from nncore.features.target import Target
from nncore.network.block import Block
from nncore.network.theta import Array, Network, aligned
from nncore.optimize.interface import Update, leaves, map_leaves

#: A round has at least so many rows, so that what is done between rounds costs little beside its steps.
ROUND_ROWS = 14_000
#: Beyond so many replicas, averaging loses more than the cores gain. A larger state costs too much to copy.
MOST_REPLICAS, REPLICA_BYTES = 16, 32 * 2**20


@dataclass(frozen=True, eq=False)
class Examples:
    """In memory, on disk and on a cluster differ only in where the chunks are."""

    engine: Engine
    #: The encoded inputs, whose chunks are Blocks.
    x: Chunked
    #: Class codes, until `with_one_hot` makes them the targets of the output units.
    y: Chunked
    weights: Chunked | None
    #: The number of rows, or the sum of their weights.
    m: float

    @classmethod
    def of(cls, engine: Engine, blocks: Sequence[Block], width: int) -> Self:
        """Of labelled Blocks that are at hand, with so many inputs."""
        chunks = [(replace(b, labels=None, weights=None), b.labels, b.weights) for b in blocks]
        return cls.kept(engine, chunks, [*map(len, blocks)], sum(b.m for b in blocks), blocks[0][0:0], width)

    @classmethod
    def kept(
        cls,
        engine: Engine,
        chunks: Sequence[Sequence[Any]],
        rows: Sequence[int],
        m: float,
        like: Block,
        width: int,
    ) -> Self:
        """Of the handles to each chunk's inputs, labels and weights. `like` shows their types."""
        assert like.labels is not None
        x, labels, weights = zip(*chunks, strict=True)
        return cls(
            engine,
            from_handles(x, rows, (width,), like.dense.dtype),
            from_handles(labels, rows, like.labels.shape[1:], like.labels.dtype),
            None if like.weights is None else from_handles(weights, rows, (), like.dense.dtype),
            m,
        )

    def with_one_hot(self, target: Target) -> Self:
        """Amounts, and the labels of a multilabel problem, are targets already."""
        return (
            self
            if target.multilabel or not target.names
            else replace(self, y=lazy.one_hot(self.y, len(target.names)))
        )

    @property
    def rows(self) -> int:
        return int(self.x.shape[0])

    @cached_property
    def chunks(self) -> list[tuple[Any, ...]]:
        """The handles of the inputs, the labels and the weights of each chunk."""
        return lazy.labelled_chunks(Graph(), self.x, self.y, self.weights)

    def cost(self, network: Network, lam: float) -> float:
        return float(computed(self.engine, lazy.cost(network, self.x, self.y, lam, self.weights))[0])

    def cost_and_gradient(self, network: Network, lam: float) -> tuple[float, Array]:
        """J(Θ), and its gradient unrolled as `Network.flat` is."""
        cost, layers = lazy.cost_and_gradient(network, self.x, self.y, lam, self.weights)
        value, *slopes = computed(self.engine, cost, *layers, parallel=len(self.chunks) > 1)
        return float(value), np.concatenate([slope.T.ravel() for slope in slopes])

    def total[R](self, function: Callable[[Block], R]) -> R:
        """The sum of function(chunk) over all chunks, in a fixed order."""
        return self._total(function, self.chunks)

    def first[R](self, function: Callable[[Block], R]) -> R:
        """function(chunk) for one chunk, which is a fair sample because the rows are shuffled."""
        return self._total(function, self.chunks[:1])

    def _total[R](self, function: Callable[[Block], R], chunks: list[tuple[Any, ...]]) -> R:
        graph = Graph()
        shared = graph.shared(partial(_on_block, function))
        total = graph.total([graph.call("part", shared, *chunk) for chunk in chunks])
        result: R = self.engine.run(graph, [total], parallel=len(chunks) > 1)[0][0]
        return result

    def map(self, function: Callable[[Block], Block], width: int | None = None) -> Self:
        """The same rows with other inputs, of this width, which are computed once and kept."""
        graph = Graph()
        blocks = graph.each(
            "inputs", partial(_kept, function, self.engine.spill()), [x for x, _, _ in self.chunks]
        )
        handles = self.engine.run(graph, [], blocks)[1]
        return replace(
            self, x=from_handles(handles, self.x.chunks[0], (width or int(self.x.shape[1]),), self.x.dtype)
        )

    @property
    def replicas(self) -> int:
        """It follows the size of the data alone, so the model is the same on any threads or workers.

        Replicas learn apart, so each needs many rows of its own: there are 4 from 16 million rows, and 8 from 64.
        """
        wanted = min(max(2, math.isqrt(self.rows // 10**6)), len(self.chunks) // 8, MOST_REPLICAS)
        return 1 << (max(wanted, 1).bit_length() - 1)

    @property
    def rounds(self) -> int:
        """Up to 8 in an epoch; and more where a replica would otherwise go over 8 chunks before it is averaged."""
        most = len(self.chunks) // self.replicas
        return max(1, min(self.rows // ROUND_ROWS, 8, most), most // 8)

    def sweep[S](self, update: Update[S], state: S, round_number: int, seed: int) -> S:
        """Carry the state through one round of an epoch, whose chunks come in a random order.

        The state travels to the chunks. Each replica carries a copy, and the result is their mean.
        """
        epoch, part = divmod(round_number, self.rounds)
        order = np.array_split(
            np.random.default_rng([seed, epoch]).permutation(len(self.chunks)), self.rounds
        )[part]
        replicas = self.replicas if sum(leaf.nbytes for leaf in leaves(state)) < REPLICA_BYTES else 1
        graph, turns = Graph(), -(-len(order) // replicas)
        function, ends = graph.shared(partial(_advance, update)), [graph.shared(state)] * replicas
        for number, chunk in enumerate(order.tolist()):
            turn, replica = divmod(number, replicas)
            copy, place = not turn or self.engine.may_repeat, (turn / turns, 1 / turns)
            arguments = ends[replica], [seed, epoch, chunk], place, copy, *self.chunks[chunk]
            ends[replica] = graph.call("sweep", function, *arguments)
        mean = graph.call("mean", partial(map_leaves, _mean), *ends) if replicas > 1 else ends[0]
        result: S = self.engine.run(graph, [mean], parallel=replicas > 1)[0][0]
        return result


def _on_block[R](function: Callable[[Block], R], x: Block, labels: Array, weights: Array | None) -> R:
    return function(x.expanded().labelled(labels, weights))


def _kept(function: Callable[[Block], Block], spill: SpillStore, x: Block) -> Any:
    result = function(x.expanded())
    return spill.put(result, result.nbytes)


def _advance[S](
    update: Update[S], state: S, seed: list[int], place: tuple[float, float], copy: bool, *chunk: Any
) -> S:
    own: S = (
        map_leaves(lambda leaf: aligned(leaf) if isinstance(leaf, np.ndarray) else leaf, state)
        if copy
        else state
    )
    if len(chunk[0]):
        _on_block(lambda block: update(own, block, np.random.default_rng(seed), place), *chunk)
    return own


def _mean(first: Any, *others: Any) -> Any:
    return np.mean([first, *others], axis=0).astype(first.dtype) if isinstance(first, np.ndarray) else first
