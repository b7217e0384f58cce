"""Prediction intervals, fitted and calibrated on out-of-fold errors. `Estimate` says what they are."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from nncore.network.block import Block
from nncore.network.estimate import Estimate
from nncore.network.propagation import logits
from nncore.network.theta import Array, Network
from nncore.training.calibrate import OutOfFold

#: The share of the rows that an interval should cover.
COVERAGE = 0.9
#: Half of the others lie below it. But where many labels are 0, it reaches down to nearly all of those.
FLOOR_TAIL = 0.005
#: The errors of about so many rows are used, with at most so many of the leading inputs and knots of the prediction.
ROWS, INPUTS, KNOTS = 16_000, 512, 10
#: Between knots that are closer than this, the rounding of a prediction would move its interval.
KNOT_GAP = 0.02
#: The ridge penalty on the weights of log s, and on the steps between the levels of neighbouring knots.
INPUT_PENALTY, STEP_PENALTY = 60.0, 4.0
#: Fisher scoring takes so many steps. An error counts as at most so many times its expected size.
STEPS, MOST_RATIO = 8, 6.0
#: Later rows calibrate the interval, if a backtest has so many.
LATER_ROWS = 300


class Residuals(NamedTuple):
    x: Any
    means: Array
    errors: Array
    weights: Array


def with_interval(
    estimate: Estimate, held: OutOfFold, later: OutOfFold | None, inputs: int, narrowing: float
) -> Estimate:
    """`narrowing` is the size of the ensemble's errors over that of its members'."""
    rows = _sampled(held, estimate, inputs)
    knots = np.unique(np.quantile(rows.means, np.linspace(0, 1, KNOTS) ** 0.8 * 0.99 + 0.005))
    knots = knots[np.append(True, np.diff(knots) > KNOT_GAP)]
    design = _design(rows, knots)
    penalties = np.r_[1e-9, np.full(rows.x.shape[1], INPUT_PENALTY), np.full(len(knots) - 1, STEP_PENALTY)]
    # Each half of the rows is judged by the other half's fit, or the intervals would be too narrow for new rows.
    halves = [np.arange(start, len(rows.errors), 2) for start in (0, 1)]
    thetas = [_gamma_regression(design[half], np.abs(rows.errors[half]), penalties) for half in halves]
    log_sizes, theta = np.empty(len(rows.errors)), np.mean(thetas, axis=0)
    for half, other in zip(halves, reversed(thetas), strict=True):
        log_sizes[half] = design[half] @ other
    log_range = float(log_sizes.min()), float(log_sizes.max())
    if later and later.rows >= LATER_ROWS:
        rows = _sampled(later, estimate, inputs)
        log_sizes = np.clip(_design(rows, knots) @ theta, *log_range)
    # With few rows the quantiles move outwards, as in split conformal prediction.
    below = FLOOR_TAIL if _has_many_at_floor(estimate, rows) else (1 - COVERAGE) / 2
    tails = np.maximum(np.array([below, 1 - COVERAGE - below]) - 1 / len(log_sizes), 0)
    low, high = narrowing * np.quantile(
        rows.errors / np.exp(log_sizes), [tails[0], 1 - tails[1]], weights=rows.weights, method="inverted_cdf"
    )
    linear, steps = np.split(theta, [1 + rows.x.shape[1]])
    return replace(
        estimate,
        error_theta=linear.tolist(),
        knots=knots.tolist(),
        levels=np.append(0, steps.cumsum()).tolist(),
        log_range=log_range,
        low=min(float(low), 0),
        high=max(float(high), 0),
    )


def _has_many_at_floor(estimate: Estimate, rows: Residuals) -> bool:
    labels = rows.means + rows.errors
    return estimate.floor is not None and bool(np.mean(labels < estimate.floor + 1e-6) > (1 - COVERAGE) / 2)


def _sampled(held: OutOfFold, estimate: Estimate, inputs: int) -> Residuals:
    parts = held.total(partial(_residuals, estimate, min(inputs, INPUTS), min(ROWS / held.rows, 1)))
    x, *others = zip(*parts, strict=True)
    return Residuals(scipy.sparse.vstack(x, format="csr"), *map(np.concatenate, others))


def _residuals(
    estimate: Estimate, inputs: int, share: float, network: Network, block: Block
) -> list[Residuals]:
    """The rows are in random order, so the first are a fair sample."""
    rows = block[np.arange(int(np.ceil(share * len(block))))]
    assert rows.labels is not None
    x = scipy.sparse.csr_array(rows.dense[:, :inputs])
    if rows.sparse is not None and inputs > x.shape[1]:
        shape = len(rows), network.sizes[0] - x.shape[1]
        sparse = scipy.sparse.csr_array((rows.sparse.value, rows.sparse.index, rows.sparse.start), shape)
        x = scipy.sparse.hstack([x, sparse[:, : inputs - x.shape[1]]], format="csr")
    means = estimate.means(logits(network, rows)).astype(np.float64)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return [Residuals(x, means, rows.labels - means, weights)]


def _design(rows: Residuals, knots: Array) -> Any:
    """A bias unit, the inputs, and a ramp from each knot of the prediction to the next."""
    ramps = np.clip((rows.means[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    return scipy.sparse.hstack([np.ones((len(ramps), 1)), rows.x, ramps], format="csr", dtype=np.float64)


def _gamma_regression(x: Any, sizes: Array, penalties: Array) -> Array:
    """θ for which exp(x θ) is the expected size. With this link the Fisher information is xᵀx at every step."""
    theta = np.zeros(x.shape[1])
    theta[0] = np.log((sizes.mean() if len(sizes) else 1) + 1e-9)
    dense = x.astype(np.float32).toarray()
    information = scipy.linalg.cho_factor(
        (dense.T @ dense) * (1 + 1e-4 * np.eye(len(theta))) + np.diag(penalties)
    )
    for _ in range(STEPS):
        ratios = np.minimum(sizes / np.exp(np.clip(x @ theta, -30, 30)), MOST_RATIO)
        theta += scipy.linalg.cho_solve(information, x.T @ (ratios - 1) - penalties * theta)
    return theta
