"""Score pixels with Polars and ONNX Runtime: DATA MODEL OUT."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from common import on_threads, row_groups, write_scores

TILE = 1024


class _NoPandas:
    """PyArrow imports pandas wherever it is installed, slowly and for nothing."""

    def find_spec(self, name, *_):
        if name == "pandas":
            raise ImportError(name)


sys.meta_path.insert(0, _NoPandas())


def _read(file, group):
    footer = pq.read_metadata(file)
    *before, own = (footer.row_group(k).num_rows for k in range(group + 1))
    return (
        pl.scan_parquet(file).drop("y").slice(sum(before), own).collect().rechunk().to_arrow().to_batches()[0]
    )


def pixels(data, model, out):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model / "model.onnx", options)

    def score(place):
        rows = _read(*place)
        tops = range(0, len(rows), TILE)
        if rows.num_columns == 2:
            x = rows["x"].flatten().to_numpy().reshape(-1, 784)
            tiles = (x[top : top + TILE] for top in tops)
        else:
            x = np.stack([column.to_numpy() for column in rows.columns[1:]])
            tiles = (np.ascontiguousarray(x[:, top : top + TILE]) for top in tops)
        p = np.concatenate([session.run(None, {"x": tile})[0] for tile in tiles])
        write_scores(out / f"{place[1]}-{place[0].name}", {"id": rows["id"]}, p)

    on_threads(score, row_groups(data))


pixels(*map(Path, sys.argv[1:]))
