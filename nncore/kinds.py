"""Every kind of feature, under the name by which settings and stored models know it.

The classes are named and not imported, so that reading the settings loads none of their libraries.
"""

FEATURES = {
    "number": "nncore.features.numbers:Numbers",
    "category": "nncore.features.categories:Categories",
    "text": "nncore.features.text:Words",
    "date": "nncore.features.dates:Dates",
    "vector": "nncore.features.numbers:Numbers",
    "labels": "nncore.features.categories:Labels",
    "sparse": "nncore.features.indexed:Indexed",
}
#: A column's type alone makes it one of the last two.
ROLES = (*(kind for kind in FEATURES if kind not in ("labels", "sparse")), "ignore")
