"""What is done to each unit: g(z), its derivative and its loss, as loops over whole tiles, in place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float32
from numba.extending import overload

from nncore.kernels.compiler import always_inline, compiled, vectorised
from nncore.kernels.shapes import Array, require
from nncore.kernels.simd import as_exponent, at_least, at_most, exact_exp, load, store

# A Python float would widen float32 arithmetic to float64.
ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
SIGMOID, TANH, RELU = range(3)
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
    """The same to float32's precision, as 2ⁿ · eʳ, in SIMD arithmetic. Out of range it is 0 or infinite.

    With NumPy's exponential in its place, scoring a table takes 16% longer.
    """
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

    options = {"fastmath": {"contract"}, "error_model": "numpy"}
    overload(double, jit_options=options, strict=False)(choose)


_by_precision(_decay, _decay32)
_by_precision(_log1p, _log1p32)


@always_inline
def _sigmoid(z: Any) -> Any:
    """g(z) = 1 / (1 + e⁻ᶻ), exact in both tails."""
    return ONE / (ONE + _decay(z))


@vectorised
def _softplus(z: Any) -> Any:
    """log(1 + eᶻ) = −log(1 − g(z))."""
    return (z if z > 0 else ZERO) + _log1p(_decay(abs(z)))


def _flat(first: Array, *others: Array) -> list[Array]:
    """Views of arrays of one shape and type as vectors, through which a loop can write to them."""
    arrays = first, *others
    require(
        all(a.flags.c_contiguous and (a.shape, a.dtype) == (first.shape, first.dtype) for a in arrays),
        *arrays,
    )
    return [array.reshape(-1) for array in arrays]


def add_bias(z: Array, bias: Array) -> Array:
    """z += bias, in each row. NumPy takes several times as long over short rows."""
    require(z.ndim == 2 and bias.shape == z.shape[1:], z, bias)
    _add_bias(z, bias)
    return z


@vectorised
def _add_bias(z: Array, bias: Array) -> None:
    for i in range(len(z)):
        for j in range(z.shape[1]):
            z[i, j] += bias[j]


def activate(z: Array, activation: str = "sigmoid") -> Array:
    """g(z), in the place of z."""
    _activate(_flat(z)[0], KINDS[activation])
    return z


@compiled
def _activate(z: Array, kind: int) -> None:
    if kind == SIGMOID:
        whole = len(z) - len(z) % 32
        for j in range(0, whole, 32):
            store(z, j, _sigmoid(load(z, j, 32)))
        for j in range(whole, len(z)):
            store(z, j, _sigmoid(load(z, j, 1)))
    elif kind == TANH:
        for j in range(len(z)):
            z[j] = TWO * _sigmoid(TWO * z[j]) - ONE
    else:
        for j in range(len(z)):
            z[j] = at_least(z[j], ZERO)


def times_slope(delta: Array, a: Array, activation: str = "sigmoid") -> Array:
    """δ ∘ g′(z), from a = g(z), in the place of δ."""
    errors, activations = _flat(delta, a)
    _times_slope(errors, activations, KINDS[activation])
    return delta


@vectorised
def _times_slope(d: Array, a: Array, kind: int) -> None:
    if kind == SIGMOID:
        for j in range(len(d)):
            d[j] *= a[j] * (ONE - a[j])
    elif kind == TANH:
        for j in range(len(d)):
            d[j] *= ONE - a[j] * a[j]
    else:
        for j in range(len(d)):
            d[j] = d[j] if a[j] > 0 else ZERO


def logistic_loss(z: Array, y: Array) -> tuple[Array, Array]:
    """−y log h − (1 − y) log(1 − h) in the place of y, and h − y in the place of z, where h = g(z)."""
    _logistic_loss(*_flat(z, y))
    return y, z


@vectorised
def _logistic_loss(z: Array, y: Array) -> None:
    for j in range(len(z)):
        zj, yj = z[j], y[j]
        y[j] = zj * ((ONE if zj > 0 else ZERO) - yj) + _softplus(-abs(zj))
        z[j] = _sigmoid(zj) - yj


def log_sigmoid(z: Array) -> Array:
    """log g(z), in the place of z."""
    _log_sigmoid(*_flat(z))
    return z


@vectorised
def _log_sigmoid(z: Array) -> None:
    for j in range(len(z)):
        z[j] = -_softplus(-z[j])
