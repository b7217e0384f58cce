"""pandas and scikit-learn. Its encoders hold the GIL, so the large jobs run in a process for each core."""

import json
from functools import cache

import joblib
import numpy as np
from common import CORES, main, row_groups, write_scores

#: Rows at a time, so that what the Pipeline makes of them stays small.
BATCH = 16_384
_load = cache(joblib.load)


def _on_processes(function, tasks):
    with joblib.parallel_config("multiprocessing"):  # Forked, so that scikit-learn is imported once.
        joblib.Parallel(CORES)(joblib.delayed(_serially)(function, *task) for task in tasks)


def _serially(function, *arguments):
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        function(*arguments)


def _predict(path, x):
    return np.concatenate([_load(path).predict_proba(x[k : k + BATCH]) for k in range(0, x.shape[0], BATCH)])


def _group(file, group, model, out):
    import pyarrow.parquet as pq

    known = {}
    if model.stem == "codes":
        known = json.loads(model.with_name("columns.json").read_text())["categories"]
    frame = pq.ParquetFile(file, read_dictionary=list(known)).read_row_group(group).to_pandas()
    frame = frame.assign(**{name: frame[name].cat.set_categories(v).cat.codes for name, v in known.items()})
    p = _predict(model, frame.text if "text" in frame else frame)
    write_scores(out / f"{group}-{file.name}", {"id": frame.id}, p)


def parquet(data, model, out):
    _load(model)
    _on_processes(_group, [(*place, model, out) for place in row_groups(data)])


def _lines(file, model, out):
    import pyarrow as pa
    from sklearn.datasets import load_svmlight_file

    x, _ = load_svmlight_file(
        file, n_features=len(_load(model).coefs_[0]), dtype=np.float32, zero_based=False
    )
    keys = {"source_file": pa.repeat(file.name, x.shape[0]), "source_row": np.arange(x.shape[0])}
    write_scores(out / f"{file.stem}.parquet", keys, _predict(model, x))


def libsvm(data, model, out):
    _load(model)
    _on_processes(_lines, [(file, model, out) for file in sorted(data.iterdir())])


def _small(data):
    import pandas as pd

    return pd.read_csv(next(data.iterdir()))


def train(data, out):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(r"^n")),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), make_column_selector(r"^c")),
    )
    mlp = MLPClassifier([64], learning_rate_init=0.01, early_stopping=True, random_state=0)
    frame = _small(data)
    out.mkdir()
    joblib.dump(make_pipeline(encoder, mlp).fit(frame, frame.y), out / "pipeline.joblib")


def evaluate(data, model):
    from sklearn import metrics

    frame = _small(data)
    p = _load(model).predict_proba(frame)[:, 1]
    report = metrics.classification_report(frame.y, p >= 0.5, output_dict=True)
    losses = {"log_loss": metrics.log_loss(frame.y, p), "auc": metrics.roc_auc_score(frame.y, p)}
    print(json.dumps(report | losses))


def score(data, model, out):
    frame = _small(data)
    write_scores(out / "scores.parquet", {"id": frame.id}, _load(model).predict_proba(frame))


if __name__ == "__main__":
    main(parquet, libsvm, train, evaluate, score)
