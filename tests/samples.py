"""Small generated data, and the flows as one-line calls."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.arrays.connect import engine_for
from nncore.evaluation.labelled import Source
from nncore.network.theta import Network
from nncore.run import Noting, Run
from nncore.sources import as_table, table_pieces
from nncore.spec import Pipeline, Train
from nncore.training.fit import Fitting, fit
from thetapipe import flows


def blobs(rows=1200, classes=(0, 1), seed=0, columns=4, spread=1.0):
    """Columns f0, f1, ... around one centre for each class, and the label y."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(len(classes), size=rows)
    centres = 4 * np.eye(max(columns, len(classes)))[: len(classes), :columns]
    x = centres[codes] + spread * rng.normal(size=(rows, columns))
    return {f"f{j}": x[:, j] for j in range(columns)} | {"y": np.array(classes)[codes]}


def random_network(sizes, seed=0, dtype=np.float64, **units):
    network = Network.zeros(sizes, dtype, **units)
    return network.at(np.random.default_rng(seed).normal(size=len(network.flat)).astype(dtype))


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return str(path)


def fitted(columns, parent=None, run=None, memory="", **settings):
    """Train on columns in memory, whose label is y."""
    with engine_for(memory) as engine:
        source = Source.of_table(as_table(columns))
        return fit(Fitting(source, Train(label="y", **settings), engine, run or Run(), parent=parent))


def scored(model, columns):
    (piece,) = table_pieces(as_table(columns))
    (batch,) = piece.read(model.specs)
    return model.score(batch.columns)


def accuracy(model, columns):
    return np.mean(np.array(scored(model, columns).prediction.to_pylist()) == np.asarray(columns["y"]))


def heard():
    """A run that keeps its warnings."""
    return Noting(Run())


def train_job(folder, data, run=None, job=None, **settings):
    pipeline = Pipeline(
        model=str(folder / "model"), train={"data": data, "label": "y"} | settings, **job or {}
    )
    return flows.training(pipeline, run or Run())


def evaluate_job(folder, data, job=None, **settings):
    pipeline = Pipeline(model=str(folder / "model"), evaluate={"data": data} | settings, **job or {})
    return flows.evaluation(pipeline, Run())


def score_job(folder, data, out="scores", job=None, **settings):
    """The result of scoring, and the scores."""
    section = {"data": data, "out": str(folder / out)} | settings
    result = flows.scoring(Pipeline(model=str(folder / "model"), score=section, **job or {}), Run())
    return result, pq.read_table(folder / out)
