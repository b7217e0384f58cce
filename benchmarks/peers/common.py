"""What the peers share: their command line, their threads, and the columns of the scores."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))


def main(*functions):
    """Call the function that the first argument names, with the others as paths."""
    {function.__name__: function for function in functions}[sys.argv[1]](*map(Path, sys.argv[2:]))


def on_threads(function, items):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(function, items))


def row_groups(data):
    import pyarrow.parquet as pq

    return [
        (file, k) for file in sorted(data.iterdir()) for k in range(pq.read_metadata(file).num_row_groups)
    ]


def write_scores(path, keys, probabilities):
    """The columns that thetapipe writes, with the quickest settings of the writer."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = keys | {"prediction": probabilities.argmax(axis=1)}
    columns |= {f"probability_{k}": p for k, p in enumerate(np.ascontiguousarray(probabilities.T))}
    table = pa.table(columns | {"model_version": np.ones(len(probabilities), np.int32)})
    table = table.append_column("scored_at", pa.repeat(pa.scalar(datetime.now(UTC)), len(table)))
    table = table.cast(pa.schema([field.with_nullable(False) for field in table.schema]))
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)
