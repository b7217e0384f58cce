"""A small table with every kind of column that ONNX can express."""

import numpy as np
import pandas as pd
import pytest

import nncore


@pytest.fixture(scope="session")
def customers():
    """Features, and a score from which labels are cut."""
    rng, rows = np.random.default_rng(0), 1200
    frame = pd.DataFrame(
        {
            "large": 1e9 + rng.integers(3, size=rows),
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(40, 10, rows)),
            "plan": rng.choice(np.array(["Basic", "Gold", "Very Gold", None], object), rows),
            "prediction": rng.normal(size=rows),
            "joined": pd.to_datetime(rng.integers(-(10**8), 10**9, rows), unit="s").where(
                rng.random(rows) > 0.1
            ),
        }
    )
    score = (
        (frame.large - 1e9 - 1)
        + np.sin(frame.age.fillna(0) / 5)
        + (frame.plan == "Gold")
        + (frame.joined.dt.day_of_week > 4)
        + rng.normal(0, 0.3, rows)
    )
    return frame, score.to_numpy()


@pytest.fixture(scope="session")
def churn(customers, tmp_path_factory):
    """A registry that holds a model of the customers."""
    frame, score = customers
    registry = tmp_path_factory.mktemp("models") / "churn"
    y = pd.Series(np.where(score > 0.5, "yes", "no"), name="churned")
    nncore.NetworkClassifier(8, steps=5, precision="float32").fit(frame, y).save(registry)
    return str(registry)


@pytest.fixture(scope="session")
def blobs():
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=600)
    return rng.normal(size=(600, 4)) + 3 * np.eye(4)[y], y
