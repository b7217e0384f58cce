"""What is done to each unit: g(z), its derivative and its loss, as loops over whole tiles, in place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float32
from numba.extending import overload

from nncore.compiled import vectorised
from nncore.network.theta import Array

# A Python float would widen float32 arithmetic to float64.
ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
LINEAR, SIGMOID, TANH, RELU = range(4)
KINDS = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}


def _decay(x: Any) -> Any:
    """e⁻ˣ for x ≥ 0."""
    return math.exp(-x)


def _log1p(x: Any) -> Any:
    """log(1 + x) for 0 ≤ x ≤ 1."""
    return math.log1p(x)


def _decay32(x: Any) -> Any:
    """The same to float32's precision, from arithmetic that runs in SIMD lanes, as libm's does not."""
    f = np.float32
    n = np.rint(x * f(-1 / math.log(2)))
    r = n * f(-math.log(2)) - x
    series = ONE + r * (
        ONE + r * (f(1 / 2) + r * (f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720)))))
    )
    power = np.int32(np.int32(n + f(127)) << np.int32(23)).view(np.float32)
    return ZERO if x > f(87) else series * power


def _log1p32(x: Any) -> Any:
    """2 artanh(x / (2 + x)), by its series."""
    f = np.float32
    s = x / (TWO + x)
    t = s * s
    return (
        TWO
        * s
        * (
            ONE
            + t
            * (f(1 / 3) + t * (f(1 / 5) + t * (f(1 / 7) + t * (f(1 / 9) + t * (f(1 / 11) + t * f(1 / 12))))))
        )
    )


def _by_precision(double: Callable[[Any], Any], single: Callable[[Any], Any]) -> None:
    def choose(x: Any) -> Any:
        return single if x == float32 else double

    overload(double, jit_options={"fastmath": {"contract"}, "error_model": "numpy"}, strict=False)(choose)


_by_precision(_decay, _decay32)
_by_precision(_log1p, _log1p32)


@vectorised
def sigmoid(z: Any) -> Any:
    """g(z) = 1 / (1 + e⁻ᶻ), exact in both tails."""
    e = _decay(abs(z))
    return (ONE if z >= 0 else e) / (ONE + e)


@vectorised
def softplus(z: Any) -> Any:
    """log(1 + eᶻ) = −log(1 − g(z))."""
    return (z if z > 0 else ZERO) + _log1p(_decay(abs(z)))


@vectorised
def activate(z: Array, bias: Array, kind: int) -> None:
    """z ← g(z + bias). The bias is repeated over several rows, so that narrow layers fill the lanes too."""
    flat = z.reshape(-1)
    repeated = np.empty((max(1, 512 // len(bias)), len(bias)), z.dtype)
    for i in range(len(repeated)):
        for j in range(len(bias)):
            repeated[i, j] = bias[j]
    b = repeated.reshape(-1)
    for start in range(0, len(flat), len(b)):
        run = flat[start : start + len(b)]
        if kind == SIGMOID:
            for j in range(len(run)):
                run[j] = sigmoid(run[j] + b[j])
        elif kind == TANH:
            for j in range(len(run)):
                run[j] = TWO * sigmoid(TWO * (run[j] + b[j])) - ONE
        elif kind == RELU:
            for j in range(len(run)):
                run[j] = ZERO if run[j] + b[j] < 0 else run[j] + b[j]
        else:
            for j in range(len(run)):
                run[j] += b[j]


@vectorised
def times_slope(delta: Array, activations: Array, kind: int) -> None:
    """δ ← δ ∘ g′(z), from a = g(z)."""
    d, a = delta.reshape(-1), activations.reshape(-1)
    if kind == SIGMOID:
        for j in range(len(d)):
            d[j] *= a[j] * (ONE - a[j])
    elif kind == TANH:
        for j in range(len(d)):
            d[j] *= ONE - a[j] * a[j]
    else:
        for j in range(len(d)):
            d[j] = d[j] if a[j] > 0 else ZERO


@vectorised
def logistic_loss(logits: Array, targets: Array) -> None:
    """y ← −y log h − (1 − y) log(1 − h), from z alone; and z ← h − y, its derivative."""
    z, y = logits.reshape(-1), targets.reshape(-1)
    for j in range(len(z)):
        zj, yj = z[j], y[j]
        y[j] = zj * ((ONE if zj > 0 else ZERO) - yj) + softplus(-abs(zj))
        z[j] = sigmoid(zj) - yj


@vectorised
def log_sigmoid(logits: Array) -> None:
    """z ← log g(z)."""
    z = logits.reshape(-1)
    for j in range(len(z)):
        z[j] = -softplus(-z[j])


@vectorised
def sum_of_squares(matrix: Array) -> float:
    """In float64, with no copy."""
    values, total = matrix.reshape(-1), 0.0
    for j in range(len(values)):
        total += np.float64(values[j]) * np.float64(values[j])
    return total
