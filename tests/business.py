"""Small generated tables with the traps of business data, and the log loss of a model on them."""

import numpy as np

from samples import scored

MONTHS = np.arange("2025-01", "2026-01", dtype="datetime64[M]").astype("datetime64[D]")


def drawn(z, rng):
    """Labels of 0 and 1 with the log odds z."""
    return (rng.logistic(size=np.shape(z)) < z).astype(int)


def taken(columns, rows):
    return {
        name: values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]
        for name, values in columns.items()
    }


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def loss(model, columns):
    p, y = scored(model, columns).probabilities.astype(float), columns["y"]
    classes = model.target.classes.to_pylist()
    if model.target.multilabel:
        return -np.log(np.where([[name in row for name in classes] for row in y], p, 1 - p)).mean()
    return -np.log(p[np.arange(len(y)), [classes.index(value) for value in y]] + 1e-30).mean()


def snapshots(seed, customers=500, months=8, task="binary"):
    """A row for each customer and month. The label never changes, and only the age says anything about it."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, customers)
    first, second = drawn((age - 55) / 15, rng), drawn((40 - age) / 15, rng)
    labels = {
        "binary": first,
        "multiclass": first + 2 * second,
        "multilabel": [["a"] * one + ["b"] * other for one, other in zip(first, second, strict=True)],
    }
    own = {
        "customer": np.array([f"K{seed}-{k}" for k in range(customers)]),
        "age": age,
        "rent": rng.uniform(300, 900, customers).round(2),
        "signed": np.datetime64("2019-01-01") + rng.integers(2000, size=customers),
        "y": labels[task],
    }
    rows = taken(own, np.tile(np.arange(customers), months))
    return rows | {"month": MONTHS[:months].repeat(customers), "visits": rng.poisson(2, customers * months)}


def regulars(seed, rows=6000, shops=250, classes=2):
    """The same shops come back under every seed, and each has an effect of its own."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(0, 1.3, (shops, classes))
    shop, x = rng.integers(shops, size=rows), rng.normal(size=rows)
    z = effects[shop] + np.outer(x, np.linspace(0, 1, classes))
    return {
        "shop": np.char.add("shop", shop.astype(str)),
        "x": x,
        "y": (z + rng.gumbel(size=z.shape)).argmax(1),
    }


def plain(seed, rows=2000):
    """Two numbers, of which the label is a logistic function."""
    rng = np.random.default_rng(seed)
    u, v = rng.normal(size=(2, rows))
    return {"u": u, "v": v, "y": drawn(1.5 * u - v, rng)}
