"""dask-ml on threads, each with one BLAS thread. Categories are read as dictionaries and coded in pandas."""

import json
import time
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pyarrow.parquet as pq
from common import main, row_groups, write_scores
from dask_ml.wrappers import Incremental, ParallelPostFit
from threadpoolctl import threadpool_limits

#: After so many epochs the peer gives up.
EPOCHS = 3


def _read(known, file, group):
    frame = pq.ParquetFile(file, read_dictionary=list(known)).read_row_group(group).to_pandas()
    return frame.assign(**{name: frame[name].cat.set_categories(v).cat.codes for name, v in known.items()})


def _parts(data, known):
    return [dask.delayed(partial(_read, known))(*place) for place in row_groups(data)]


def score(data, model, out):
    parts = _parts(data, json.loads((model / "columns.json").read_text())["categories"])
    wrapper = ParallelPostFit(joblib.load(model / "codes.joblib"), predict_proba_meta=np.empty((1, 2), "f"))
    scores = wrapper.predict_proba(dd.from_delayed(parts, verify_meta=False)).to_delayed(optimize_graph=False)
    write = dask.delayed(lambda k, frame, p: write_scores(out / f"{k}.parquet", {"id": frame.id}, p))
    with threadpool_limits(1):
        dask.compute([write(k, *pair) for k, pair in enumerate(zip(parts, scores.ravel(), strict=True))])


def train(data, test, goal, factor, out):
    """Adam with a falling rate, down to `factor` times thetapipe's log loss.

    It looks at the test loss, off the clock, ten times an epoch.
    """
    from sklearn.metrics import log_loss
    from sklearn.neural_network import MLPClassifier

    first = pq.ParquetFile(next(data.iterdir())).read_row_group(0).to_pandas()
    known = {name: sorted(first[name].unique()) for name in first.filter(regex="^c")}
    numbers = list(first.filter(regex="^n"))
    mean, spread = first[numbers].mean().to_numpy("f"), first[numbers].std().to_numpy("f")
    starts = np.cumsum([len(numbers), *map(len, known.values())])

    def encode(frame):
        x = np.zeros((len(frame), starts[-1]), np.float32)
        x[:, : len(numbers)] = (frame[numbers].to_numpy() - mean) / spread
        for start, name in zip(starts, known, strict=False):
            x[np.arange(len(x)), start + frame[name].to_numpy(np.intp)] = 1
        return x, frame.y.to_numpy()

    def arrays(part):
        x, y = dask.delayed(encode, nout=2)(part)
        return da.from_delayed(x, (np.nan, starts[-1]), "f"), da.from_delayed(y, (np.nan,), "i8")

    x_test, y_test = encode(_read(known, *row_groups(test)[0]))
    wanted = json.loads(goal.read_text())["log_loss"] * float(factor.name)
    parts = [arrays(part) for part in _parts(data, known)]
    legs = [
        [da.concatenate(side) for side in zip(*parts[k::10], strict=True)] for k in range(min(10, len(parts)))
    ]
    # The files are in random order already, so shuffling would only cost time.
    mlp = MLPClassifier([64], batch_size=1024, learning_rate_init=0.01, shuffle=False, random_state=0)
    model, untimed = Incremental(mlp, shuffle_blocks=False), 0
    for turn in range(EPOCHS * len(legs)):
        legs[turn % len(legs)] = x, y = dask.persist(*legs[turn % len(legs)])
        model.partial_fit(x, y, classes=[0, 1])
        model.estimator_._optimizer.learning_rate_init = 0.01 / (turn + 2)
        started = time.perf_counter()
        loss = log_loss(y_test, model.estimator_.predict_proba(x_test))
        untimed += time.perf_counter() - started
        if loss <= wanted:
            break
    out.mkdir()
    joblib.dump(model.estimator_, out / "mlp.joblib")
    note = f"{(turn + 1) / len(legs):.1f} epochs" + ("" if loss <= wanted else ", and gave up")
    print(json.dumps({"log_loss": loss, "untimed": untimed, "note": note}))


main(score, train)
