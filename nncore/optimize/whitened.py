"""The default optimizer: minibatch steps in whitened coordinates, with a penalty that is learnt.

Training goes in *rounds* of some thirty minibatch steps. The *head* is the inputs whose weights change at every
step: the dense ones and the leading sparse ones. The *tail* is the other sparse inputs, such as words. Many dense
inputs may have been projected onto fewer beforehand (projection.py). Each round does four things.

1. A sample of rows gives the covariance of each layer's inputs (moments.py), and so its eigenbasis.
2. The head takes steps of RMSProp with momentum in that basis (eigenbasis.py). This is the one-sided
   form of EKFAC (George et al., 2018) and of SOAP (Vyas et al., 2024). The tail takes Adagrad steps (tail.py).
3. The mean of those steps joins a running average, which is the Θ that is kept (Polyak averaging).
4. Unless λ is given, the evidence revises each layer's λ and each input column's relevance (evidence.py).

docs/maths.md gives the cost that this minimises.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse

from nncore.network.cost import penalty
from nncore.network.theta import Array
from nncore.optimize import moments, tail
from nncore.optimize.eigenbasis import Basis, Coordinates, Round, RoundState
from nncore.optimize.evidence import WIDEST_COVARIANCE, Group, Prior, revised, well_determined
from nncore.optimize.interface import Objective, Rows
from nncore.optimize.minibatch import heads, input_counts
from nncore.optimize.moments import Moments, Spectrum

#: The standard deviation of z⁽²⁾ at the first Θ, and about how far a first step moves it.
FIRST_SPREAD, RATE = 2.0, 0.16
#: A bias takes steps of this share of the rate, as it moves every row's z at once.
BIAS_RATE = 0.2
#: With a tail, the later layers take steps this many times shorter, so that the tail can keep up.
TAIL_SLOWING = 3
#: A round should have so many steps of so many rows. Large data takes larger minibatches, up to 8 times that.
ROUND_STEPS, BATCH_ROWS = 30, 512
#: The rate falls from round to round. One in which a replica sees more rows than this counts as several.
LONG_ROUND = 60_000
#: The running average spans about this share of the rounds so far.
AVERAGED = 0.15
#: This share of a layer's mean squared gradient is added to each, as RMSProp's ε.
FLOOR = 0.2
#: A round that diverges is taken again, with steps a quarter as long, up to so many times.
ATTEMPTS = 12
#: A step's change of basis costs as much as hundreds of rows, so on large data an epoch has only about so many steps:
#: at first, in the late rounds, and throughout if there is a tail.
EPOCH_STEPS, LATE_EPOCH_STEPS, TAIL_EPOCH_STEPS = 200, 80, 400
#: After so many rounds, an epoch has half the steps that it had at first.
HALVING_ROUNDS = 16
#: On tiny data a minibatch keeps so many rows.
LEAST_BATCH_ROWS = 16
#: The first learnt λ is this times the inputs' total variance over m, but at least the second number.
FIRST_LAMBDA, LEAST_FIRST_LAMBDA = 100, 2
#: In a regression, λ is in proportion to the noise, which is first taken to be that of this mean loss.
FIRST_LOSS = 0.1
#: The bounds of a learnt λ, and its lower bound in a warm start.
LEAST_LAMBDA, MOST_LAMBDA, LEAST_WARM_LAMBDA = 1e-6, 30, 0.3


class State(NamedTuple):
    #: The running average of the head, and the tail as it is.
    theta: Array
    #: The head of each layer after the last step, transposed.
    latest: list[Array]
    #: Adagrad's, for each sparse input. Empty if there is no tail.
    accumulators: Array
    #: Of the head's inputs. The covariance is in the coordinates of the prior.
    inputs: Moments
    relevance: Array
    #: The λ of each layer.
    lams: Array
    #: The single λ whose L2 penalty equals the sum of the learnt penalties.
    lam: float
    #: What the rate is multiplied by, which is less than 1 once a round has diverged.
    caution: float = 1.0
    rounds: int = 0
    #: The mean loss over the last round, without the penalty.
    loss: float = math.inf
    cost: float = math.inf
    converged: bool = False


@dataclass(frozen=True, eq=False)
class Whitened:
    #: The head: all the dense inputs, and the leading sparse ones. The other inputs are the tail.
    groups: Sequence[Group]
    dense: int
    dtype: np.dtype[np.floating]
    #: Whether the objective's λ gives way to the evidence.
    learns_penalty: bool = True
    #: Whether the first Θ is a trained one. A learnt penalty then pulls towards it, and not towards 0.
    warm: bool = False
    #: How often a round goes over its rows.
    passes: int = 1
    seed: int = 0
    rate: float = RATE

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.groups if self.learns_penalty else [Group(g.size) for g in self.groups], self.dtype)

    @property
    def head(self) -> int:
        return len(self.prior.group_of)

    def epochs_at(self, objective: Objective, steps: int) -> float:
        return steps * self.passes / objective.rows.rounds

    def init(self, objective: Objective) -> State:
        network, root, m = (
            objective.network.at(objective.network.flat.copy()),
            self.prior.roots[0],
            objective.rows.m,
        )
        wide = self.head > WIDEST_COVARIANCE
        mean, covariance = objective.rows.first(
            partial(moments.variances_of_inputs if wide else moments.of_inputs, self.head)
        )
        covariance = covariance if wide else root.T @ covariance @ root
        variances = Moments(mean, covariance).variances
        if self.head and not self.warm and len(network.sizes) > 2:  # Θ⁽¹⁾ starts as a draw from the prior.
            w, rng = heads(network, self.head)[0], np.random.default_rng(self.seed)
            spread = FIRST_SPREAD * (variances > 0) / np.sqrt(max(variances.sum(), 1))
            w[1:] = root @ (rng.standard_normal(w[1:].shape) * spread[:, None])
            w[0] = rng.standard_normal(w.shape[1]) * FIRST_SPREAD / 2 - mean @ w[1:]
        lams = np.full(len(network.thetas), objective.lam)
        if self.learns_penalty:  # Many inputs for few rows would overfit before the evidence could act.
            first = max(LEAST_FIRST_LAMBDA, FIRST_LAMBDA * variances.sum() / m)
            lams[:] = np.clip(first * network.loss.dispersion(FIRST_LOSS), *self._lambda_range(m))
            lams[1:] *= 2
        accumulators = np.zeros((0, 2), self.dtype)
        if network.sizes[0] > self.head:
            counts, squares = input_counts(objective, network.sizes[0] - self.dense)
            given = None if self.learns_penalty else objective.lam
            accumulators = tail.first_accumulators(counts, squares, given).astype(self.dtype)
        latest, relevance = [w.copy() for w in heads(network, self.head)], np.ones(self.head, self.dtype)
        return State(
            network.flat, latest, accumulators, Moments(mean, covariance), relevance, lams, objective.lam
        )

    def step(self, objective: Objective, state: State) -> State:
        with np.errstate(all="ignore"):
            for _ in range(ATTEMPTS):
                new = self._round(objective, state)
                has_diverged = not (new.loss < 2 * state.loss + 1 and math.isfinite(new.cost))
                if not has_diverged:
                    break
                state = state._replace(caution=state.caution / 4)
        return new

    def _lambda_range(self, m: float) -> tuple[float, float]:
        """Below about 300 rows the upper bound falls steeply, or the penalty would erase a small truth table."""
        most = min(MOST_LAMBDA, (m / 100) ** 3)
        return min(LEAST_WARM_LAMBDA if self.warm else LEAST_LAMBDA, most), most

    def _batch_rows(self, rows: Rows, state: State) -> int:
        """A tail steps row by row on the errors of a whole minibatch, so it needs small ones."""
        if len(state.accumulators):
            least, steps = BATCH_ROWS // 2, TAIL_EPOCH_STEPS
        else:
            least = BATCH_ROWS
            steps = max(round(EPOCH_STEPS / (1 + state.rounds / HALVING_ROUNDS)), LATE_EPOCH_STEPS)
        most = min(max(rows.rows // steps, least), 8 * BATCH_ROWS)
        return min(max(rows.rows * self.passes // ROUND_STEPS, LEAST_BATCH_ROWS), most)

    def _round(self, objective: Objective, state: State) -> State:
        rows, before = objective.rows, objective.network.at(state.theta)
        batch_rows = self._batch_rows(rows, state)

        # 1. The eigenbasis of each layer's inputs.
        hidden, delta_covariances = rows.first(partial(moments.of_layers, before, state.rounds))
        inputs = [state.inputs.scaled(state.relevance), *hidden]
        spectra = [moments.spectrum(layer.covariance) for layer in inputs]
        bases, layers = [], []
        for k, spectrum in enumerate(spectra):
            # The curvature, as the product of its two factors, is the first guess at the squared gradient.
            square = np.outer(
                np.append(self.dtype.type(1), spectrum.variances), np.diag(delta_covariances[k]) / batch_rows
            )
            basis, u = self._basis(objective, state, k, inputs[k].mean, spectrum, square)
            bases.append(basis)
            layers.append(Coordinates(u, square, np.zeros_like(u), np.zeros_like(u)))

        # 2. The minibatch steps.
        tail_steps = tail.RATE * state.caution, tail.BOOST * self.learns_penalty
        plan = Round(
            before.at(np.empty(0)),
            bases,
            self.dense,
            batch_rows,
            self.passes,
            rows.m / rows.rows,
            *tail_steps,
        )
        start = RoundState(state.theta, state.accumulators, layers, np.zeros(3))
        end = rows.sweep(plan.update, start, state.rounds, self.seed)
        network, (loss, weight, steps) = before.at(end.theta), end.totals.tolist()
        averages = heads(network, self.head)
        new = state._replace(
            theta=end.theta, accumulators=end.accumulators, latest=[w.copy() for w in averages]
        )

        # 3. The running average.
        for w, old, basis, layer in zip(averages, heads(before, self.head), bases, end.layers, strict=True):
            w[:] = old + (basis.transposed_theta(layer.total / steps) - old) / (1 + AVERAGED * state.rounds)

        # 4. The penalty.
        squares = penalty(network)
        if self.learns_penalty and math.isfinite(squares):
            moves = [
                (w if b.anchor is None else w - b.anchor)[1:] for w, b in zip(averages, bases, strict=True)
            ]
            noise = network.loss.dispersion(loss / weight)
            # δᵀδ is the curvature times the dispersion, which is taken from the same sample.
            own = network.loss.dispersion(float(delta_covariances[-1][0, 0]) / 2) + 1e-30
            curvatures = [covariance / own for covariance in delta_covariances]
            new = self._revised(new, moves, spectra, curvatures, rows.m, squares, noise)
        cost = loss / weight + new.lam / (2 * rows.m) * squares
        return new._replace(rounds=state.rounds + 1, loss=loss / weight, cost=cost)

    def _basis(
        self, objective: Objective, state: State, k: int, mean: Array, spectrum: Spectrum, square: Array
    ) -> tuple[Basis, Array]:
        """A basis in which layer k's inputs are centred and uncorrelated and its penalty is λ/2 Σ u²; and its u."""
        (variances, vectors), rows, anchored = spectrum, objective.rows, self.warm and self.learns_penalty
        anchor = heads(objective.network, self.head)[k].copy() if anchored else None
        w = state.latest[k] if anchor is None else state.latest[k] - anchor
        axes, standardised = vectors, w[1:]
        if k == 0:
            root, inverse = self.prior.roots
            axes, standardised = (
                (root * state.relevance) @ vectors,
                inverse @ w[1:] / state.relevance[:, None],
            )
        # The bias takes up the inputs' mean.
        corner, top = np.ones((1, 1), self.dtype), (-mean @ axes)[None]
        if scipy.sparse.issparse(axes):
            axes = scipy.sparse.block_array([[corner, top], [None, axes]], format="csr")
        else:
            axes = np.block([[corner, top], [np.zeros((len(axes), 1), self.dtype), axes]])
        rates = self._rates(rows, state, k, variances)
        decay = np.append(anchored, np.ones(len(variances))) * state.lams[k] / rows.m
        basis = Basis(
            axes, anchor, rates.astype(self.dtype), decay.astype(self.dtype), FLOOR * square.mean() + 1e-30
        )
        return basis, np.vstack([w[0] + mean @ w[1:], vectors.T @ standardised])

    def _rates(self, rows: Rows, state: State, k: int, variances: Array) -> Array:
        """The step length of layer k's bias, and along each of its axes. It falls as one over the root of time."""
        # Steps have a similar length along every axis, so together they move z by the root of the total variance.
        spread = np.sqrt(max(variances.sum(), 1))
        if k:
            spread = np.sqrt(len(variances)) * (TAIL_SLOWING if len(state.accumulators) else 1)
        elapsed = (state.rounds + 0.5) * max(1, rows.rows / (rows.rounds * rows.replicas * LONG_ROUND))
        rate = self.rate * state.caution / np.sqrt(0.75 + elapsed / 2)  # The root is 1 in the first round.
        return np.asarray(rate * np.append(BIAS_RATE, np.full(len(variances), 1 / spread)))

    def _revised(
        self,
        state: State,
        moves: list[Array],
        spectra: list[Spectrum],
        curvatures: list[Array],
        m: float,
        l2: float,
        noise: float,
    ) -> State:
        """The state with the penalty that the evidence gives. `moves` are the weights less their anchors."""
        gammas = [
            well_determined(spectrum.variances, moments.eigenvalues(delta), lam / m)
            for spectrum, delta, lam in zip(spectra, curvatures, state.lams, strict=True)
        ]
        by_input = ((self.prior.roots[1] @ moves[0]) ** 2).sum(axis=1)
        determined = spectra[0].vectors ** 2 @ gammas[0]
        relevance = self.prior.relevance(determined, by_input, state.inputs.variances)

        def squares(relevance: Array) -> Array:
            return np.array([(by_input / relevance**2).sum(), *((w**2).sum() for w in moves[1:])])

        lams = revised(
            state.lams, noise * np.array([gamma.sum() for gamma in gammas]), squares(relevance), state.rounds
        )
        lam = float(state.lams @ squares(state.relevance) / (l2 + 1e-30))
        return state._replace(lams=lams.clip(*self._lambda_range(m)), relevance=relevance, lam=lam)
