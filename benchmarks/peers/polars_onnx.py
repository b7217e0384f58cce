"""Score a table with Polars and ONNX Runtime: DATA MODEL OUT.

Polars streams the files and hands its batches to several threads at once. Each runs the graph on one
core, over tiles that stay in cache.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl

TILE = 1024

data, model, out = map(Path, sys.argv[1:])
numbers, categories = json.loads((model / "columns.json").read_text()).values()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model / "model.onnx", options)


def predict(batch):
    x = batch.select(numbers).to_numpy(order="fortran").T
    inputs = {"x": x} | {name: batch[name].to_numpy() for name in categories}
    p = np.empty(len(batch), np.float32)
    for top in range(0, len(p), TILE):
        tile = {name: np.ascontiguousarray(rows[..., top : top + TILE]) for name, rows in inputs.items()}
        p[top : top + TILE] = session.run(None, tile)[0][:, 0]
    return pl.DataFrame({"id": batch["id"], "p": p})


if next(data.iterdir()).suffix == ".csv":
    types = {"id": pl.Int64} | dict.fromkeys(numbers, pl.Float32)
    rows = pl.scan_csv(data / "*.csv", schema_overrides=types, infer_schema=False)
else:
    rows = pl.scan_parquet(data / "*.parquet")
codes = [
    pl.col(name).cast(pl.Enum(values), strict=False).to_physical().cast(pl.Int32).fill_null(len(values))
    for name, values in categories.items()
]
p = pl.col("p")
out.mkdir()
(
    rows.select("id", *numbers, *codes)
    .map_batches(
        predict,
        schema={"id": pl.Int64, "p": pl.Float32},
        streamable=True,
        projection_pushdown=False,
    )
    .select(
        "id",
        prediction=(p >= 0.5).cast(pl.Int64),
        probability_0=1 - p,
        probability_1=p,
        model_version=pl.lit(1, pl.Int32),
        scored_at=datetime.now(UTC),
    )
    .sink_parquet(out / "scores.parquet", compression="uncompressed", statistics=False)
)
