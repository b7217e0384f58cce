"""What reasons cost: scoring with and without them, beside LightGBM's `pred_contrib`, in CPU time on one thread.

python benchmarks/reasons.py [TABLE...]

Both models have their default settings. Each contender starts from its rows in memory, and ends with its answers.
"""

import harness  # noqa: F401  # isort: skip  # It clears the BLAS settings before NumPy loads.

import sys
import time

import lightgbm
import numpy as np
from threadpoolctl import threadpool_limits

import tables
from nncore.arrays.connect import engine_for
from nncore.arrays.machine import keep_freed_memory
from nncore.evaluation.labelled import Source
from nncore.run import Run
from nncore.sources import table_pieces
from nncore.spec import Train
from nncore.training.fit import Fitting, fit

TABLES = ["telco", "adult", "magic", "satimage", "letter", "houses", "gems"]
#: The test rows are repeated up to so many. `pred_contrib` gets fewer, as it would take minutes.
ROWS, PEER_ROWS, REASONS = 100_000, 1000, 3


def microseconds(function, rows, runs=3):
    """For each row, in the quickest run."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times) / rows * 1e6


def repeated(table, rows):
    return table.take(np.arange(rows) % len(table)).combine_chunks()


def thetapipe(table, task):
    with engine_for() as engine:
        model = fit(Fitting(Source.of_table(table.train), Train(label="y", task=task), engine, Run())).model
    pieces = table_pieces(repeated(table.test, ROWS))

    def score(reasons):
        for piece in pieces:
            for batch in piece.read(model.specs):
                model.score(batch.columns, reasons=reasons).columns(model.target.names)

    with threadpool_limits(1):
        return model, microseconds(lambda: score(0), ROWS), microseconds(lambda: score(REASONS), ROWS)


def pred_contrib(table, task):
    train, test = (
        part.drop_columns("y").rename_columns([f"c{k}" for k in range(part.num_columns - 1)])
        for part in (table.train, repeated(table.test, PEER_ROWS))
    )
    train, test = (part.to_pandas(strings_to_categorical=True) for part in (train, test))
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    booster = kind(verbose=-1, n_jobs=1).fit(train, table.train["y"].to_numpy()).booster_
    return microseconds(lambda: booster.predict(test, pred_contrib=True, num_threads=1), PEER_ROWS, runs=1)


def main(names):
    keep_freed_memory()  # The command does so too.
    print("| Table | Layers | µs a row | With reasons | Ratio | `pred_contrib` | Times as fast |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        is_amount = name in tables.TUNED_AMOUNTS | tables.UNSEEN_AMOUNTS
        table = tables.load_amounts(name) if is_amount else tables.load(name)
        task = "regression" if is_amount else "classification"
        model, plain, ours = thetapipe(table, task)
        theirs, layers = pred_contrib(table, task), "-".join(map(str, model.network.sizes))
        figures = f"{plain:.2f} | {ours:.2f} | {ours / plain:.1f} | {theirs:,.0f} | {theirs / ours:,.0f}"
        print(f"| {name} | {layers} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or TABLES)
