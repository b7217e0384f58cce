"""The default method: minibatch steps along the principal axes of each layer's inputs, each axis scaled by
its own curvature, with the weights averaged over time.

Before each leg the axes are found afresh. Unless λ is given, the evidence of the rows then also revises each
layer's λ and the relevance of each input column.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nncore.compiled import vectorised
from nncore.network.block import Block
from nncore.network.cost import penalty
from nncore.network.theta import Array, Network
from nncore.optimize import moments, tail
from nncore.optimize.interface import Objective, State
from nncore.optimize.knobs import K
from nncore.optimize.minibatch import batches, heads, mean_cost, occurrences, propagate
from nncore.optimize.prior import Group, Prior, determined

MEMORY = np.float32(0.95)


@dataclass(frozen=True, eq=False)
class Whitened:
    #: The head: all the dense inputs, and the leading sparse ones. The other inputs are the tail.
    groups: Sequence[Group]
    dense: int
    dtype: np.dtype[np.floating]
    #: Whether the objective's λ gives way to the evidence.
    learns_penalty: bool = True
    #: Whether the first Θ is a trained one. The learnt penalty then pulls towards it, and not towards 0.
    warm: bool = False
    #: How often a leg goes over its rows.
    passes: int = 1
    seed: int = 0

    @cached_property
    def prior(self) -> Prior:
        groups = self.groups if self.learns_penalty else [Group(group.size) for group in self.groups]
        return Prior(groups, self.dtype)

    @property
    def head(self) -> int:
        return len(self.prior.members)

    def init(self, objective: Objective) -> State:
        network, root = objective.network.at(objective.network.flat.copy()), self.prior.roots[0]
        mean, covariance = objective.rows.first(partial(moments.of_inputs, self.head))
        covariance = root.T @ covariance @ root
        if not self.warm and len(network.sizes) > 2:
            w, rng = network.weights[0], np.random.default_rng(self.seed)
            spread = K.init * (np.diag(covariance) > 0) / np.sqrt(max(covariance.trace(), 1))
            w[1 : 1 + self.head] = root @ (rng.standard_normal((self.head, w.shape[1])) * spread[:, None])
            w[0] = (
                rng.standard_normal(w.shape[1]) * K.init / 2 * (self.head > 0) - mean @ w[1 : 1 + self.head]
            )
        first = min(
            max(K.lam, 100 * covariance.trace() / objective.rows.m), self._bounds(objective.rows.m)[1]
        )
        lams = [
            first * (K.l2 if k else 1) if self.learns_penalty else objective.lam
            for k in range(len(network.weights))
        ]
        state = {"theta": network.flat, "live": network.flat, "mean": mean, "covariance": covariance}
        if network.sizes[0] > self.head:
            counts, squares = occurrences(objective, network.sizes[0] - self.dense)
            state["ledger"] = tail.ledger(
                counts, squares, None if self.learns_penalty else objective.lam
            ).astype(self.dtype)
        return state | {
            "relevance": np.ones(self.head, self.dtype),
            "lams": np.array(lams),
            "lambda": np.array(objective.lam),
            "caution": np.array(1.0),
            "steps": np.array(0),
            "cost": np.array(np.inf),
            "converged": np.array(False),
        }

    def _bounds(self, m: float) -> tuple[float, float]:
        """The range of a learnt λ. A handful of rows is a truth table to be learnt, not a sample to be doubted."""
        most = min(K.lmax, (m / 100) ** 3)
        return min(K.wl if self.warm else 1e-6, most), most

    def epochs_at(self, objective: Objective, steps: int) -> float:
        return steps * self.passes / objective.rows.legs

    def step(self, objective: Objective, state: State) -> State:
        """One leg; taken again with shorter steps for as long as it diverges."""
        with np.errstate(all="ignore"):
            for _ in range(12):
                new = self._leg(objective, state)
                if new["loss"] < 2 * state.get("loss", np.inf) + 1 and np.isfinite(new["cost"]):
                    break
                state = state | {"caution": state["caution"] / 4}
        return new

    def _leg(self, objective: Objective, state: State) -> State:
        rows, leg, shape = objective.rows, int(state["steps"]), objective.network
        live, lams = shape.at(state["live"]), state["lams"]
        tailed = "ledger" in state
        size = min(
            max(rows.rows * self.passes // K.S, 16),
            K.tB if tailed else K.B if rows.rows < 200_000 else 2 * K.B,
        )
        rate = float(state["caution"]) / np.sqrt(1 + leg / K.half * 3)
        activations, deltas = rows.first(partial(moments.of_layers, live, leg))

        # In each layer the weights are anchor + axes · z, and the penalty is λ/2 Σ z², row 0 (the bias) aside.
        root, inverse = self.prior.roots
        s = state["relevance"]
        spectra = [
            moments.spectrum(c)
            for c in (state["covariance"] * s * s[:, None], *(a.covariance for a in activations))
        ]
        means = [state["mean"], *(a.mean for a in activations)]
        anchors = [
            w if self.warm and self.learns_penalty else np.zeros_like(w) for w in heads(shape, self.head)
        ]
        carried = {"live": live.flat, "loss": np.zeros(2), "count": np.zeros(())} | (
            {"ledger": state["ledger"]} if tailed else {}
        )
        layers = []
        for k, w in enumerate(heads(live, self.head)):
            (variances, vectors), moved = spectra[k], w - anchors[k]
            axes = np.zeros((len(w), len(w)), self.dtype)
            axes[0, 0], axes[1:, 1:] = 1, vectors if k else (root * s) @ vectors
            axes[0, 1:] = -means[k] @ axes[1:, 1:]
            white = moved[1:] if k else inverse @ moved[1:] / s[:, None]
            z = np.vstack([moved[0] + means[k] @ moved[1:], vectors.T @ white])
            square = np.outer(np.append(self.dtype.type(1), variances), np.diag(deltas[k]) / size)
            spread = len(variances) / K.o2**2 / (K.to2**2 if tailed else 1) if k else max(variances.sum(), 1)
            rates = K.lr * rate * np.append(K.ob, np.full(len(variances), spread**-0.5))
            decay = np.append(self.warm and self.learns_penalty, np.ones(len(variances))) * lams[k] / rows.m
            floor = K.eps * square.mean() + 1e-30
            layers.append(
                _Layer(
                    axes,
                    anchors[k],
                    rates.astype(self.dtype),
                    decay.astype(self.dtype),
                    self.dtype.type(floor),
                )
            )
            carried |= {
                f"z{k}": z,
                f"square{k}": square,
                f"velocity{k}": np.zeros_like(z),
                f"sum{k}": np.zeros_like(z),
            }

        plan = _Plan(
            shape.at(np.empty(0)),
            layers,
            self.dense,
            size,
            self.passes,
            rows.m / rows.rows,
            K.tlr * float(state["caution"]),
        )
        carried = rows.sweep(plan.update, carried, leg, self.seed)

        # The average forgets at such a pace that it always spans the last fifth or so of the run.
        theta, recent = shape.at(carried["live"].copy()), 1 / (1 + K.ema * leg)
        for k, (w, old) in enumerate(
            zip(heads(theta, self.head), heads(shape.at(state["theta"]), self.head), strict=True)
        ):
            mean = anchors[k] + layers[k].axes @ (carried[f"sum{k}"] / self.dtype.type(carried["count"]))
            w[:] = old + recent * (mean - old)
        new = state | {name: carried[name] for name in ("live", "ledger") if name in carried}
        new |= {
            "theta": theta.flat,
            "steps": np.array(leg + 1),
            "loss": carried["loss"][0] / carried["loss"][1],
        }
        if self.learns_penalty:
            moves = [w[1:] - anchor[1:] for w, anchor in zip(heads(theta, self.head), anchors, strict=True)]
            new |= self._revised(state, [inverse @ moves[0], *moves[1:]], spectra, deltas, rows.m, theta)
        return new | {"cost": mean_cost(theta, carried["loss"], float(new["lambda"]), rows.m)}

    def _revised(
        self,
        state: State,
        weights: list[Array],
        spectra: list[tuple[Array, Array]],
        deltas: list[Array],
        m: float,
        theta: Network,
    ) -> State:
        """λ = γ / Σ Θ² for each layer, where γ counts the weights that the data determine.

        It is applied strongly at first and then ever less, so that validation can choose along the way.
        """
        lams, relevance = state["lams"], state["relevance"]
        gammas = [
            determined(s[0], moments.eigenvalues(d), lam / m)
            for s, d, lam in zip(spectra, deltas, lams, strict=True)
        ]
        by_input = (weights[0] ** 2).sum(axis=1)
        later = [float((w**2).sum()) for w in weights[1:]]
        paid = lams @ [(by_input / relevance**2).sum(), *later]
        if K.ard:
            relevance = self.prior.relevance(
                spectra[0][1] ** 2 @ gammas[0], by_input, np.diag(state["covariance"])
            )
        squares = np.array([(by_input / relevance**2).sum(), *later])
        strength = max(K.ev * K.evd ** int(state["steps"]), K.evmin)
        wanted = strength * np.array([gamma.sum() for gamma in gammas]) / (squares + 1e-30)
        return {
            "lams": np.clip(wanted, lams / K.step, lams * K.step).clip(*self._bounds(m)),
            "relevance": relevance,
            # The one λ at which J(Θ) charges what this Θ paid.
            "lambda": np.array(paid / (penalty(theta) + 1e-30)),
        }


@dataclass(frozen=True, eq=False)
class _Layer:
    axes: Array
    anchor: Array
    rates: Array
    decay: Array
    floor: float


@dataclass(frozen=True, eq=False)
class _Plan:
    """What stays the same throughout a leg."""

    shape: Network
    layers: list[_Layer]
    dense: int
    size: int
    passes: int
    row_weight: float
    tail_rate: float

    def update(self, state: State, block: Block, rng: np.random.Generator, _: tuple[float, float]) -> None:
        network, head, f = (
            self.shape.at(state["live"]),
            len(self.layers[0].axes) - 1,
            state["live"].dtype.type,
        )
        moving = [
            [state[f"{name}{k}"] for name in ("z", "square", "velocity", "sum")]
            for k in range(len(self.layers))
        ]
        weights, sparse = heads(network, head), network.weights[0][1 + self.dense :]
        for x in (x for _ in range(self.passes) for x in batches(block, self.size, rng)):
            if K.noise:
                from dataclasses import replace

                x = replace(x, dense=x.dense + f(K.noise) * rng.standard_normal(x.dense.shape, f))
            if K.tdrop:
                from dataclasses import replace

                s = x.sparse
                v = s.value[s.span]
                x = replace(
                    x,
                    sparse=type(s)(
                        s.start - s.start[0],
                        s.index[s.span],
                        v * (rng.random(len(v), f) > K.tdrop) / f(1 - K.tdrop),
                    ),
                )
            loss, sums, delta = propagate(network, x, head)
            state["loss"] += loss, x.m
            state["count"] += 1
            scale = f(1 / (len(x) * self.row_weight))
            for layer, w, total, arrays in zip(self.layers, weights, sums, moving, strict=True):
                _advance(
                    layer.axes.T @ total, scale, *arrays, layer.rates, layer.decay, layer.floor, f(K.mom)
                )
                np.matmul(layer.axes, arrays[0], out=w)
                w += layer.anchor
            if "ledger" in state and (s := x.sparse) is not None:
                # What all rows of the batch ask for alike is the bias's to learn, not every word's at once.
                delta = (delta - sums[0][0] / len(x)) / f(self.row_weight)
                tail.adagrad(
                    sparse,
                    state["ledger"],
                    head - self.dense,
                    s.start,
                    s.index,
                    s.value,
                    delta,
                    f(self.tail_rate),
                    f(K.dp),
                    f(K.d0),
                )


@vectorised
def _advance(
    sums: Array,
    scale: float,
    z: Array,
    square: Array,
    velocity: Array,
    total: Array,
    rates: Array,
    decay: Array,
    floor: float,
    momentum: float,
) -> None:
    for i in range(len(z)):
        rate, pull = rates[i], decay[i]
        for j in range(z.shape[1]):
            g = sums[i, j] * scale + pull * z[i, j]
            square[i, j] = g * g + MEMORY * (square[i, j] - g * g)
            velocity[i, j] = momentum * velocity[i, j] + g / np.sqrt(square[i, j] + floor)
            z[i, j] -= rate * velocity[i, j]
            total[i, j] += z[i, j]
