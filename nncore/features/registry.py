"""Every kind of feature, under the name by which settings and stored models know it."""

from nncore.errors import UserError, listing
from nncore.features.categories import Categories, Labels
from nncore.features.dates import Dates
from nncore.features.feature import Feature
from nncore.features.indexed import Indexed
from nncore.features.numbers import Numbers
from nncore.features.text import Words

FEATURES: dict[str, type[Feature]] = {
    "number": Numbers,
    "vector": Numbers,
    "category": Categories,
    "labels": Labels,
    "date": Dates,
    "text": Words,
    "sparse": Indexed,
}


def feature_class(kind: str) -> type[Feature]:
    if kind not in FEATURES:
        raise UserError(f"{kind!r} is no kind of feature in this release. The kinds are {listing(FEATURES)}.")
    return FEATURES[kind]
