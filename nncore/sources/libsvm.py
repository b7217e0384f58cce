"""LIBSVM: a label, then index:value pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nncore.errors import MAX_FEATURES, UserError
from nncore.features.buffers import from_numpy
from nncore.kernels.compiler import compiled
from nncore.sources.cells import BadCell, spread
from nncore.sources.convert import SPARSE
from nncore.sources.piece import Asked, Chunk
from nncore.sources.table import sparse_rows
from nncore.sources.text import TextPiece, lines

Array = NDArray[Any]

_SPACE, _HASH, _POINT, _ZERO, _NINE, _COLON, _Q, _PLUS, _MINUS, _E = b" #.09:q+-e"
_POWERS = 10.0 ** np.arange(309)


@dataclass(frozen=True, kw_only=True)
class LibsvmPiece(TextPiece):
    untyped: ClassVar[bool] = True
    label: ClassVar[str] = "label"
    comment: ClassVar[bytes] = b"#"

    def schema(self) -> pa.Schema:
        return pa.schema({"label": pa.string(), "features": SPARSE})

    def parse(self, data: bytes, first_row: int, rows: int, asked: Asked) -> Chunk:
        codes, (starts, ends) = np.frombuffer(data, np.uint8), lines(data, comment=self.comment)
        # The shortest pair is " 1:1". Pages that are never written are never allocated.
        indices, values = np.empty(len(data) // 4 + 1, np.int32), np.empty(len(data) // 4 + 1)
        offsets, label_offsets, labels, faults = _parse(codes, starts, ends, indices, values)
        label = pa.StringArray.from_buffers(rows, pa.py_buffer(label_offsets), pa.py_buffer(labels))
        labels[: label_offsets[-1]].tobytes().decode()
        features = sparse_rows(offsets, indices[: offsets[-1]], values[: offsets[-1]])
        bad: Sequence[BadCell] = [
            self._fault(data[faults[row] : faults[row] + 200], first_row, row)
            for row in np.flatnonzero(faults >= 0).tolist()
        ]
        if bad:
            features = spread(features.filter(from_numpy(faults < 0)), faults < 0)
        return Chunk(first_row, rows, {"label": label, "features": features}, bad)

    def _fault(self, text: bytes, first_row: int, row: int) -> BadCell:
        pair = text.split()[0]
        index, colon, _ = pair.partition(b":")
        if colon and index.isdigit() and int(index) > MAX_FEATURES:
            raise UserError(
                f"{self.file.url}, row {first_row + row + 1}: the index {int(index)} is over the limit of "
                f"{MAX_FEATURES:,} features. Number the features without gaps, or hash them into fewer."
            )
        return BadCell(
            row, "features", pair.decode(errors="replace"), "is not an index, a colon and a finite number"
        )


@compiled
def _number_at(text: Array, at: np.uint64) -> tuple[float, np.uint64]:
    """The number at a place, or NaN, and where it ends. Up to 15 digits it is the nearest float64."""
    one = np.uint64(1)
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += np.uint64(text[at] == _MINUS or text[at] == _PLUS)
    mantissa, exponent, digits, fraction = 0, 0, 0, 0
    while _ZERO <= text[at] <= _NINE or (text[at] == _POINT and not fraction):
        if text[at] == _POINT:
            fraction = 1
        elif mantissa < 10**17:
            mantissa, exponent, digits = 10 * mantissa + (text[at] - _ZERO), exponent - fraction, digits + 1
        else:
            exponent += 1 - fraction
        at += one
    if text[at] | 32 == _E:
        direction, power = -1 if text[at + one] == _MINUS else 1, 0
        first = at = at + np.uint64(2 if text[at + one] == _MINUS or text[at + one] == _PLUS else 1)
        while _ZERO <= text[at] <= _NINE:
            power, at = min(10 * power + (text[at] - _ZERO), 9999), at + one
        digits, exponent = digits if at > first else 0, exponent + direction * power
    if not digits or exponent > 308:
        return np.nan, at
    if exponent < -308:
        return sign * mantissa / _POWERS[308] / _POWERS[min(-exponent - 308, 308)], at
    return sign * (mantissa / _POWERS[-exponent] if exponent < 0 else mantissa * _POWERS[exponent]), at


@compiled
def _parse(
    text: Array, starts: Array, ends: Array, indices: Array, values: Array
) -> tuple[Array, Array, Array, Array]:
    """Fill `indices` and `values`. Return their offsets, the labels as text, and where each row goes wrong.

    Each row is followed by a line break, which ends every inner loop. Places are unsigned, which spares
    each look-up a test for a negative index.
    """
    one = np.uint64(1)
    offsets, label_offsets = np.zeros(len(starts) + 1, np.int32), np.zeros(len(starts) + 1, np.int32)
    labels, faults = np.empty(len(text), np.uint8), np.full(len(starts), -1)
    count, written = np.uint64(0), 0
    for row in range(len(starts)):
        at, end = np.uint64(starts[row]), np.uint64(ends[row])
        while at < end and text[at] <= _SPACE:
            at += one
        word = at
        while text[word] > _SPACE and text[word] != _COLON and text[word] != _HASH:
            word += one
        while at < word and text[word] != _COLON:  # A row may have no label.
            labels[written] = text[at]
            written, at = written + 1, at + one
        while at < end and text[at] != _HASH:
            if text[at] <= _SPACE:
                at += one
            elif text[at] == _Q and text[at : at + np.uint64(4)].sum() == 376:  # qid:
                while text[at] > _SPACE:
                    at += one
            else:
                word, index = at, 0
                while _ZERO <= text[at] <= _NINE and index <= MAX_FEATURES:
                    index, at = 10 * index + (text[at] - _ZERO), at + one
                value = np.nan
                if at > word and text[at] == _COLON and index <= MAX_FEATURES:
                    value, at = _number_at(text, at + one)
                if not np.isfinite(value) or (text[at] > _SPACE and text[at] != _HASH):
                    faults[row] = word
                    break
                indices[count], values[count] = index, value
                count += one
        offsets[row + 1], label_offsets[row + 1] = count, written
    return offsets, label_offsets, labels, faults
