"""How good the default classifier is and how soon it is there, beside CatBoost and LightGBM.

python benchmarks/quality.py [TABLE...]
"""

import harness  # noqa: F401  # isort: skip  # It clears the BLAS settings before NumPy loads.

import logging
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np

import tables
from nncore.arrays.connect import engine_for
from nncore.evaluation.labelled import Source
from nncore.run import Run
from nncore.sources import table_pieces
from nncore.spec import Train
from nncore.training.fit import Fitting, fit


class Result(NamedTuple):
    #: The log loss of each test row.
    losses: np.ndarray
    accuracy: float
    cpu_seconds: float
    #: What the contender says of itself.
    metrics: dict | None

    def __str__(self):
        return f"{self.losses.mean():.4f} / {self.accuracy:.1%} / {self.cpu_seconds:.1f} s"


def features(table):
    return table.drop_columns("y").to_pandas(strings_to_categorical=True)


# A contender trains on a table. It returns its classes, a function that gives their probabilities, and its metrics.


def thetapipe(train):
    with engine_for() as engine:
        fitted = fit(Fitting(Source.of_table(train), Train(label="y"), engine, Run()))
    model = fitted.model

    def predict(test):
        batches = (batch for piece in table_pieces(test) for batch in piece.read(model.specs))
        return np.vstack([model.score(batch.columns).probabilities for batch in batches])

    return model.target.classes.to_pylist(), predict, fitted.record["metrics"]


def catboost(train):
    from catboost import CatBoostClassifier

    def frame(table):  # It takes no missing category.
        x = features(table)
        return x.assign(**{name: x[name].astype(object).fillna("") for name in categories})

    categories = [*features(train.slice(0, 1)).select_dtypes("category")]
    classes, codes = np.unique(train["y"].to_numpy(), return_inverse=True)
    peer = CatBoostClassifier(cat_features=categories, verbose=False, allow_writing_files=False)
    peer.fit(frame(train), codes)
    return classes.tolist(), lambda test: peer.predict_proba(frame(test)), None


def lightgbm(train):
    """It stops early on a tenth of the rows."""
    from lightgbm import LGBMClassifier, early_stopping
    from sklearn.model_selection import train_test_split

    def frame(table):  # It refuses some characters in the names of columns.
        return features(table).set_axis([f"c{k}" for k in range(table.num_columns - 1)], axis=1)

    classes, codes = np.unique(train["y"].to_numpy(), return_inverse=True)
    x, held_x, y, held_y = train_test_split(
        frame(train), codes, test_size=0.1, stratify=codes, random_state=0
    )
    peer = LGBMClassifier(n_estimators=5000, learning_rate=0.05, verbose=-1)
    peer.fit(x, y, eval_set=[(held_x, held_y)], callbacks=[early_stopping(50, verbose=False)])
    return classes.tolist(), lambda test: peer.predict_proba(frame(test)), None


def measured(contender, data):
    began = time.process_time()
    classes, predict, metrics = contender(data.train)
    seconds, probabilities = time.process_time() - began, predict(data.test)
    codes = np.array([classes.index(label) for label in data.test["y"].to_pylist()])
    losses = -np.log(probabilities[np.arange(len(codes)), codes].astype(float).clip(1e-15))
    return Result(losses, np.mean(probabilities.argmax(axis=1) == codes), seconds, metrics)


def geometric_mean(values):
    return np.exp(np.mean(np.log(values)))


def summary(title, rows):
    """Each row holds the results of thetapipe, CatBoost and LightGBM on one table."""
    own, *peers = zip(*rows, strict=True)
    print(f"- {title} ({len(rows)}).")
    for name, results in zip(("CatBoost", "LightGBM"), peers, strict=True):
        pairs = list(zip(own, results, strict=True))
        losses = [a.losses.mean() / b.losses.mean() for a, b in pairs]
        seconds = np.median([a.cpu_seconds / b.cpu_seconds for a, b in pairs])
        print(
            f"  Log loss is {geometric_mean(losses):.3f} of {name}'s and at worst {max(losses):.3f}; "
            f"CPU time is {seconds:.2f} of it."
        )
    bias = geometric_mean([each.metrics["log_loss"] / each.losses.mean() for each in own])
    print(
        f"  The reported log loss is {bias:.3f} of the tested one, and its interval holds on {sum(map(covered, own))}."
    )


def covered(result):
    """Whether the stated 95% interval holds the test rows' log loss, allowing for that figure's own error."""
    low, high = result.metrics["log_loss_interval"]
    reach = np.hypot((high - low) / 2, 1.96 * result.losses.std() / np.sqrt(len(result.losses)))
    return bool(abs(result.metrics["log_loss"] - result.losses.mean()) <= reach)


def defaults(names):
    print("| Data | Rows | Reported | thetapipe | CatBoost | LightGBM |\n|---|--:|---|---|---|---|")
    rows = {}
    for name in names:
        data = tables.load(name)
        # The compiled loops are loaded off the clock.
        thetapipe(data.train.take(np.linspace(0, len(data.train) - 1, 300, dtype=int)))
        contenders = [thetapipe] if name in tables.MATRICES else [thetapipe, catboost, lightgbm]
        results = [measured(contender, data) for contender in contenders]
        low, high = results[0].metrics["log_loss_interval"]
        cells = [f"{(low + high) / 2:.3f} ± {(high - low) / 2:.3f}", *map(str, results), "", ""][:4]
        print(f"| {name} | {len(data.train):,} |", " | ".join(cells), "|", flush=True)
        rows[name] = results
    print()
    groups = {"Tuned on": tables.TUNED, "Not tuned on": tables.UNSEEN, "All": tables.TUNED + tables.UNSEEN}
    for title, group in groups.items():
        if chosen := [rows[name] for name in group if name in rows]:
            summary(title, chosen)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("thetapipe").setLevel(logging.ERROR)
    defaults(sys.argv[1:] or tables.TUNED + tables.UNSEEN + tables.MATRICES)
