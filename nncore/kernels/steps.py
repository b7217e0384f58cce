"""The update rules of the minibatch optimizers, in place. Every matrix has one row for each input of a layer."""

from typing import Any

import numpy as np

from nncore.kernels.compiler import vectorised
from nncore.kernels.shapes import Array, require
from nncore.kernels.sparse import Sparse, check_rows

Real = np.floating
#: Adam's, as Kingma and Ba give them.
BETA1, BETA2, EPSILON = np.float32(0.9), np.float32(0.999), np.float32(1e-8)
#: RMSProp's state starts afresh in each round of some thirty steps, so both its memories are short.
MOMENTUM, MEMORY = np.float32(0.75), np.float32(0.95)


def rmsprop_step(
    u: Array,
    square: Array,
    velocity: Array,
    total: Array,
    sums: Array,
    scale: float,
    rates: Array,
    decay: Array,
    floor: float,
) -> None:
    """One step of RMSProp with momentum on the gradient scale · sums + decay · u. `total` gains the new u."""
    alike = u.shape == square.shape == velocity.shape == total.shape == sums.shape
    require(alike and len(rates) == len(decay) == len(u), u, square, velocity, total, sums, rates, decay)
    _rmsprop(u, square, velocity, total, sums, u.dtype.type(scale), rates, decay, u.dtype.type(floor))


@vectorised
def _rmsprop(
    u: Array,
    square: Array,
    velocity: Array,
    total: Array,
    sums: Array,
    scale: Real,
    rates: Array,
    decay: Array,
    floor: Real,
) -> None:
    for i in range(len(u)):
        rate, pull = rates[i], decay[i]
        for j in range(u.shape[1]):
            g = sums[i, j] * scale + pull * u[i, j]
            square[i, j] = g * g + MEMORY * (square[i, j] - g * g)
            velocity[i, j] = MOMENTUM * velocity[i, j] + g / np.sqrt(square[i, j] + floor)
            u[i, j] -= rate * velocity[i, j]
            total[i, j] += u[i, j]


def adagrad_step(
    w: Array, accumulators: Array, first: int, x: Sparse, delta: Array, rate: float, boost: float
) -> None:
    """A step for each non-zero of x from input `first` on, with one Adagrad accumulator for each input.

    accumulators[:, 1] is the penalty that each step pays. A row's δ is divided by |δ|² to the power `boost`.
    """
    require(delta.shape == (len(x), w.shape[1]) and accumulators.shape == (len(w), 2), w, accumulators, delta)
    check_rows(x, len(w))
    _adagrad(
        w, accumulators, first, x.start, x.index, x.value, delta, w.dtype.type(rate), w.dtype.type(boost)
    )


@vectorised
def _adagrad(
    w: Array,
    accumulators: Array,
    first: int,
    start: Array,
    index: Array,
    value: Array,
    delta: Array,
    rate: Real,
    power: Real,
) -> None:
    one = np.float32(1)
    for i in range(len(delta)):
        size = np.float32(0)
        for j in range(delta.shape[1]):
            size += delta[i, j] * delta[i, j]
        boost = (size + np.float32(1e-3)) ** -power
        for k in range(start[i], start[i + 1]):
            a, x = np.uint32(index[k]), value[k] * boost
            if a >= first:
                accumulators[a, 0] += x * x * size
                step = rate / np.sqrt(accumulators[a, 0])
                kept, x = one / (one + step * accumulators[a, 1]), step * x
                for j in range(delta.shape[1]):
                    w[a, j] = (w[a, j] - x * delta[i, j]) * kept


def adam_step(
    w: Array, mean: Array, square: Array, sums: Array, scale: float, decay: float, rate: float
) -> None:
    """One step of Adam on the gradient scale · sums + decay · w. Row 0, the bias, has no decay."""
    require(w.shape == mean.shape == square.shape == sums.shape, w, mean, square, sums)
    _adam(w, mean, square, sums, w.dtype.type(scale), w.dtype.type(decay), w.dtype.type(rate))


def sparse_adam_step(
    w: Array,
    mean: Array,
    square: Array,
    x: Sparse,
    delta: Array,
    penalties: Array,
    slots: Array,
    scale: float,
    rate: float,
) -> None:
    """The same on the gradient xᵀδ, for only the inputs that x holds. `slots` is scratch space that holds −1."""
    alike = w.shape == mean.shape == square.shape and len(w) == len(penalties) == len(slots)
    require(alike and delta.shape == (len(x), w.shape[1]), w, mean, square, delta, penalties, slots)
    check_rows(x, len(w))
    real = w.dtype.type
    _sparse_adam(w, mean, square, x.start, x.index, x.value, delta, penalties, slots, real(scale), real(rate))


@vectorised
def _adam_row(
    w: Array, mean: Array, square: Array, i: Any, sums: Array, k: int, scale: Real, decay: Real, rate: Real
) -> None:
    for j in range(w.shape[1]):
        g = sums[k, j] * scale + decay * w[i, j]
        mean[i, j] = g + BETA1 * (mean[i, j] - g)
        square[i, j] = g * g + BETA2 * (square[i, j] - g * g)
        w[i, j] -= rate * mean[i, j] / (np.sqrt(square[i, j]) + EPSILON)


@vectorised
def _adam(w: Array, mean: Array, square: Array, sums: Array, scale: Real, decay: Real, rate: Real) -> None:
    for i in range(len(w)):
        _adam_row(w, mean, square, i, sums, i, scale, decay * np.float32(i > 0), rate)


@vectorised
def _sparse_adam(
    w: Array,
    mean: Array,
    square: Array,
    start: Array,
    index: Array,
    value: Array,
    delta: Array,
    penalties: Array,
    slots: Array,
    scale: Real,
    rate: Real,
) -> None:
    """Sum the gradient of the inputs that the batch holds, each in a slot of its own, and step those alone."""
    most = min(start[-1] - start[0], len(w))
    inputs, sums, decay = (
        np.empty(most, np.int32),
        np.zeros((most, w.shape[1]), w.dtype),
        np.zeros(most, w.dtype),
    )
    used = 0
    for i in range(len(delta)):
        for k in range(start[i], start[i + 1]):
            if slots[index[k]] < 0:
                slots[index[k]], inputs[used] = used, index[k]
                used += 1
            slot, x = slots[index[k]], value[k]
            decay[slot] += penalties[index[k]] * scale
            for j in range(w.shape[1]):
                sums[slot, j] += x * delta[i, j]
    for slot in range(used):
        _adam_row(w, mean, square, np.int64(inputs[slot]), sums, slot, scale, decay[slot], rate)
        slots[inputs[slot]] = -1
