"""The penalty as a Gaussian prior on Θ, and how the data revise its strength (MacKay's evidence framework)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nncore.network.theta import Array

#: No group's prior variance falls below this share of the usual, so that it can come back.
LEAST_RELEVANCE = 0.003
#: The prior variance of a number's effect: of its walk from the first knot to the last, and of each knot alone.
WALK, JITTER = 2.0, 0.02


class Group(NamedTuple):
    """Neighbouring inputs that matter, or do not, together."""

    size: int
    #: Whether they are the knots of one number, so that neighbours should have like weights.
    ordered: bool = False


@dataclass(frozen=True, eq=False)
class Prior:
    """The weights of the leading inputs are `root` · diag(relevance) · u, and the penalty is λ/2 Σ u²."""

    groups: Sequence[Group]
    dtype: np.dtype[np.floating]

    @cached_property
    def members(self) -> Array:
        """The group of each input."""
        return np.repeat(np.arange(len(self.groups)), [group.size for group in self.groups])

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        """The root and its inverse. Along knots the weights take a random walk, with a little noise on top."""
        root, inverse = (np.eye(len(self.members), dtype=self.dtype) for _ in range(2))
        end = 0
        for size, ordered in self.groups:
            place, end = slice(end, end + size), end + size
            if ordered:
                t = np.linspace(0, 1, size)
                factor = np.linalg.cholesky(WALK * (1 - np.abs(t[:, None] - t)) + JITTER * np.eye(size))
                root[place, place], inverse[place, place] = factor, np.linalg.inv(factor)
        return root, inverse

    def sums(self, values: Array) -> Array:
        return np.bincount(self.members, values, len(self.groups))

    def relevance(self, determined: Array, squares: Array, variance: Array) -> Array:
        """Each input's prior spread: that of its group's well-determined weights.

        The spreads are scaled to keep the total `variance` of z, as λ sets the overall strength.
        """
        spread, share = self.sums(squares) / (self.sums(determined) + 1e-9), self.sums(variance)
        spread *= share.sum() / max(spread @ share, 1e-300)
        return np.asarray(
            np.sqrt(spread.clip(LEAST_RELEVANCE, 1 / LEAST_RELEVANCE))[self.members], self.dtype
        )


def determined(inputs: Array, deltas: Array, decay: float) -> Array:
    """For each direction of the inputs, how many of its weights the data determine, and not the prior.

    The curvature of the mean loss is taken as the Kronecker product of two factors with these eigenvalues.
    """
    curvature = np.outer(inputs, deltas)
    return np.asarray((curvature / (curvature + curvature.dtype.type(decay))).sum(axis=1))


def revised(lams: Array, gammas: Array, squares: Array, leg: int) -> Array:
    """Each layer's λ, moved part of the way to γ / Σ Θ², where γ counts its well-determined weights.

    That value is overdone at first and then ever less, so that validation can choose along the way.
    """
    wanted = max(1.7 * 0.85**leg, 0.5) * gammas / (squares + 1e-30)
    return np.asarray(lams * np.clip(wanted / lams, 0.1, 10) ** 0.6)
