"""The default method: minibatch steps along the principal axes of each layer's inputs, averaged over time.

Before each leg the axes are found afresh. Unless λ is given, the evidence of the rows then revises each
layer's λ and the relevance of each input column.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nncore.network.cost import penalty
from nncore.network.theta import Array
from nncore.optimize import moments, tail
from nncore.optimize.axes import Frame, Leg
from nncore.optimize.interface import Objective, State
from nncore.optimize.minibatch import heads, occurrences
from nncore.optimize.prior import Group, Prior, determined, revised

#: The spread of z at the first Θ, and about how far a first step moves it.
FIRST_SPREAD, RATE = 2.0, 0.16
#: A leg should have so many steps of so many rows.
LEG_STEPS, BATCH_ROWS = 30, 512
#: The rate falls from leg to leg. One in which a lane sees more rows than this counts as several.
LONG_LEG = 60_000
#: The average spans about this share of the run so far.
AVERAGED = 0.15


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
    #: How often a leg goes over its rows.
    passes: int = 1
    seed: int = 0

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.groups if self.learns_penalty else [Group(g.size) for g in self.groups], self.dtype)

    @property
    def head(self) -> int:
        return len(self.prior.members)

    @property
    def anchored(self) -> bool:
        return self.warm and self.learns_penalty

    def epochs_at(self, objective: Objective, steps: int) -> float:
        return steps * self.passes / objective.rows.legs

    def init(self, objective: Objective) -> State:
        network, root, m = (
            objective.network.at(objective.network.flat.copy()),
            self.prior.roots[0],
            objective.rows.m,
        )
        mean, covariance = objective.rows.first(partial(moments.of_inputs, self.head))
        covariance = root.T @ covariance @ root
        if self.head and not self.warm and len(network.sizes) > 2:
            w, rng = network.weights[0][: 1 + self.head], np.random.default_rng(self.seed)
            spread = FIRST_SPREAD * (np.diag(covariance) > 0) / np.sqrt(max(covariance.trace(), 1))
            w[1:] = root @ (rng.standard_normal(w[1:].shape) * spread[:, None])
            w[0] = rng.standard_normal(w.shape[1]) * FIRST_SPREAD / 2 - mean @ w[1:]
        lams = np.full(len(network.weights), objective.lam)
        if self.learns_penalty:  # Many inputs for few rows would overfit before the evidence had a say.
            lams[:] = np.clip(max(2, 100 * covariance.trace() / m), *self._bounds(m))
            lams[1:] *= 2
        state = {f"live{k}": w.copy() for k, w in enumerate(heads(network, self.head))}
        if network.sizes[0] > self.head:
            counts, squares = occurrences(objective, network.sizes[0] - self.dense)
            ledger = tail.first_ledger(counts, squares, None if self.learns_penalty else objective.lam)
            state["ledger"] = ledger.astype(self.dtype)
        return state | {
            "theta": network.flat,
            "mean": mean,
            "covariance": covariance,
            "relevance": np.ones(self.head, self.dtype),
            "lams": lams,
            "lambda": np.array(objective.lam),
            "caution": np.array(1.0),
            "steps": np.array(0),
            "loss": np.array(np.inf),
            "cost": np.array(np.inf),
            "converged": np.array(False),
        }

    def step(self, objective: Objective, state: State) -> State:
        """One leg; taken again with shorter steps for as long as it diverges."""
        with np.errstate(all="ignore"):
            for _ in range(12):
                new = self._leg(objective, state)
                if new["loss"] < 2 * state["loss"] + 1 and np.isfinite(new["cost"]):
                    break
                state = state | {"caution": state["caution"] / 4}
        return new

    def _bounds(self, m: float) -> tuple[float, float]:
        """The range of a learnt λ. A handful of rows is a truth table to learn, not a sample to doubt."""
        most = min(30, (m / 100) ** 3)
        return min(0.3 if self.warm else 1e-6, most), most

    def _leg(self, objective: Objective, state: State) -> State:
        rows, leg, tailed = objective.rows, int(state["steps"]), "ledger" in state
        before, relevance = objective.network.at(state["theta"]), state["relevance"]
        most = min(max(rows.rows // 400, BATCH_ROWS // 2 if tailed else BATCH_ROWS), 8 * BATCH_ROWS)
        batch_rows = min(max(rows.rows * self.passes // LEG_STEPS, 16), most)
        activations, deltas = rows.first(partial(moments.of_layers, before, leg))
        inputs = [
            moments.Moments(state["mean"], state["covariance"] * relevance * relevance[:, None]),
            *activations,
        ]
        spectra = [moments.spectrum(layer.covariance) for layer in inputs]

        frames = []
        carried: State = {name: state[name] for name in ("theta", "ledger") if name in state}
        for k, (variances, vectors) in enumerate(spectra):
            # The curvature, as the product of its two factors, is the first guess at the squared gradient.
            square = np.outer(np.append(self.dtype.type(1), variances), np.diag(deltas[k]) / batch_rows)
            frame, z = self._frame(objective, state, k, inputs[k].mean, variances, vectors, square)
            frames.append(frame)
            carried |= {f"z{k}": z, f"square{k}": square, f"velocity{k}": z * 0, f"sum{k}": z * 0}
        tail_steps = tail.RATE * float(state["caution"]), tail.BOOST * self.learns_penalty
        plan = Leg(
            before.at(np.empty(0)),
            frames,
            self.dense,
            batch_rows,
            self.passes,
            rows.m / rows.rows,
            *tail_steps,
        )
        carried = rows.sweep(plan.update, carried | {"loss": np.zeros(3)}, leg, self.seed)

        network, (loss, weight, steps) = before.at(carried["theta"]), carried["loss"]
        new = state | {name: carried[name] for name in ("theta", "ledger") if name in state}
        for k, (w, old) in enumerate(zip(heads(network, self.head), heads(before, self.head), strict=True)):
            new[f"live{k}"] = w.copy()
            w[:] = old + (frames[k].weights(carried[f"sum{k}"] / float(steps)) - old) / (1 + AVERAGED * leg)
        squares = penalty(network)
        if self.learns_penalty and np.isfinite(squares):
            moves = [
                w[1:] if f.anchor is None else (w - f.anchor)[1:]
                for w, f in zip(heads(network, self.head), frames, strict=True)
            ]
            new |= self._revised(state, moves, spectra, deltas, rows.m, squares)
        cost = loss / weight + new["lambda"] / (2 * rows.m) * squares
        return new | {"steps": np.array(leg + 1), "loss": np.array(loss / weight), "cost": np.array(cost)}

    def _frame(
        self,
        objective: Objective,
        state: State,
        k: int,
        mean: Array,
        variances: Array,
        vectors: Array,
        square: Array,
    ) -> tuple[Frame, Array]:
        """Coordinates in which layer k's inputs are centred and uncorrelated, and its penalty is λ/2 Σ z²."""
        anchor = heads(objective.network, self.head)[k].copy() if self.anchored else None
        w = state[f"live{k}"] if anchor is None else state[f"live{k}"] - anchor
        axes, white = np.zeros((len(w), len(w)), self.dtype), w[1:]
        axes[0, 0], axes[1:, 1:] = 1, vectors
        if k == 0:
            (root, inverse), relevance = self.prior.roots, state["relevance"]
            axes[1:, 1:], white = (root * relevance) @ vectors, inverse @ white / relevance[:, None]
        axes[0, 1:] = -mean @ axes[1:, 1:]
        # Steps are of like size along all axes, so they add up to the root of the inputs' total variance.
        reach = (
            np.sqrt(len(variances)) * (3 if "ledger" in state else 1)
            if k
            else np.sqrt(max(variances.sum(), 1))
        )
        length = max(1, objective.rows.rows / (objective.rows.legs * objective.rows.lanes * LONG_LEG))
        rate = RATE * state["caution"] / np.sqrt(0.75 + (state["steps"] + 0.5) * length / 2)
        rates = rate * np.append(0.2, np.full(len(variances), 1 / reach))
        decay = np.append(self.anchored, np.ones(len(variances))) * state["lams"][k] / objective.rows.m
        floor = self.dtype.type(0.2 * square.mean() + 1e-30)
        frame = Frame(axes, anchor, rates.astype(self.dtype), decay.astype(self.dtype), floor)
        return frame, np.vstack([w[0] + mean @ w[1:], vectors.T @ white])

    def _revised(
        self,
        state: State,
        moves: list[Array],
        spectra: list[tuple[Array, Array]],
        deltas: list[Array],
        m: float,
        penalised: float,
    ) -> State:
        lams = state["lams"]
        gammas = [
            determined(s[0], moments.eigenvalues(d), lam / m)
            for s, d, lam in zip(spectra, deltas, lams, strict=True)
        ]
        by_input = ((self.prior.roots[1] @ moves[0]) ** 2).sum(axis=1)
        relevance = self.prior.relevance(
            spectra[0][1] ** 2 @ gammas[0], by_input, np.diag(state["covariance"])
        )

        def squares(relevance: Array) -> Array:
            return np.array([(by_input / relevance**2).sum(), *((w**2).sum() for w in moves[1:])])

        totals = np.array([gamma.sum() for gamma in gammas])
        return {
            "lams": revised(lams, totals, squares(relevance), int(state["steps"])).clip(*self._bounds(m)),
            "relevance": relevance,
            # The one λ at which J(Θ) charges what this Θ paid.
            "lambda": np.array(lams @ squares(state["relevance"]) / (penalised + 1e-30)),
        }
