"""The penalty as a Gaussian prior on Θ, and how the data revise its strength.

This is MacKay's evidence framework (1992), with automatic relevance determination (ARD) for the input columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nncore.network.theta import Array

#: With more inputs than this in the head, only their variances are tracked, as in a diagonal preconditioner.
WIDEST_COVARIANCE = 1024
#: No group's prior variance falls below this share of the usual, so that it can come back.
LEAST_RELEVANCE = 0.003
#: The prior variance of a number's effect: of its random walk from the first knot to the last, and of each knot alone.
WALK, JITTER = 2.0, 0.02
#: The evidence's λ is multiplied by the first of these in the first round. That factor shrinks by the second in
#: each round, down to the third. The penalty so starts strong and eases, and validation chooses where to stop.
FIRST_FACTOR, EASING, LAST_FACTOR = 1.7, 0.85, 0.5
#: In one round, log λ moves this share of the way to its target, which counts as at most ten times away.
DAMPING = 0.6


class Group(NamedTuple):
    """Neighbouring inputs that share one relevance."""

    size: int
    #: Whether they are the knots of one number, so that neighbours should have similar weights.
    ordered: bool = False


@dataclass(frozen=True, eq=False)
class Prior:
    """The head's part of Θ⁽¹⁾ᵀ is `root` · diag(relevance) · v, and the penalty is λ/2 Σ v².

    The coordinates u of eigenbasis.py are a rotation of v, so Σ u² is the same sum.
    """

    groups: Sequence[Group]
    dtype: np.dtype[np.floating]

    @cached_property
    def group_of(self) -> Array:
        """The group of each input."""
        return np.repeat(np.arange(len(self.groups)), [group.size for group in self.groups])

    @cached_property
    def roots(self) -> tuple[Any, Any]:
        """The Cholesky factor of the prior's covariance, and its inverse. Only the knots of one number covary."""
        if len(self.group_of) > WIDEST_COVARIANCE:
            return (
                identity := scipy.sparse.eye_array(len(self.group_of), dtype=self.dtype, format="csr")
            ), identity
        root, inverse = (np.eye(len(self.group_of), dtype=self.dtype) for _ in range(2))
        end = 0
        for size, ordered in self.groups:
            place, end = slice(end, end + size), end + size
            if ordered:
                t = np.linspace(0, 1, size)
                factor = np.linalg.cholesky(WALK * (1 - np.abs(t[:, None] - t)) + JITTER * np.eye(size))
                root[place, place], inverse[place, place] = factor, np.linalg.inv(factor)
        return root, inverse

    def _sums(self, values: Array) -> Array:
        return np.bincount(self.group_of, values, len(self.groups))

    def relevance(self, determined: Array, squares: Array, variance: Array) -> Array:
        """Each input's prior standard deviation, which is that of its group's well-determined weights.

        All are scaled so that the inputs' total `variance` stays as it is, because λ sets the overall strength.
        """
        spread, share = self._sums(squares) / (self._sums(determined) + 1e-9), self._sums(variance)
        spread *= share.sum() / max(spread @ share, 1e-300)
        return np.asarray(
            np.sqrt(spread.clip(LEAST_RELEVANCE, 1 / LEAST_RELEVANCE))[self.group_of], self.dtype
        )


def well_determined(inputs: Array, deltas: Array, decay: float) -> Array:
    """MacKay's γ for each eigenvector of the inputs: how many of its weights the data set, and not the prior.

    As in K-FAC, the curvature of the mean loss is the Kronecker product of two factors with these eigenvalues.
    """
    curvature = np.outer(inputs, deltas)
    return np.asarray((curvature / (curvature + curvature.dtype.type(decay))).sum(axis=1))


def revised(lams: Array, gammas: Array, squares: Array, round_number: int) -> Array:
    """Each layer's λ, moved part of the way to γ / Σ u², where the evidence is greatest."""
    target = max(FIRST_FACTOR * EASING**round_number, LAST_FACTOR) * gammas / (squares + 1e-30)
    return np.asarray(lams * np.clip(target / lams, 0.1, 10) ** DAMPING)
