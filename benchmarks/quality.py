"""How good the default model is and how soon it is there, beside its peers.

python benchmarks/quality.py [defaults] [race] [TABLE...]

Each figure is the median of three seeds. Test rows decide nothing for thetapipe. In the race, each peer
gets the best of several rates and batch sizes, chosen by its test accuracy, which favours the peers.
"""

import logging
import sys
import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tables
from nncore.arrays.connect import engine_for
from nncore.evaluation.labelled import Source
from nncore.features.buffers import matrix
from nncore.features.indexed import rows_of
from nncore.run import Run
from nncore.sources import table_pieces
from nncore.spec import Train
from nncore.training.fit import fit
from racers import PEERS, ours

SEEDS = range(3)
#: The hidden layer, and the test accuracy to reach.
RACES = {"mnist": (256, 0.977), "letter": (256, 0.955), "newsgroups": (64, 0.855)}


def features(table):
    """What a user of scikit-learn would hold: a data frame, or a matrix for pixels and words."""
    if table.column_names != ["x", "y"]:
        return table.drop_columns("y").to_pandas(strings_to_categorical=True)
    column = table["x"].combine_chunks()
    if hasattr(column.type, "list_size"):
        return matrix(column).astype(np.float32) / 255
    rows = rows_of(column)
    return scipy.sparse.csr_matrix((rows.value, rows.index, rows.start), (len(column), 130_107))


def thetapipe(data, seed):
    """As `thetapipe train` does, the gate's holdout included."""
    began = time.perf_counter()
    with engine_for() as engine:
        model = fit(Source.of_table(data.train), Train(label="y", seed=seed), engine, Run()).model
    seconds = time.perf_counter() - began
    batches = (batch for piece in table_pieces(data.test) for batch in piece.read(model.specs))
    return (
        seconds,
        model.target.classes.to_pylist(),
        np.vstack([model.score(b.columns).probabilities for b in batches]),
    )


def scikit_learn(make, data, seed):
    x, y = features(data.train), data.train["y"].to_numpy()
    classes, codes = np.unique(y, return_inverse=True)
    peer, began = make(x, seed), time.perf_counter()
    peer.fit(x, codes)
    return time.perf_counter() - began, classes.tolist(), peer.predict_proba(features(data.test))


def mlp(x, seed):
    network = MLPClassifier(early_stopping=True, random_state=seed)
    if not hasattr(x, "columns"):
        return network
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(encode, network)


def boosting(_, seed):
    return HistGradientBoostingClassifier(random_state=seed)


def measured(contender, data, seed):
    seconds, classes, probabilities = contender(data, seed)
    codes = np.array([classes.index(label) for label in data.test["y"].to_pylist()])
    accuracy = np.mean(probabilities.argmax(axis=1) == codes)
    return accuracy, log_loss(codes, probabilities, labels=range(len(classes))), seconds


def defaults(names):
    contenders = thetapipe, partial(scikit_learn, mlp), partial(scikit_learn, boosting)
    print("| Data | Rows | thetapipe | scikit-learn MLP | HistGradientBoosting |\n|---|---|---|---|---|")
    losses = []
    for name in names:
        data = tables.load(name)
        # The peers take many minutes on pixels and words, and boosting takes no sparse input.
        taking_part = contenders[:1] if data.train.column_names == ["x", "y"] else contenders
        runs = [[measured(contender, data, seed) for contender in taking_part] for seed in SEEDS]
        medians = np.median(runs, axis=0)
        cells = [f"{accuracy:.2%} / {loss:.4f} / {seconds:.2f} s" for accuracy, loss, seconds in medians]
        print(
            f"| {name} | {len(data.train):,} |", " | ".join(cells + [""] * (3 - len(cells))), "|", flush=True
        )
        losses += [medians[:, 1]] * (len(medians) == 3)
    if losses:
        print("| Mean log loss | |", " | ".join(f"{loss:.4f}" for loss in np.mean(losses, axis=0)), "|\n")


def race(names):
    print("| Data, hidden units, accuracy | thetapipe | from the raw table |", " | ".join(PEERS), "| Ratio |")
    print("|---" * (4 + len(PEERS)) + "|")
    for name in (name for name in names if name in RACES):
        (hidden, goal), data = RACES[name], tables.load(name)
        own, whole = np.median([ours(data, hidden, goal, seed) for seed in SEEDS], axis=0)
        x, test = features(data.train), features(data.test)
        if hasattr(x, "columns"):
            x, test = (((part - x.mean()) / x.std()).to_numpy(np.float32) for part in (x, test))
        classes, y = np.unique(data.train["y"].to_numpy(), return_inverse=True)
        problem = x, y, test, np.searchsorted(classes, data.test["y"].to_numpy())
        theirs = [peer.best(problem, hidden, goal, SEEDS) for peer in PEERS.values()]
        cells = [
            f"{seconds:.2f} s" if np.isfinite(seconds) else "not reached" for seconds in (own, whole, *theirs)
        ]
        print(
            f"| {name}, {hidden}, {goal:.1%} |",
            " | ".join(cells),
            f"| {min(theirs) / own:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("thetapipe").setLevel(logging.ERROR)
    parts = [part for part in (defaults, race) if part.__name__ in sys.argv] or [defaults, race]
    for part in parts:
        part(
            [name for name in sys.argv[1:] if name not in ("defaults", "race")]
            or tables.TUNED + tables.UNSEEN
        )
