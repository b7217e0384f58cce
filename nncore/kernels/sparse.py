"""Sparse inputs. They are never made dense: a non-zero selects one column of Θ⁽¹⁾."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.kernels.compiler import always_inline, compiled, vectorised
from nncore.kernels.shapes import Array, require
from nncore.kernels.simd import load, store


@dataclass(frozen=True, eq=False)
class Sparse:
    """Compressed rows: row i holds value[k] at feature index[k], for k from start[i] up to start[i + 1]."""

    start: Array  # int64
    index: Array  # int32
    value: Array

    def __len__(self) -> int:
        return len(self.start) - 1

    @property
    def span(self) -> slice:
        """The part of `index` and `value` that these rows use."""
        return slice(self.start[0], self.start[-1])

    @property
    def nbytes(self) -> int:
        return self.start.nbytes + self.index[self.span].nbytes + self.value[self.span].nbytes

    def __getitem__(self, rows: slice | Array) -> Self:
        if isinstance(rows, slice):
            return type(self)(self.start[rows.start : rows.stop + 1], self.index, self.value)
        check_rows(self)
        require(rows.min(initial=0) >= 0, rows)
        start = np.concatenate([[0], self.start[rows + 1] - self.start[rows]]).cumsum()
        taken = type(self)(start, np.empty(start[-1], np.int32), np.empty(start[-1], self.value.dtype))
        _copy_rows(self.start, self.index, self.value, rows, start, (taken.index, taken.value))
        return taken

    def __reduce__(self) -> tuple[type[Self], tuple[Array, ...]]:
        return type(self), (self.start - self.start[0], self.index[self.span], self.value[self.span])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([[0], *(np.diff(part.start) for part in parts)]).cumsum(),
            np.concatenate([part.index[part.span] for part in parts]),
            np.concatenate([part.value[part.span] for part in parts]),
        )


def check_rows(x: Sparse, width: int = 2**31) -> None:
    """Raise unless the rows lie within `index` and `value`, and hold no input from `width` on."""
    require(len(x.index) == len(x.value) and _is_sound(x.start, x.index, width), x.start, x.index, x.value)


@compiled
def _is_sound(start: Array, index: Array, width: int) -> bool:
    sound, highest = len(start) > 0 and start[0] >= 0 and start[-1] <= len(index), np.uint32(0)
    for i in range(1, len(start)):
        sound &= start[i - 1] <= start[i]
    for k in range(np.uint64(start[0] if sound else 0), np.uint64(start[-1] if sound else 0)):
        highest = max(highest, np.uint32(index[k]))
    return bool(sound and (highest < width or start[0] == start[-1]))


@compiled
def _copy_rows(
    start: Array, index: Array, value: Array, rows: Array, at: Array, to: tuple[Array, Array]
) -> None:
    """Copy row rows[i] to place at[i]. NumPy's fancy indexing takes six times as long."""
    to_index, to_value = to
    for i, row in enumerate(rows):
        source, place, count = np.uint64(start[row]), np.uint64(at[i]), np.uint64(start[row + 1] - start[row])
        for k in range(count):
            to_index[place + k] = index[source + k]
        for k in range(count):
            to_value[place + k] = value[source + k]


def side_by_side(parts: list[Sparse]) -> Sparse:
    """Rows that hold the non-zeros of the same row of every part."""
    if len(parts) == 1:
        return parts[0]
    require(len({len(part) for part in parts}) == 1, *(part.start for part in parts))
    start = np.sum([part.start - part.start[0] for part in parts], axis=0)
    joined = Sparse(start, np.empty(start[-1], np.int32), np.empty(start[-1], parts[0].value.dtype))
    at = start[:-1].copy()
    for part in parts:
        check_rows(part)
        _copy_rows(part.start, part.index, part.value, np.arange(len(at)), at, (joined.index, joined.value))
        at += np.diff(part.start)
    return joined


def add_product(z: Array, bias: Array, x: Sparse, w: Array) -> None:
    """z += bias + x w."""
    require(z.shape == (len(x), w.shape[1]) and bias.shape == z.shape[1:], z, bias, w)
    check_rows(x, len(w))
    _add_product(z, bias, x.start, x.index, x.value, w)


@vectorised
def _add_product(z: Array, bias: Array, start: Array, index: Array, value: Array, w: Array) -> None:
    """As many units at a time as the registers hold."""
    done = _gather(z, bias, start, index, value, w, 0, 64)
    done = _gather(z, bias, start, index, value, w, done, 32)
    done = _gather(z, bias, start, index, value, w, done, 8)
    _gather(z, bias, start, index, value, w, done, 1)


@always_inline
def _gather(
    z: Array, bias: Array, start: Array, index: Array, value: Array, w: Array, first: int, lanes: int
) -> int:
    """All the rows take their turn for one group of units, so that its weights stay in cache."""
    units = z.shape[1]
    end = units - (units - first) % lanes
    for j in range(first, end, lanes):
        for i in range(len(z)):
            total = load(z, i * units + j, lanes) + load(bias, j, lanes)
            for k in range(np.uint64(start[i]), np.uint64(start[i + 1])):
                total = total + value[k] * load(w, index[k] * units + j, lanes)
            store(z, i * units + j, total)
    return int(end)


def add_transposed_product(out: Array, x: Sparse, delta: Array) -> Array:
    """out += xᵀ δ. Inputs from len(out) on are passed over."""
    require(delta.shape == (len(x), out.shape[1]), out, delta)
    check_rows(x)
    _add_transposed_product(out, x.start, x.index, x.value, delta)
    return out


@vectorised
def _add_transposed_product(out: Array, start: Array, index: Array, value: Array, delta: Array) -> None:
    done = _scatter(out, start, index, value, delta, 0, 64)
    done = _scatter(out, start, index, value, delta, done, 32)
    done = _scatter(out, start, index, value, delta, done, 8)
    _scatter(out, start, index, value, delta, done, 1)


@always_inline
def _scatter(
    out: Array, start: Array, index: Array, value: Array, delta: Array, first: int, lanes: int
) -> int:
    units = delta.shape[1]
    end = units - (units - first) % lanes
    for i in range(len(delta) if end > first else 0):
        for j in range(first, end, lanes):
            own = load(delta, i * units + j, lanes)
            for k in range(np.uint64(start[i]), np.uint64(start[i + 1])):
                if index[k] < len(out):
                    store(out, index[k] * units + j, load(out, index[k] * units + j, lanes) + value[k] * own)
    return int(end)


def gram_matrix(x: Sparse, width: int) -> Array:
    """xᵀx, for the first `width` inputs."""
    check_rows(x)
    half = np.zeros((width, width), x.value.dtype)
    _add_pairs(half, x.start, x.index, x.value)
    return np.asarray(half + half.T)


@compiled
def _add_pairs(half: Array, start: Array, index: Array, value: Array) -> None:
    for i in range(len(start) - 1):
        for p in range(start[i], start[i + 1]):
            if index[p] < len(half):
                half[index[p], index[p]] += value[p] * value[p] / 2
                for q in range(start[i], p):
                    if index[q] < len(half):
                        half[index[p], np.uint32(index[q])] += value[p] * value[q]
