"""What is done to each unit: g(z), its derivative and its loss, as loops over whole tiles, in place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float32
from numba.extending import overload

from nncore.kernels.compiler import always_inline, compiled, vectorised
from nncore.kernels.simd import as_exponent, at_least, at_most, exact_exp, load, store
from nncore.network.theta import Array

# A Python float would widen float32 arithmetic to float64.
ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
LINEAR, SIGMOID, TANH, RELU = range(4)
KINDS = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}
#: Polynomials, lowest power first: eʳ for |r| ≤ log(2) / 2, and log(1 + x) / s in s², where s = x / (2 + x).
_EXP = tuple(map(np.float32, [1, 0.999999708, 0.499991496, 0.166676362, 0.0418979311, 0.00829031478]))
_LOG = tuple(map(np.float32, [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9, 2 / 11, 2 / 12]))
#: Added to a float32, it leaves the nearest integer, plus the bias of an exponent, in the last bits.
_ROUNDER = np.float32(3 * 2**22 + 127)


def _decay(x: Any) -> Any:
    """e⁻ˣ, of a number or of lanes."""
    return exact_exp(ZERO - x)


def _decay32(x: Any) -> Any:
    """The same to float32's precision, as 2ⁿ · eʳ, in SIMD arithmetic. Out of range it is 0 or infinite."""
    x = at_most(at_least(x, -88.7), 88.0)
    rounded, c = x * np.float32(-1 / math.log(2)) + _ROUNDER, _EXP
    r = (rounded - _ROUNDER) * np.float32(-math.log(2)) - x
    return (c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * (c[4] + r * c[5]))))) * as_exponent(rounded)


def _log1p(x: Any) -> Any:
    """log(1 + x) for 0 ≤ x ≤ 1."""
    return math.log1p(x)


def _log1p32(x: Any) -> Any:
    s = x / (TWO + x)
    t, c = s * s, _LOG
    return s * (c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * (c[5] + t * c[6]))))))


def _by_precision(double: Callable[[Any], Any], single: Callable[[Any], Any]) -> None:
    def choose(x: Any) -> Any:
        return single if getattr(x, "dtype", x) == float32 else double

    options = {"fastmath": {"contract"}, "error_model": "numpy", "forceinline": True}
    overload(double, jit_options=options, strict=False)(choose)


_by_precision(_decay, _decay32)
_by_precision(_log1p, _log1p32)


@always_inline
def sigmoid(z: Any) -> Any:
    """g(z) = 1 / (1 + e⁻ᶻ), exact in both tails."""
    return ONE / (ONE + _decay(z))


@vectorised
def softplus(z: Any) -> Any:
    """log(1 + eᶻ) = −log(1 − g(z))."""
    return (z if z > 0 else ZERO) + _log1p(_decay(abs(z)))


@compiled
def activate(inputs: Array, kind: int) -> None:
    """z ← g(z)."""
    z = inputs.reshape(-1)
    if kind == SIGMOID:
        whole = len(z) - len(z) % 32
        for j in range(0, whole, 32):
            store(z, j, sigmoid(load(z, j, 32)))
        for j in range(whole, len(z)):
            store(z, j, sigmoid(load(z, j, 1)))
    elif kind == TANH:
        for j in range(len(z)):
            z[j] = TWO * sigmoid(TWO * z[j]) - ONE
    elif kind == RELU:
        for j in range(len(z)):
            z[j] = at_least(z[j], ZERO)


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
