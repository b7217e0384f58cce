"""What the histogram of scores tells is what scikit-learn and pandas find on the rows themselves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score

from business import drawn
from samples import blobs, evaluate_job, score_job, train_job, write


def churn(seed, classes, rows=3000):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=rows)
    y = np.array(classes)[drawn(1.5 * u - 2, rng)]
    return {"id": np.arange(rows) + seed * rows, "u": u, "w": rng.integers(1, 4, rows), "y": y}


@pytest.mark.parametrize("classes", [("no", "yes"), ("stays", "leaves")])
def test_two_classes_are_judged_for_the_positive_one(tmp_path, classes):
    train_job(tmp_path, write(tmp_path / "a.parquet", churn(0, classes)), id="id", weight="w", hidden=0)
    data = write(tmp_path / "b.parquet", rows := churn(1, classes))
    scores = score_job(tmp_path, data)[1].to_pandas()
    y, p, w = rows["y"] == classes[1], scores[f"probability_{classes[1]}"].to_numpy(), rows["w"]
    for result in (
        evaluate_job(tmp_path, data),
        evaluate_job(tmp_path, data, scores=str(tmp_path / "scores")),
    ):
        top = np.argsort(-p)[: np.searchsorted(w[np.argsort(-p)].cumsum(), w.sum() / 10)]
        expected = {
            "auc": roc_auc_score(y, p, sample_weight=w),
            "average_precision": average_precision_score(y, p, sample_weight=w),
            "guess_average_precision": np.average(y, weights=w),
            "guess_accuracy": np.average(~y, weights=w),
            "flagged": np.average(p >= 0.5, weights=w),
            "true_positive_share": np.average(y & (p >= 0.5), weights=w),
        }
        assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-3)
        assert result["top_decile_lift"] == pytest.approx(10 * (w * y)[top].sum() / (w @ y), abs=0.03)
        curve = pd.DataFrame(result["curve"])
        assert 15 < len(curve) < 35 and curve.flagged.iloc[-1] == 1
        for point in curve[::4].itertuples():
            found = [f(y, p >= point.threshold, sample_weight=w) for f in (precision_score, recall_score)]
            assert [point.precision, point.recall] == pytest.approx(found, abs=2e-3)
        share, predicted, actual = map(np.array, result["calibration"].values())
        assert [share @ predicted, share @ actual] == pytest.approx(np.average([p, y], 1, w), abs=1e-3)
        assert len(share) == 10 and share @ np.abs(predicted - actual) < 0.06


def test_many_classes_get_the_mean_average_precision_and_one_class_gets_none(tmp_path):
    def rows(seed):
        return blobs(900, (0, 1, 2), seed, spread=3)

    train_job(tmp_path, write(tmp_path / "a.parquet", rows(0)), hidden=0)
    data = write(tmp_path / "b.parquet", rows(1))
    p = score_job(tmp_path, data)[1].to_pandas().filter(like="probability").to_numpy()
    result = evaluate_job(tmp_path, data)
    assert result["average_precision"] == pytest.approx(average_precision_score(rows(1)["y"], p), abs=1e-3)
    assert "flagged" not in result and result["curve"]["precision"][-1] == pytest.approx(1 / 3, abs=1e-3)
    assert evaluate_job(tmp_path, data, where="y = 1")["average_precision"] is None
