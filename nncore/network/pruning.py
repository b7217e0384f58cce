"""Pruning: the members of an ensemble learn much the same hidden units, so a few of them can stand for the rest.

Layer by layer, from the last hidden one to the first, units are chosen by forward stepwise regression of the next
layer's z on their activations. The chosen units' outgoing weights are fitted again, and those of the others become 0.
A unit with no outgoing weights is *dead*, and need not be computed.
"""

from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from nncore.network.block import Block
from nncore.network.layer import affine
from nncore.network.propagation import backward, forward, onwards
from nncore.network.theta import Array, Network

#: The numbers of units that the first hidden layer may keep. The sparse product is quickest over multiples of 32.
WIDTHS = (32, 64, 96, 128, 192, 256, 384, 512)
#: A later layer may also keep these.
LATER_WIDTHS = tuple(sorted({*WIDTHS, 16, 48}))
#: Pruning a layer connects all its units to the next, which saves nothing if that has more units than this.
MOST_FED = 128
#: This share of the activations' mean variance is the ridge that keeps the new weights small.
RIDGE = 1e-4
#: One row in so many is not fitted to, but checks the fit.
CHECKED = 4
#: Units are chosen for so many directions of the next layer's z: those that z⁽ᴸ⁾ is most sensitive to.
DIRECTIONS = 32
#: What one sparse input and one activation cost for each unit, in multiplications of a dense product.
SPARSE_COST, ACTIVATION_COST = 3, 12


def pruned(network: Network, x: Block, tolerance: float) -> Network:
    """The network with as many dead units as leave the mean squared change of z⁽ᴸ⁾ within the tolerance."""
    result, checked = network.at(network.flat.copy()), len(x) // CHECKED
    a, z = forward(network, x)
    for layer in range(len(a) - 1, 0, -1):
        w, whole = result.transposed[layer], network.transposed[layer]
        deltas = _deltas(result, [each[:checked] for each in a])[layer]
        if layer + 1 < len(a) and deltas.any(axis=0).sum() > MOST_FED:
            break
        for refit in _refits(whole, a[layer][checked:], deltas, WIDTHS if layer == 1 else LATER_WIDTHS):
            w[:] = refit
            refitted = onwards(result, layer + 1, affine(w.T, a[layer][:checked]))
            error = np.square(refitted - z[:checked]).mean()
            # Most of the tolerance is left for the first layer, whose units cost most.
            if error <= tolerance / layer**2:
                break
        else:
            w[:] = whole
            break
    return result


def _deltas(network: Network, a: list[Array]) -> list[Array]:
    """The derivatives of a random combination of the outputs by each layer's z."""
    signs = np.random.default_rng(0).choice([-1, 1], (len(a[0]), network.sizes[-1]))
    return backward(network, a, signs.astype(network.flat.dtype))


def _refits(w: Array, a: Array, deltas: Array, widths: tuple[int, ...]) -> Iterator[Array]:
    """Transposed Θs that give nearly the z that `w` does, from more and more of the activations `a`."""
    mean, living = a.mean(axis=0), deltas.any(axis=0)
    centred, deltas = a - mean, deltas[:, living]
    covariance = np.dot(centred.T, centred).astype(np.float64) / len(a)
    covariance += np.eye(len(mean)) * (RIDGE * covariance.diagonal().mean() + 1e-12)
    with_z, chosen = covariance @ w[1:, living], list[int]()
    sensitivities, directions = np.linalg.eigh(np.dot(deltas.T, deltas))
    order = _stepwise(covariance, with_z @ (directions * np.abs(sensitivities) ** 0.5)[:, -DIRECTIONS:])
    for width in (width for width in widths if width < len(mean)):
        chosen += islice(order, width - len(chosen))
        weights = np.zeros_like(w[1:])
        weights[np.ix_(chosen, living)] = np.linalg.solve(covariance[np.ix_(chosen, chosen)], with_z[chosen])
        yield np.vstack([w[0] + mean @ (w[1:] - weights), weights])


def _stepwise(covariance: Array, with_z: Array) -> Iterator[int]:
    """Each next unit is the one that explains most of what is left of z. It is a pivoted Cholesky factorisation."""
    factor, left = np.zeros_like(covariance), covariance.diagonal().copy()
    for k in range(len(left)):
        unit = int(np.where(np.isinf(left), -1, np.einsum("ij,ij->i", with_z, with_z) / left).argmax())
        root = np.sqrt(left[unit])
        factor[k] = (covariance[unit] - factor[:k, unit] @ factor[:k]) / root
        with_z = with_z - np.outer(factor[k], with_z[unit] / root)
        left -= factor[k] ** 2
        left[unit] = np.inf  # It is never chosen again.
        yield unit


def without_dead_units(network: Network, spared: int = 0) -> Network:
    """A smaller network with the same z⁽ᴸ⁾. So many hidden layers at its start stay whole."""
    thetas = list(network.thetas)
    for layer in range(len(thetas) - 1, spared, -1):
        living = thetas[layer][:, 1:].any(axis=0)
        living[0] |= not living.any()  # A layer cannot be empty.
        thetas[layer - 1] = thetas[layer - 1][living]
        thetas[layer] = thetas[layer][:, np.append(True, living)]
    return Network.of(thetas, network.activation, network.output)


def work(network: Network, x: Block) -> float:
    """About how many multiplications one of these rows takes."""
    if network.summands:
        return sum(work(summand, x) for summand in network.summands)
    sparse = 0 if x.sparse is None else np.diff(x.sparse.start).mean()
    sizes = [x.dense.shape[1] + SPARSE_COST * sparse, *network.sizes[1:]]
    return float(sum((before + ACTIVATION_COST) * after for before, after in pairwise(sizes)))
