"""A threshold is for the positive class, however the classes are spelt."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from business import drawn
from nncore import NetworkClassifier
from nncore.errors import UserError
from samples import fitted, scored, train_job, write

QUICK = {"members": 2, "steps": 3}


def payments(no, yes, level=-3):
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 3000))
    return {"u": u, "v": v, "y": np.array([no, yes])[drawn(level + 1.5 * u, rng)]}


def flags(no, yes, level=-3, **settings):
    """Which rows are predicted as `yes`, and the record."""
    result = fitted(rows := payments(no, yes, level), **QUICK, **settings)
    return np.array(scored(result.model, rows).prediction.to_pylist()) == yes, result.record


@pytest.mark.parametrize("threshold", [0.2, "f1"])
@pytest.mark.parametrize("names", [("ok", "fraud"), ("clean", "suspect"), (2, 1)], ids=str)
def test_the_rarer_class_gets_the_flags_of_a_one(names, threshold):
    (ours, record), (plain, _) = (flags(*pair, threshold=threshold) for pair in (names, (0, 1)))
    assert record["positive"] == str(names[1]) and record["threshold"] < 0.45
    assert plain.sum() > 100 and np.mean(ours != plain) < 0.003


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("No", "Yes"), (-1, 1)], ids=str)
def test_one_true_and_yes_are_positive_even_when_they_are_common(names):
    assert flags(*names, level=2)[1]["positive"].lower() == str(names[1]).lower()


@pytest.mark.parametrize("positive", ["fraud", "ok"])
def test_positive_names_the_class(positive):
    result = fitted(rows := payments("ok", "fraud"), positive=positive, threshold=0.8, **QUICK)
    scores = scored(result.model, rows)
    chosen = np.array(scores.prediction.to_pylist()) == positive
    assert np.array_equal(chosen, scores.probabilities[:, ["fraud", "ok"].index(positive)] >= 0.8)
    assert (result.record["positive"], result.record["threshold"]) == (positive, 0.8)


def test_the_positive_class_stays_when_it_stops_being_the_rarer(tmp_path):
    nights = [
        train_job(tmp_path, write(tmp_path / "rows.parquet", payments("stays", "leaves", level)), **QUICK)
        for level in (-0.2, 0.2)
    ]
    assert [night["positive"] for night in nights] == ["leaves", "leaves"]
    assert flags("stays", "leaves", 0.2)[1]["positive"] == "stays"


def test_a_positive_class_that_cannot_be_is_refused():
    with pytest.raises(UserError, match=r"'frod', which is not a class\. Did you mean 'fraud'"):
        fitted(payments("ok", "fraud"), positive="frod")
    with pytest.raises(UserError, match="`positive` is for two classes"):
        fitted({"x": [0.1, 0.5, 0.7], "y": list("abc")}, positive="a")


@pytest.mark.parametrize(
    ("names", "settings", "positive"),
    [
        (("ok", "fraud"), {"threshold": 0.2}, "fraud"),
        (("ok", "fraud"), {"threshold": 0.8, "positive": "ok"}, "ok"),
        (("ok", "fraud"), {"threshold": "f1"}, "fraud"),
        ((1, 0), {"threshold": 0.8}, "1"),
    ],
)
def test_the_estimator_has_the_same_positive_class(names, settings, positive):
    frame = pd.DataFrame(payments(*names))
    x, y = frame[["u", "v"]], frame["y"]
    estimator = NetworkClassifier(**settings, **QUICK).fit(x, y)
    assert estimator.record_["positive"] == positive
    assert f1_score(y, estimator.predict(x), pos_label=names[1]) > 0.35


def test_the_estimator_names_the_rarer_class_at_the_default_threshold():
    frame = pd.DataFrame(payments("ok", "fraud"))
    assert NetworkClassifier(**QUICK).fit(frame[["u", "v"]], frame["y"]).record_["positive"] == "fraud"
