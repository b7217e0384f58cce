"""How good the default regression is beside CatBoost's, and how often its 90% interval holds the label.

python benchmarks/amounts.py [TABLE...]
"""

import harness  # noqa: F401  # isort: skip  # It clears the BLAS settings before NumPy loads.

import logging
import sys
import time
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
    rmse: float
    cpu_seconds: float
    #: The share of the test rows within the interval, and the RMSE that the training reported.
    coverage: float = np.nan
    reported: float = np.nan

    def __str__(self):
        return f"{self.rmse:,.5g} / {self.cpu_seconds:.1f} s"


def rmse(predictions, test):
    return float(np.sqrt(np.mean((predictions - test["y"].to_numpy()) ** 2)))


def thetapipe(data, **settings):
    began = time.process_time()
    with engine_for() as engine:
        fitted = fit(Fitting(Source.of_table(data.train), Train(label="y", **settings), engine, Run()))
    seconds, model, y = time.process_time() - began, fitted.model, data.test["y"].to_numpy()
    scored = [
        model.score(batch.columns) for piece in table_pieces(data.test) for batch in piece.read(model.specs)
    ]
    mean, low, high = np.hstack([[each.prediction, *each.interval] for each in scored])
    return Result(
        rmse(mean, data.test), seconds, np.mean((low <= y) & (y <= high)), fitted.record["metrics"]["rmse"]
    )


def catboost(data):
    from catboost import CatBoostRegressor

    def frame(table):  # It takes no missing category.
        x = table.drop_columns("y").to_pandas()
        return x.assign(**{name: x[name].astype(object).fillna("") for name in categories})

    categories = [*data.train.drop_columns("y").to_pandas().select_dtypes(exclude=["number", "bool"])]
    began, peer = (
        time.process_time(),
        CatBoostRegressor(cat_features=categories, verbose=False, allow_writing_files=False),
    )
    peer.fit(frame(data.train), data.train["y"].to_numpy())
    seconds = time.process_time() - began
    return Result(rmse(peer.predict(frame(data.test)), data.test), seconds)


def main(names):
    print("| Data | Rows | Reported | thetapipe | CatBoost | Interval covers |\n|---|--:|--:|---|---|--:|")
    results = {}
    for name in names:
        data = tables.load_amounts(name)
        # The compiled loops are loaded off the clock.
        thetapipe(tables.Table(data.train.slice(0, 300), data.test.slice(0, 10)), task="regression")
        ours, theirs = results[name] = thetapipe(data), catboost(data)
        print(
            f"| {name} | {len(data.train):,} | {ours.reported:,.5g} | {ours} | {theirs} | {ours.coverage:.1%} |",
            flush=True,
        )
    print()
    for title, group in {
        "Tuned on": tables.TUNED_AMOUNTS,
        "Not tuned on": tables.UNSEEN_AMOUNTS,
        "All": names,
    }.items():
        if pairs := [results[name] for name in group if name in results]:
            errors, seconds = np.array([np.divide(ours[:2], theirs[:2]) for ours, theirs in pairs]).T
            print(
                f"- {title} ({len(pairs)}). RMSE is {np.exp(np.log(errors).mean()):.3f} of CatBoost's and at worst "
                f"{errors.max():.3f}; CPU time is {np.median(seconds):.2f} of it."
            )


if __name__ == "__main__":
    logging.getLogger("thetapipe").setLevel(logging.ERROR)
    main(sys.argv[1:] or [*tables.TUNED_AMOUNTS, *tables.UNSEEN_AMOUNTS])
