"""thetapipe's Python calls on a DataFrame. The clock runs from `import nncore` to the call's end."""

import json
import time

import pandas as pd
from common import main


def _timed(data, call):
    frame = pd.read_csv(data) if data.suffix == ".csv" else pd.read_parquet(data)
    started = time.perf_counter()
    import nncore

    call(nncore, frame.drop(columns=["id", "y"]), frame.y)
    print(json.dumps({"timed": time.perf_counter() - started, "rows": len(frame)}))


def fit(data):
    _timed(data, lambda nncore, x, y: nncore.NetworkClassifier().fit(x, y))


def predict_proba(data, model):
    _timed(data, lambda nncore, x, y: nncore.load(str(model)).predict_proba(x))


main(fit, predict_proba)
