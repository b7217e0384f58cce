"""ONNX Runtime on pixels, and the two limits: reading and writing alone, and the matrix product alone."""

import json
import sys
import time

import numpy as np
import pyarrow.parquet as pq
from common import CORES, main, on_threads, row_groups, write_scores

TILE = 1024


class _NoPandas:
    """PyArrow imports pandas wherever it is installed, slowly and for nothing."""

    def find_spec(self, name, *_):
        if name == "pandas":
            raise ImportError(name)


sys.meta_path.insert(0, _NoPandas())


def _read(file, group):
    words = [field.name for field in pq.read_schema(file) if field.type == "string"]
    source = pq.ParquetFile(file, read_dictionary=words)
    names = [name for name in source.schema_arrow.names if name != "y"]
    return source.read_row_group(group, names, use_threads=False).combine_chunks().to_batches()[0]


def _read_with_polars(file, group):
    import polars as pl

    footer = pq.read_metadata(file)
    *before, own = (footer.row_group(k).num_rows for k in range(group + 1))
    return (
        pl.scan_parquet(file).drop("y").slice(sum(before), own).collect().rechunk().to_arrow().to_batches()[0]
    )


def polars_pixels(data, model, out):
    guard = sys.meta_path.pop(0)
    import polars  # noqa: F401  It looks for pandas, and cannot bear an error.

    sys.meta_path.insert(0, guard)
    pixels(data, model, out, _read_with_polars)


def pixels(data, model, out, read=_read):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model / "model.onnx", options)

    def score(place):
        rows = read(*place)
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


def files_alone(data, classes, out):
    def copy(place):
        rows = _read(*place)
        p = np.zeros((len(rows), int(classes.name)), np.float32, order="F")
        write_scores(out / f"{place[1]}-{place[0].name}", {"id": rows["id"]}, p)

    on_threads(copy, row_groups(data))


def product_alone(*shape):
    """The first layer's product for so many rows, inputs and units, on a tile that is already in cache."""
    from threadpoolctl import threadpool_limits

    rows, inputs, units = (int(size.name) for size in shape)
    x, w = np.ones((TILE, inputs), np.float32), np.ones((inputs, units), np.float32)

    def multiply(_):
        z = x @ w
        for _ in range(rows // TILE // CORES - 1):
            np.matmul(x, w, out=z)

    with threadpool_limits(1):
        started = time.perf_counter()
        on_threads(multiply, range(CORES))
        print(json.dumps({"timed": time.perf_counter() - started}))


main(pixels, polars_pixels, files_alone, product_alone)
