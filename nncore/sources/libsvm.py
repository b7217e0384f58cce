"""LIBSVM: a label, then index:value pairs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from nncore.errors import MAX_FEATURES, UserError
from nncore.features.buffers import from_numpy
from nncore.kernels.libsvm import parse_lines
from nncore.sources.batch import Batch
from nncore.sources.cells import QUOTED, BadCell, spread
from nncore.sources.convert import SPARSE
from nncore.sources.piece import Asked
from nncore.sources.table import sparse_rows
from nncore.sources.text import TextPiece, lines


@dataclass(frozen=True, kw_only=True)
class LibsvmPiece(TextPiece):
    untyped: ClassVar[bool] = True
    label: ClassVar[str] = "label"
    comment: ClassVar[bytes] = b"#"

    def schema(self) -> pa.Schema:
        return pa.schema({"label": pa.string(), "features": SPARSE})

    def parse(self, data: bytes, first_row: int, rows: int, asked: Asked) -> Batch:
        codes, (starts, ends) = np.frombuffer(data, np.uint8), lines(data, comment=self.comment)
        pairs, (label_offsets, labels), faults = parse_lines(codes, starts, ends)
        label = pa.StringArray.from_buffers(rows, pa.py_buffer(label_offsets), pa.py_buffer(labels))
        labels[: label_offsets[-1]].tobytes().decode()  # This raises unless the labels are UTF-8.
        features = sparse_rows(*pairs)
        bad = [
            self._fault(data[faults[row] : faults[row] + QUOTED], first_row, row)
            for row in np.flatnonzero(faults >= 0).tolist()
        ]
        if bad:
            features = spread(features.filter(from_numpy(faults < 0)), faults < 0)
        return Batch(first_row, rows, {"label": label, "features": features}, bad)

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
