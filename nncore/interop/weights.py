"""Θ from and to .mat and .npz files, as the matrices Theta1, Theta2 and so on."""

import io
import json
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from nncore.errors import UserError, listing
from nncore.features.numbers import Numbers
from nncore.model import Model
from nncore.network.decision import Decision
from nncore.network.theta import Array
from nncore.store.registry import Registry

NOTE = (
    "Column 0 of each Theta is the bias. Theta1 is over encoded features, not raw columns. The JSON in "
    "`description` gives the encoding, the activation and the calibration, and under `inputs` the ranges "
    "of Theta1's columns that each source column fills, counted from 0. The output of a regression is scaled: "
    "multiply it by `scale` and add `centre`, which are under `target`."
)


def weights_file(model: Model, suffix: str) -> bytes:
    """The bytes of a .mat or .npz file that holds Θ and the model's description."""
    from scipy.io import savemat

    encoder, file = model.encoder, io.BytesIO()
    inputs = {
        spec.name: [
            [skip + part.start, skip + part.stop]
            for part, skip in zip(place, (1, 1 + encoder.dense_width), strict=True)
            if part.stop > part.start
        ]
        for spec, place in zip(model.specs, encoder.places, strict=True)
    }
    held: dict[str, Any] = {f"Theta{layer}": theta for layer, theta in enumerate(model.network.thetas, 1)}
    held |= {"note": NOTE, "description": json.dumps(model.describe() | {"inputs": inputs})}
    if suffix == ".mat":
        savemat(file, held)
    else:
        np.savez(file, **held)
    return file.getvalue()


def read_weights(path: Path) -> tuple[list[Array], Model | None]:
    """Θ; and if the file is an export of thetapipe's, the whole model."""
    if path.suffix.lower() not in (".mat", ".npz"):
        raise UserError(f"{path}: weights are imported from a .mat or .npz file.")
    from scipy.io import loadmat

    with path.open("rb") as file:
        try:
            stored = dict(
                loadmat(file) if path.suffix.lower() == ".mat" else np.load(file, allow_pickle=False)
            )
            names = list(takewhile(stored.__contains__, (f"Theta{layer}" for layer in count(1))))
            thetas = [
                np.asarray(stored[name], np.float32 if stored[name].dtype == np.float32 else np.float64)
                for name in names
            ]
        except Exception as error:  # The parsers raise many kinds of error on a damaged file.
            raise UserError(
                f"{path} cannot be read ({error}). Save it with numpy.savez, or with `save -v7`."
            ) from None
    if not thetas or any(theta.ndim > 2 for theta in thetas):
        held = listing(name for name in stored if not name.startswith("__"))
        raise UserError(
            f"{path} holds {held or 'nothing'}, but matrices named Theta1, Theta2 and so on are needed."
        )
    if "description" not in stored or "note" not in stored:
        return thetas, None
    try:
        model = Model.restore(thetas, json.loads(stored["description"].item()))
        if (model.encoder.width, model.target.units) == (model.network.sizes[0], model.network.sizes[-1]):
            return thetas, model
    except ValueError, TypeError, KeyError:
        pass
    raise UserError(f"{path}: its `description` does not fit its Θ. Export it again, or save Θ alone.")


def register(model: Model, registry: str, origin: str) -> dict[str, Any]:
    """Save a model from elsewhere as a version. It skips the gate, so only a first version becomes champion."""
    store, _ = Registry.parse(registry)
    record = {
        "layers": list(model.network.sizes),
        "task": model.target.task,
        "classes": model.target.names,
        "lambda": model.lam,
        "imported_from": origin,
    }
    version = store.commit(model, record)
    return record | {"version": version, "promoted": store.champion() == version}


def import_weights(
    path: str | Path, model: str, features: Sequence[str] = (), classes: Sequence[str] = ()
) -> dict[str, Any]:
    """Bare Θ needs `features` and `classes`. An export names its own, which may be replaced if Θ alone defines it."""
    thetas, found = read_weights(Path(path))
    if found:
        own = [spec.name for spec in found.specs]
        features, classes = list(features or own), list(classes or found.target.names)
        if _plain(found) and (features, classes) != (own, found.target.names):
            found = None
        elif set(features) != set(own) or classes != found.target.names:
            label = f"the classes {listing(found.target.names)}" if found.target.names else "no classes"
            raise UserError(
                f"{path} holds its own encoding, of the columns {listing(own)}, and {label}. Name those, or none."
            )
    return register(found or Model.from_weights(thetas, features, classes), model, Path(path).name)


def _plain(model: Model) -> bool:
    """Whether Θ alone defines the model: no scaling, encoding or calibration, and sigmoid units."""
    return (
        (model.network.activation, model.network.output) == ("sigmoid", "sigmoid")
        and all(np.array_equal(v, getattr(Decision(), k)) for k, v in vars(model.decision).items())
        and all(
            isinstance(f, Numbers) and not (f.sparse_width or any(f.centre)) and set(f.scale) == {1}
            for f in model.encoder.features
        )
    )
