"""Θ from and to .mat and .npz files, as the matrices Theta1, Theta2 and so on."""

from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from nncore.errors import UserError, listing
from nncore.model import Model
from nncore.network.theta import Array
from nncore.store.registry import Registry


def read_thetas(path: Path) -> list[Array]:
    if path.suffix.lower() not in (".mat", ".npz"):
        raise UserError(f"{path}: weights are imported from a .mat or .npz file.")
    from scipy.io.matlab import MatReadError, loadmat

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
        except (
            ValueError,
            TypeError,
            IndexError,
            EOFError,
            OSError,
            NotImplementedError,
            BadZipFile,
            MatReadError,
        ) as error:
            raise UserError(
                f"{path} cannot be read ({error}). Save it with numpy.savez, or with `save -v7`."
            ) from None
    if not thetas or any(theta.ndim > 2 for theta in thetas):
        held = listing(name for name in stored if not name.startswith("__"))
        raise UserError(
            f"{path} holds {held or 'nothing'}, but matrices named Theta1, Theta2 and so on are needed."
        )
    return thetas


def register(model: Model, registry: str, origin: str) -> dict[str, Any]:
    """Save a model from elsewhere as a version. As it is not judged, only a first version becomes champion."""
    store, _ = Registry.parse(registry)
    record = {
        "layers": list(model.network.sizes),
        "classes": model.target.names,
        "lambda": model.lam,
        "imported_from": origin,
    }
    version = store.commit(model, record)
    return record | {"version": version, "promoted": store.champion() == version}


def import_weights(
    path: str | Path, model: str, features: Sequence[str], classes: Sequence[str]
) -> dict[str, Any]:
    return register(Model.from_weights(read_thetas(Path(path)), features, classes), model, Path(path).name)
