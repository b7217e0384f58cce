"""The training profile that drift is measured against."""

from dataclasses import replace

import numpy as np

from nncore.features.buffers import strings
from nncore.features.categories import FIRST_VALUE, MISSING, RARE, UNSEEN, Categories
from nncore.features.drift_counts import BINS, DriftCounts
from nncore.features.encoder import Encoder
from nncore.features.profile import Profile
from nncore.features.vocabulary import positions
from nncore.model import Model


def for_new_rows(drift_counts: DriftCounts, encoder: Encoder, profile: Profile) -> DriftCounts:
    """The training rows' tally, as new rows of the same kind would give it.

    Training rows made the vocabulary, so fewer of them are unseen. Leaving each row out in turn (Good–Turing)
    makes unseen those whose value was only just common enough to be kept.
    """
    columns = dict(drift_counts.columns)
    for feature in encoder.features:
        if isinstance(feature, Categories) and feature.spec in profile.columns:
            counted, old = profile.columns[feature.spec].settled(), columns[feature.spec.name]
            found = positions(counted.values, strings(feature.values))
            only_just = (found >= 0) & (counted.weights <= (RARE if (found < 0).any() else 1))
            if only_just.any():
                weights, places = (
                    counted.weights[only_just],
                    np.minimum(found[only_just] + FIRST_VALUE, BINS - 1),
                )
                shares = np.bincount(places, weights, BINS) / counted.weights.sum()
                moved = np.minimum(old.bins, (shares * (old.bins.sum() - old.bins[MISSING])).astype(np.int64))
                bins = old.bins - moved
                bins[UNSEEN] += moved.sum()
                unseen = min(
                    drift_counts.rows, old.unseen + round(drift_counts.rows * weights.sum() / profile.m)
                )
                columns[feature.spec.name] = old._replace(bins=bins, unseen=unseen)
    return replace(drift_counts, columns=columns)


def with_entity_reference(model: Model, of_entity: DriftCounts, profile: Profile, *, panel: bool) -> Model:
    """How sure the predictions are depends on how many entities are known, so their spread shows no drift.

    Values that merely recur are watched like any category's. In a panel, new entities are no drift.
    """
    assert model.reference
    alone = replace(model.encoder, features=model.encoder.features[-1:])
    watched = {} if panel else for_new_rows(of_entity, alone, profile).columns
    return replace(model, reference=DriftCounts(model.reference.rows, model.reference.columns | watched))
