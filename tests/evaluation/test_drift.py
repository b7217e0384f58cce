import numpy as np
import pytest

from nncore.evaluation.drift import compare
from nncore.features.drift_counts import NO_BINS, Counts, DriftCounts, histogram


def drift_counts(rng, rows, columns=1, shift=0.0, spread=1.0, missing=0.1, unseen=0.01, yes=0.3):
    def counts():
        bins = histogram(rng.normal(shift, spread, rows) * 4 + 16)
        return Counts(bins, rng.binomial(rows, missing), rng.binomial(rows, unseen))

    return DriftCounts(
        rows, {f"x{k}": counts() for k in range(columns)}, rng.multinomial(rows, [1 - yes, yes])
    )


@pytest.mark.parametrize("trained", [30, 2000])
@pytest.mark.parametrize(("rows", "columns"), [(1, 20), (5, 20), (50, 20), (50, 1000), (3000, 100)])
def test_unshifted_rows_are_not_reported(trained, rows, columns):
    rng = np.random.default_rng(0)
    for _ in range(5):
        assert compare(drift_counts(rng, trained, columns), drift_counts(rng, rows, columns)) == []


@pytest.mark.parametrize(
    ("rows", "change", "measure"),
    [
        (2000, {"shift": 0.5}, "distribution"),
        (50, {"shift": 2}, "distribution"),
        (2000, {"spread": 2}, "distribution"),
        (2000, {"missing": 0.25}, "missing"),
        (50, {"missing": 1}, "missing"),
        (2000, {"unseen": 0.1}, "unseen"),
        (2000, {"yes": 0.5}, "predictions"),
    ],
)
def test_a_change_is_reported_as_what_it_is(rows, change, measure):
    rng = np.random.default_rng(0)
    [finding] = compare(drift_counts(rng, 2000), drift_counts(rng, rows, **change))
    assert finding["measure"] == measure
    assert finding["value"] > finding["limit"]


def test_one_shifted_column_is_found_among_a_thousand():
    rng = np.random.default_rng(0)
    reference, seen = drift_counts(rng, 2000, 1000), drift_counts(rng, 500, 1000)
    seen.columns["x7"] = drift_counts(rng, 500, shift=1).columns["x0"]
    assert [finding["column"] for finding in compare(reference, seen)] == ["x7"]


def test_a_slight_change_is_not_reported_however_certain():
    rng = np.random.default_rng(0)
    assert compare(drift_counts(rng, 10**6), drift_counts(rng, 10**6, shift=0.1, missing=0.12)) == []


def test_nothing_to_compare_is_no_drift():
    dates = DriftCounts(100, {"day": Counts(NO_BINS, 0)})
    assert compare(dates, dates) == compare(dates, DriftCounts()) == compare(DriftCounts(), dates) == []
