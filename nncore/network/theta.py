"""The Θ matrices of a network, as views of one flat vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from nncore.errors import MAX_PARAMETERS, UserError
from nncore.kernels import units
from nncore.kernels.shapes import Array as Array
from nncore.network.losses import LOSSES, Loss

Activation = Literal["sigmoid", "tanh", "relu"]
Output = Literal["sigmoid", "softmax", "linear"]


@dataclass(frozen=True, eq=False)
class Network:
    """Layers of `sizes` units, bias units not counted. `flat` is every Θ⁽ˡ⁾, unrolled column by column."""

    sizes: tuple[int, ...]
    flat: Array
    activation: Activation = "sigmoid"
    output: Output = "sigmoid"
    #: Smaller networks whose z⁽ᴸ⁾ add up to this one's, where those are quicker to compute.
    summands: tuple[Network, ...] = ()

    @cached_property
    def transposed(self) -> list[Array]:
        """Each Θ⁽ˡ⁾ transposed: row 0 is the bias, and the weights of one input lie side by side."""
        ends = np.cumsum([(s + 1) * t for s, t in pairwise(self.sizes)])
        return [
            part.reshape(-1, t)
            for part, t in zip(np.split(self.flat, ends[:-1]), self.sizes[1:], strict=True)
        ]

    @cached_property
    def thetas(self) -> list[Array]:
        """Each Θ⁽ˡ⁾, of shape s_(l+1) × (s_l + 1). Column 0 multiplies the bias unit."""
        return [w.T for w in self.transposed]

    @property
    def loss(self) -> Loss:
        return LOSSES[self.output]

    def g(self, z: Array) -> Array:
        """a = g(z), the activation of the hidden units. It overwrites z."""
        return units.activate(z, self.activation)

    def times_slope(self, delta: Array, a: Array) -> Array:
        """δ ∘ g′(z), where g′ is computed from a = g(z). It overwrites δ."""
        return units.times_slope(delta, a, self.activation)

    def at(self, flat: Array) -> Self:
        """The same layers over another flat vector: another Θ, or something shaped like Θ, such as its gradient."""
        return type(self)(self.sizes, flat, self.activation, self.output)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling would turn the cached views into copies, so only `flat` is sent to a worker.
        return _unpickled, (self.sizes, self.flat, self.activation, self.output, self.summands)

    @classmethod
    def zeros(
        cls,
        sizes: Sequence[int],
        dtype: DTypeLike,
        activation: Activation = "sigmoid",
        output: Output = "sigmoid",
    ) -> Self:
        return cls(tuple(sizes), aligned_zeros((count_parameters(sizes),), dtype), activation, output)

    @classmethod
    def of(
        cls, thetas: Sequence[Any], activation: Activation = "sigmoid", output: Output = "sigmoid"
    ) -> Self:
        """A network with these Θ matrices: in float32 if they all are, or else in float64."""
        matrices = [np.atleast_2d(theta) for theta in thetas]
        for layer, (before, after) in enumerate(pairwise(matrices), 2):
            if after.shape[1] != len(before) + 1:
                raise UserError(
                    f"Theta{layer} has {after.shape[1]} columns, but needs {len(before) + 1}: one for the bias "
                    f"unit and one for each row of Theta{layer - 1}. Is it transposed?"
                )
        dtype = np.float32 if all(theta.dtype == np.float32 for theta in matrices) else np.float64
        network = cls.zeros([matrices[0].shape[1] - 1, *map(len, matrices)], dtype, activation, output)
        for view, theta in zip(network.thetas, matrices, strict=True):
            view[:] = theta
        return network


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a 64-byte cache line, so that no load of a column of Θ⁽¹⁾ straddles two."""
    count = math.prod(shape)
    padded = np.zeros(count + 64, dtype)
    return padded[-padded.ctypes.data % 64 // padded.itemsize :][:count].reshape(shape)


def aligned(values: Array, dtype: DTypeLike | None = None) -> Array:
    """A copy that starts on a cache line."""
    copy = aligned_zeros(values.shape, dtype or values.dtype)
    copy[...] = values
    return copy


def _unpickled(sizes: tuple[int, ...], flat: Array, *rest: Any) -> Network:
    return Network(sizes, aligned(flat), *rest)


def count_parameters(sizes: Sequence[int]) -> int:
    """The number of entries in all Θ⁽ˡ⁾, if it is within the limit."""
    count = sum((s + 1) * t for s, t in pairwise(sizes))
    if count > MAX_PARAMETERS:
        raise UserError(
            f"A network of {'-'.join(map(str, sizes))} units has {count:,} parameters; the limit is "
            f"{MAX_PARAMETERS:,}. Choose fewer hidden units, or ignore the widest columns."
        )
    return count


def randomised(network: Network, rng: np.random.Generator, spread: Array) -> Network:
    """A random first Θ, at which each hidden z has a standard deviation near 1, where g is not yet flat.

    `spread` is the standard deviation of the weights of the first len(spread) inputs. The others start
    at 0, so that an input that training never sees has no effect.
    """
    fresh = network.at(aligned_zeros(network.flat.shape, network.flat.dtype))
    if len(network.sizes) == 2:
        return fresh
    first, *later = fresh.transposed
    first[1 : len(spread) + 1] = (
        rng.standard_normal((len(spread), first.shape[1]), np.float32) * spread[:, None]
    )
    gain = 4.0 if network.activation == "sigmoid" else 1.0  # The sigmoid's slope at 0 is 1/4.
    for w in later:
        w[1:] = rng.standard_normal(w[1:].shape) * (1.0 if w is later[-1] else gain) / np.sqrt(len(w))
        if network.activation == "sigmoid":
            w[0] = -0.5 * w[1:].sum(axis=0)  # This cancels the sigmoid's mean of 1/2.
    return fresh
