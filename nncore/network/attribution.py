"""What each source column contributes to a row's score: DeepLIFT with the rescale rule (Shrikumar et al., 2017).

It is back propagation in which each g′(z) is replaced by the secant Δa / Δz between the row and a typical row x̄.
That gives a multiplier mᵢ for each input, and Σ mᵢ (xᵢ − x̄ᵢ) is exactly the difference between the two scores.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from nncore.kernels.attribution import NEAR, add_dense_sums, add_sparse_sums, times_secant
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.estimate import Estimate
from nncore.network.layer import affine
from nncore.network.losses import log_normalised
from nncore.network.theta import Array, Network

Layers = list[tuple[Array, Array]]
"""z and a = g(z) of each hidden layer."""


class Attributed(NamedTuple):
    z: Array
    #: rows × source columns.
    contributions: Array


class Attribution:
    """The score is the calibrated log odds of one class, or the estimate of an amount on its scaled label."""

    def __init__(
        self, network: Network, decision: Decision, typical: Array, places: Sequence[tuple[slice, slice]]
    ) -> None:
        """`typical` is x̄. `places` are those of each column's dense inputs, and of its sparse ones."""
        self._network, self._decision = network, decision
        self._dense_ends = np.array([0, *(dense.stop for dense, _ in places)])
        widths = [sparse.stop - sparse.start for _, sparse in places]
        self._owners = np.repeat(np.arange(len(places), dtype=np.int32), widths)
        x, w, dense_width = (
            typical.astype(network.flat.dtype),
            network.transposed[0][1:],
            self._dense_ends[-1],
        )
        #: units × columns: what each column of the typical row adds to z⁽²⁾, negated.
        self._offsets = -np.column_stack(
            [x[d] @ w[d] + x[dense_width:][s] @ w[dense_width:][s] for d, s in places]
        )
        self._typical_layers, self.typical_z = self._forward(x[None])

    def of(self, tile: Block, towards: int | None = None) -> Attributed:
        """For some expanded rows. `towards` is a class code; without it, each row's predicted class is taken."""
        layers, z = self._forward(tile)
        at_output = output_multipliers(self._network, self._decision, z, self.typical_z, towards)
        parts = [
            _backward(*each, at_output)
            for each in zip(self._summands, layers, self._typical_layers, strict=True)
        ]
        # The multipliers of z⁽²⁾. Those of the inputs are never formed, as sparse inputs may be millions.
        m = np.hstack(parts) if len(parts) > 1 else parts[0]
        m = m if len(m) == len(z) else np.repeat(m, len(z), axis=0)
        sums, w, dense_width = np.dot(m, self._offsets), self._network.transposed[0][1:], tile.dense.shape[1]
        if dense_width:
            add_dense_sums(sums, tile.dense, np.dot(m, w[:dense_width].T), self._dense_ends)
        if tile.sparse is not None:
            add_sparse_sums(sums, tile.sparse, w[dense_width:], m, self._owners)
        return Attributed(z, sums)

    @property
    def _summands(self) -> Sequence[Network]:
        return self._network.summands or [self._network]

    def _forward(self, x: Block | Array) -> tuple[list[Layers], Array]:
        """As `propagation.logits` computes z⁽ᴸ⁾, but keeping the hidden layers of each summand."""
        kept, outputs = [], []
        for network in self._summands:
            layers, a = Layers(), x
            for theta in network.thetas[:-1]:
                z = affine(theta, a)
                layers.append((z, a := network.g(z.copy())))
            kept.append(layers)
            outputs.append(affine(network.thetas[-1], a))
        return kept, reduce(add, outputs)


def _backward(network: Network, layers: Layers, typical: Layers, m: Array) -> Array:
    """The multipliers of z⁽²⁾, from those of z⁽ᴸ⁾. It overwrites each z."""
    for theta, (z, a), (z0, a0) in zip(network.thetas[:0:-1], layers[::-1], typical[::-1], strict=True):
        m = times_secant(np.dot(m, theta[:, 1:]), z, a, z0[0], a0[0], network.activation)
    return m


def output_multipliers(
    network: Network, decision: Decision, z: Array, z0: Array, towards: int | None
) -> Array:
    """m for which Σ m ∘ (z − z0) is the change in each row's score. It has one row if all rows share it."""
    if isinstance(decision, Estimate):
        step, rise = (z - z0)[:, 0], decision.means(z) - decision.means(z0)
        secants: Array = np.divide(rise, step, out=np.ones_like(step), where=step != 0)[:, None]
        return secants[:1] if (secants == 1).all() else secants
    if z.shape[1] == 1 and not decision.multilabel:
        return np.full((1, 1), -decision.slope if towards == 0 else decision.slope, z.dtype)
    rows, scores = np.arange(len(z)), decision.scores(network, z)
    if decision.multilabel:
        m = np.zeros_like(z)
        m[rows, scores.argmax(axis=1) if towards is None else towards] = decision.slope
        return m
    chosen = decision.choose(np.exp(scores)) if towards is None else np.full(len(z), towards)
    m = -_rival_weights(scores, np.broadcast_to(decision.scores(network, z0), z.shape), chosen)
    m[rows, chosen] = 1
    if network.output == "sigmoid":  # A unit's score is then log g(z), whose slope is 1 − g(z).
        log_h, log_h0 = network.loss.log_hypothesis(z), network.loss.log_hypothesis(z0)
        step, slopes = z - z0, 1 - np.exp((log_h + log_h0) / 2)
        m *= np.divide(log_h - log_h0, step, out=slopes, where=np.abs(step) > NEAR)
    return np.ascontiguousarray(m * decision.slope, z.dtype)


def _rival_weights(scores: Array, typical: Array, chosen: Array) -> Array:
    """The log odds of class k are s_k − log Σ exp(s_j), over j ≠ k. The change in the second term is Σ w_j Δs_j.

    By the rescale rule, w_j is in proportion to Δq_j / Δlog q_j, where q_j is the share of j among those classes.
    """
    rows, logs = np.arange(len(scores)), []
    for each in (scores, typical):
        rivals = np.array(each, order="F")
        rivals[rows, chosen] = -1e30
        logs.append(log_normalised(rivals))
    gap = np.minimum(-np.abs(logs[0] - logs[1]), -1e-6)
    weights = np.exp(np.maximum(*logs)) * np.expm1(gap) / gap
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
