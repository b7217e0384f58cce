"""Networks of one depth, averaged in z⁽ᴸ⁾, are exactly one wider network; and it can be taken apart again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nncore.network.pruning import without_dead_units
from nncore.network.theta import Array, Network


def summed_networks(networks: Sequence[Network]) -> Network:
    """The network whose z⁽ᴸ⁾ is the sum of theirs. Their hidden units stand side by side, in order."""
    first = networks[0]
    hidden = np.sum([network.sizes[1:-1] for network in networks], axis=0, dtype=int).tolist()
    total = Network.zeros(
        [first.sizes[0], *hidden, first.sizes[-1]], first.flat.dtype, first.activation, first.output
    )
    starts = np.zeros(len(first.sizes), int)
    for network in networks:
        for (bias, weights), theta in zip(_blocks(total, starts, network.sizes), network.thetas, strict=True):
            bias += theta[:, 0]
            weights += theta[:, 1:]
        starts[1:-1] += np.array(network.sizes[1:-1], int)
    return total


def averaged(members: Sequence[Network]) -> Network:
    """The network whose z⁽ᴸ⁾ is the mean of theirs."""
    if len(members) == 1:
        return members[0]
    total = summed_networks(members)
    total.thetas[-1][:] /= len(members)
    return total


def _blocks(total: Network, starts: Array, sizes: Sequence[int]) -> list[tuple[Array, Array]]:
    """For each layer, views of the bias and the weights of the units that begin at `starts`."""
    spans = [slice(start, start + size) for start, size in zip(starts.tolist(), sizes, strict=True)]
    return [
        (theta[spans[k + 1], 0], theta[:, 1:][spans[k + 1], spans[k]]) for k, theta in enumerate(total.thetas)
    ]


def _part(total: Network, starts: Sequence[int], hidden: Sequence[int]) -> Network:
    sizes = [total.sizes[0], *hidden, total.sizes[-1]]
    part = Network.zeros(sizes, total.flat.dtype, total.activation, total.output)
    for theta, (bias, weights) in zip(
        part.thetas, _blocks(total, np.array([0, *starts, 0]), sizes), strict=True
    ):
        theta[:, 0], theta[:, 1:] = bias, weights
    return part


@dataclass(frozen=True, eq=False)
class Ensemble:
    """How a network is made of its members. Any hidden units after theirs carry the effects of entities."""

    #: The hidden layers of each member.
    hidden: Sequence[int] = ()
    #: The output biases of each member, of which Θ holds only the mean. Empty if the network is its own one member.
    biases: Sequence[Sequence[float]] = ()
    #: By how much the log loss of the average is estimated to be below that of one member.
    gain: float = 0.0
    #: If Θ was pruned, each member's own Θ⁽²⁾, Θ⁽³⁾ ... in turn, unrolled. Pruning leaves Θ⁽¹⁾ as it is.
    later_thetas: Array | None = None

    @classmethod
    def of(cls, members: Sequence[Network], gain: float, *, pruned: bool = False) -> Self:
        hidden, first = list(members[0].sizes[1:-1]), members[0].thetas[0].size
        biases = [member.thetas[-1][:, 0].tolist() for member in members if hidden]
        return cls(
            hidden, biases, gain, np.concatenate([m.flat[first:] for m in members]) if pruned else None
        )

    def members(self, network: Network) -> list[Network]:
        members = []
        for number, bias in enumerate(self.biases):
            member = _part(network, [number * units for units in self.hidden], self.hidden)
            member.thetas[-1][:, 1:] *= len(self.biases)
            member.thetas[-1][:, 0] = bias
            if self.later_thetas is not None:
                member.flat[member.thetas[0].size :] = self.later_thetas.reshape(len(self.biases), -1)[number]
            members.append(member)
        return members or [network]

    def skipping_zeros(self, network: Network) -> Network:
        """A network with the same z⁽ᴸ⁾ that is quicker to compute.

        A pruned one loses its dead units. A deep one is told of its summands, as between two hidden layers most of Θ
        is 0, unless pruning has connected the members.
        """
        summands = self._summands(network)
        if self.later_thetas is None:
            return replace(network, summands=tuple(summands)) if summands else network
        if summands and np.array_equal(summed_networks(summands).flat, network.flat):
            return replace(network, summands=tuple(without_dead_units(each, spared=1) for each in summands))
        return without_dead_units(network)

    def sizes_in_use(self, network: Network) -> list[int]:
        """The sizes of the layers, less the units that pruning has left dead."""
        return list((network if self.later_thetas is None else without_dead_units(network)).sizes)

    def _summands(self, network: Network) -> list[Network]:
        if len(self.hidden) < 2 or len(self.biases) < 2:
            return []
        starts = np.outer(range(len(self.biases) + 1), self.hidden).tolist()
        rest = (np.array(network.sizes[1:-1]) - starts[-1]).tolist()
        shapes = [*[self.hidden] * len(self.biases), rest]
        summands = [
            _part(network, start, shape) for start, shape in zip(starts, shapes, strict=True) if all(shape)
        ]
        for summand in summands[1:]:
            summand.thetas[-1][:, 0] = 0
        return summands
