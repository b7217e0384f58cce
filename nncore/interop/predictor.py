"""A model to call from Python, on tables and matrices, in memory or lazy."""

import html
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from nncore.errors import UserError, nearest
from nncore.features.buffers import strings, to_numpy
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.reasons import in_own_unit
from nncore.features.vocabulary import positions
from nncore.interop import inputs
from nncore.model import Model
from nncore.network.estimate import Estimate
from nncore.network.propagation import forward
from nncore.network.theta import Array
from nncore.store.registry import Registry

Answer = Callable[["Predictor", Columns], Array]


def load(model: str | os.PathLike[str]) -> Predictor:
    """The version that `model` names: models/churn@7, @latest, or by default @champion."""
    registry, ref = Registry.parse(os.fspath(model))
    version = registry.resolve(ref)
    return Predictor(registry.load(version), f"{registry.url}@{version}")


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """Tables are matched by column name, and matrices by position.

    NumPy, SciPy sparse, pandas, Polars and Arrow give NumPy arrays. Dask gives lazy Dask arrays.
    """

    model: Model
    name: str = ""
    #: What the columns of a matrix are, where they differ from the model's input columns.
    layout: tuple[ColumnSpec, ...] = ()

    @cached_property
    def classes(self) -> Array:
        """In the order of the columns of `predict_proba`."""
        return np.asarray(self.model.target.classes.to_numpy(zero_copy_only=False))

    @property
    def columns(self) -> list[str]:
        return [spec.name for spec in self.model.specs]

    @property
    def thetas(self) -> list[Array]:
        return self.model.network.thetas

    def predict(self, x: Any) -> Any:
        """The class or the amount of each row; for multilabel, rows × classes of yes and no."""
        if not len(self.classes):
            return self.apply(Predictor._amounts, x, np.empty(0))
        if self.model.target.multilabel:
            return self.apply(Predictor._chosen, x, np.empty((0, len(self.classes)), bool))
        return self.apply(Predictor._chosen, x, self.classes[:0])

    def predict_proba(self, x: Any) -> Any:
        """rows × classes."""
        if not len(self.classes):
            raise UserError(
                "This model predicts an amount, so it has no probabilities. Use `predict_interval`."
            )
        return self.apply(Predictor._probabilities, x, self._empty(len(self.classes)))

    def predict_interval(self, x: Any) -> Any:
        """rows × 2: the low and the high end of an amount's 90% prediction interval."""
        if len(self.classes):
            raise UserError("This model predicts classes, so it has no interval. Use `predict_proba`.")
        return self.apply(Predictor._interval, x, np.empty((0, 2)))

    def contributions(self, x: Any, towards: Any = None) -> Any:
        """rows × `columns`: how far each moves a row's score from the typical row's, by DeepLIFT's rescale rule.

        The score is an amount, or the log odds of the class `towards`. By default that is the positive one of two
        classes, or else each row's likeliest label or predicted class.
        """
        names, code = self.model.target.names, None
        if towards is not None and not names:
            raise UserError("This model predicts an amount, so it has no class to name in `towards`.")
        if towards is not None and (code := int(positions(strings([str(towards)]), strings(names))[0])) < 0:
            raise UserError(
                f"`towards` names {towards!r}, which is not a class. {nearest(str(towards), names)}"
            )
        empty = in_own_unit(self.model.target, self._empty(len(self.columns)))
        return self.apply(partial(Predictor._contributions, towards=code), x, empty)

    @property
    def typical(self) -> Any:
        """What the typical row gets: its amount, or its probability of each class."""
        model, z = self.model, self.model.attribution.typical_z
        if isinstance(model.decision, Estimate):
            return model.target.values(model.decision.means(z))[0].as_py()
        return model.decision.probabilities(model.network, z)[0]

    def activations(self, x: Any) -> list[Any]:
        """a⁽²⁾ ... a⁽ᴸ⁾, each rows × units. The last is h_Θ(x), which is not calibrated."""
        ends = np.cumsum([0, *self.model.network.sizes[1:]]).tolist()
        layers = self.apply(Predictor._layers, x, self._empty(ends[-1]))
        return [layers[:, start:stop] for start, stop in pairwise(ends)]

    def apply(self, answer: Answer, x: Any, empty: Array) -> Any:
        """The answers for all batches of x, joined. `empty` is the answer for no rows."""
        if inputs.is_lazy(x):
            from nncore.interop.partitions import mapped

            return mapped(partial(self._serially, answer), x, empty)
        if len(parts := inputs.parts(self.model, x)) == 1:
            return self._part(answer, parts[0])
        from nncore.arrays.connect import engine_for

        with engine_for() as engine:
            return np.concatenate(engine.map(partial(self._part, answer), parts))

    def _serially(self, answer: Answer, x: Any) -> Array:
        return np.concatenate([self._part(answer, part) for part in inputs.parts(self.model, x)])

    def _part(self, answer: Answer, part: tuple[int, Any]) -> Array:
        batches = inputs.columns(self.model, self.layout or self.model.specs, *part)
        return np.concatenate([answer(self, batch) for batch in batches])

    def _empty(self, width: int) -> Array:
        return np.empty((0, width), self.model.network.flat.dtype)

    def _probabilities(self, columns: Columns) -> Array:
        return self.model.score(columns).probabilities

    def _amounts(self, columns: Columns) -> Array:
        return to_numpy(self.model.score(columns).prediction)

    def _interval(self, columns: Columns) -> Array:
        return np.column_stack([to_numpy(end) for end in self.model.score(columns).interval or ()])

    def _contributions(self, columns: Columns, towards: int | None) -> Array:
        return self.model.contributions(self.model.encoder.encode(columns)[0], towards)

    def _chosen(self, columns: Columns) -> Array:
        chosen = self.model.decision.choose(self._probabilities(columns))
        return chosen if self.model.target.multilabel else self.classes[chosen]

    def _layers(self, columns: Columns) -> Array:
        a, z = forward(self.model.network, self.model.encoder.encode(columns)[0].expanded())
        return np.hstack([*a[1:], self.model.network.loss.hypothesis(z)])

    def __repr__(self) -> str:
        """Control characters in names are escaped, so that a terminal does not obey them."""
        text = (f"Model    {self.name}\n" if self.name else "") + str(self.model)
        return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)

    def _repr_html_(self) -> str:
        # Notebooks take what stands between two $ for mathematics, except inside <code>.
        cells = (map(html.escape, line.partition(" ")[::2]) for line in repr(self).split("\n"))
        left = ' style="text-align:left"'
        rows = (f"<tr><th{left}>{k}</th><td{left}><code>{v.strip()}</code></td></tr>" for k, v in cells)
        return f"<table>{''.join(rows)}</table>"
