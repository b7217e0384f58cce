"""Blocks as row chunks. In memory, on disk and on a cluster differ only in where the chunks are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from nncore.arrays.engine import Engine
from nncore.arrays.graph import Graph
from nncore.arrays.spill import SpillStore
from nncore.network.block import Block, Finish, as_it_is
from nncore.network.theta import aligned
from nncore.optimize.interface import State, Update

R = TypeVar("R")
LEG_ROWS, MOST_LANES, LANE_STATE_BYTES = 14_000, 16, 32 * 2**20


@dataclass(frozen=True, eq=False)
class Dataset:
    engine: Engine
    #: One handle for each Block, which a task can take as an argument.
    chunks: Sequence[Any]
    rows: int
    m: float
    #: Done to a chunk each time that it is used.
    finish: Finish = as_it_is

    def total(self, function: Callable[[Block], R]) -> R:
        """The sum of function(block) over all blocks, in a fixed order."""
        return self.engine.total(partial(_finished, self.finish, function), self.chunks)

    def first(self, function: Callable[[Block], R]) -> R:
        """function(block) for one block, which is a fair sample where the rows are shuffled."""
        return self.engine.map(partial(_finished, self.finish, function), self.chunks[:1])[0]

    def map(self, function: Callable[[Block], Block]) -> Self:
        graph, shelved = Graph(), partial(_shelved, function, self.engine.spill())
        blocks = graph.each("block", partial(_finished, self.finish, shelved), self.chunks)
        return replace(self, chunks=self.engine.run(graph, [], blocks)[1], finish=as_it_is)

    def held(self) -> Self:
        """The same rows, with their chunks finished once and for all."""
        return self.map(as_it_is)

    @property
    def lanes(self) -> int:
        """It follows the size of the data alone, so the model is the same on any threads or workers.

        Lanes learn apart, so each needs many rows of its own: there are 4 from 16 million rows, and 8 from 64.
        """
        wanted = min(max(2, math.isqrt(self.rows // 10**6)), len(self.chunks) // 8, MOST_LANES)
        return 1 << (max(wanted, 1).bit_length() - 1)

    @property
    def legs(self) -> int:
        """The sweeps that make an epoch. After each, a run can validate, save its state or stop."""
        most = len(self.chunks) // self.lanes
        return max(1, min(self.rows // LEG_ROWS, 8, most), most // 8)

    def sweep(self, update: Update, state: State, leg: int, seed: int) -> State:
        """Carry the state through one leg of an epoch, whose chunks come in a random order.

        The state travels to the chunks. On large data several lanes carry a copy each, and the result
        is their mean; unless the state is so large that copies would cost more than they gain.
        """
        epoch, part = divmod(leg, self.legs)
        order = np.array_split(np.random.default_rng([seed, epoch]).permutation(len(self.chunks)), self.legs)[
            part
        ]
        lanes = self.lanes if sum(array.nbytes for array in state.values()) < LANE_STATE_BYTES else 1
        graph = Graph()
        function, ends = graph.shared(partial(_advance, self.finish, update)), [graph.shared(state)] * lanes
        for turn, chunk in enumerate(order.tolist()):
            copy = turn < lanes or self.engine.may_repeat
            place = (turn // lanes) / -(-len(order) // lanes), 1 / -(-len(order) // lanes)
            arguments = ends[turn % lanes], self.chunks[chunk], [seed, epoch, chunk], place, copy
            ends[turn % lanes] = graph.call("sweep", function, *arguments)
        mean = graph.call("mean", _mean, *ends) if lanes > 1 else ends[0]
        result: State = self.engine.run(graph, [mean])[0][0]
        return result


def _finished(finish: Finish, function: Callable[[Block], R], block: Block) -> R:
    return function(finish(block))


def _shelved(function: Callable[[Block], Block], spill: SpillStore, block: Block) -> Any:
    result = function(block)
    return spill.put(result, result.nbytes)


def _advance(
    finish: Finish,
    update: Update,
    state: State,
    block: Block,
    seed: list[int],
    place: tuple[float, float],
    copy: bool,
) -> State:
    own = {name: aligned(array) for name, array in state.items()} if copy else state
    if len(block):
        update(own, finish(block), np.random.default_rng(seed), place)
    return own


def _mean(*states: State) -> State:
    return {
        name: np.asarray(np.mean([state[name] for state in states], axis=0), array.dtype)
        for name, array in states[0].items()
    }
