"""The label column of a classification: its classes, and its values as class codes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.errors import MAX_CLASSES, UserError, listing, nearest
from nncore.features.buffers import from_numpy, list_parts, strings, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.values import NO_AND_YES, answers, canonical, folded
from nncore.features.vocabulary import Frequencies, looked_up, positions
from nncore.network.targets import output_units
from nncore.network.theta import Array, Output


@dataclass(frozen=True, eq=False)
class Target:
    """Classes in the order of the output units. Of two classes, the second is y = 1."""

    label: str
    names: list[str]
    #: The Arrow type of the label, or of its items.
    type: str = "string"
    multilabel: bool = False
    #: Each class's share of the training rows; empty for imported weights.
    prior: tuple[float, ...] = ()
    spelling: str = ""
    #: Of two classes, the one that a threshold is for. In format 1 it was always the second.
    positive: int = 1

    task: ClassVar[str] = "classification"
    #: The figure by which models are compared: its key in metrics, and its name and that of a guess in a sentence.
    key: ClassVar[str] = "log_loss"
    title: ClassVar[str] = "log loss"
    guessing: ClassVar[str] = "guessing the class prior"
    #: A mean loss below this counts as this much, where a share of it is taken as a margin.
    least_loss: ClassVar[float] = 0.05
    #: The mean loss grows as this power of the figure.
    loss_power: ClassVar[int] = 1

    @classmethod
    def fitted(cls, spec: ColumnSpec, own_type: pa.DataType, frequencies: Frequencies, m: float) -> Self:
        common, multilabel = frequencies.settled(), spec.kind == "labels"
        refuse_many_classes(spec.name, len(common.values))
        if len(common.values) < (1 if multilabel else 2):
            raise UserError(
                f"The label {spec.name!r} has only one class, {listing(common.values.to_pylist()) or 'the empty list'}. "
                "A classifier needs rows of at least two."
            )
        type_name = _type_name(own_type)
        names = _class_names(common.values, type_name, answers(frequencies.values))
        try:
            order = to_numpy(pc.sort_indices(names.cast(_arrow_type(type_name))))
        except pa.ArrowInvalid as error:
            raise UserError(
                f"The label {spec.name!r} holds {type_name} values, but not only those ({error}). Mend that "
                "value, or give the column the role 'category' to take every value as text."
            ) from None
        prior = tuple((common.weights[order] / m).tolist())
        return cls(
            spec.name, names.take(from_numpy(order)).to_pylist(), type_name, multilabel, prior, spec.spelling
        )

    @property
    def spec(self) -> ColumnSpec:
        return ColumnSpec(self.label, "labels" if self.multilabel else "category", spelling=self.spelling)

    @property
    def units(self) -> int:
        return len(self.names) if self.multilabel else output_units(len(self.names))

    @property
    def is_binary(self) -> bool:
        return len(self.names) == 2 and not self.multilabel

    @property
    def first_bias(self) -> Array:
        """The bias of each output unit in a network that only guesses."""
        prior = np.clip(self.prior[-self.units :], 1e-4, 1 - 1e-4)
        return np.asarray(np.log(prior / (1 - prior)))

    def output(self, wanted: Output) -> Output:
        """The kind of output unit. Only K ≥ 3 classes leave a choice."""
        return wanted if self.units > 1 and not self.multilabel else "sigmoid"

    def figure(self, loss: float) -> float:
        """The reported figure of a mean loss. `loss` is its inverse."""
        return loss

    def loss(self, figure: float) -> float:
        return figure

    def shown(self, figure: float) -> str:
        return f"{figure:.4f}"

    def with_positive(self, name: str) -> Self:
        """By default the positive class is the one that means yes, or else the rarer."""
        if not self.is_binary:
            return self
        if name and (place := int(positions(strings([name]), strings(self.names))[0])) < 0:
            raise UserError(f"`positive` names {name!r}, which is not a class. {nearest(name, self.names)}")
        return replace(self, positive=place if name else default_positive(self.names, self.prior))

    def guess_log_loss(self, shares: Array) -> float:
        """The log loss of always guessing the prior, on rows whose classes have these shares."""
        p = np.clip(self.prior, 1e-9, 1 - 1e-9)
        return float(
            -np.mean(shares * np.log(p) + (1 - shares) * np.log1p(-p))
            if self.multilabel
            else -shares @ np.log(p)
        )

    @property
    def entropy(self) -> float:
        """The same on the training rows."""
        return self.guess_log_loss(np.array(self.prior))

    @cached_property
    def classes(self) -> pa.Array:
        """The classes in the label's own type."""
        return strings(self.names).cast(_arrow_type(self.type))

    def codes(self, column: pa.Array, where: str) -> Array:
        """A class code for each row of a column with no nulls; for multilabel, the matrix y."""
        start, items = list_parts(column) if self.multilabel else (None, column)
        found = positions(items.dictionary, strings(self.names))
        codes = looked_up(items, found, len(self.names))
        if codes.min(initial=0) < 0:
            unknown = items.filter(from_numpy(codes < 0)).dictionary_decode().unique().to_pylist()
            raise UserError(
                f"{where}: the label column holds {listing(unknown)}, but the model's classes are "
                f"{listing(self.names)}. Spell the labels as in the training data, or train on these too."
            )
        if start is None:
            return codes
        y = np.zeros((len(column), len(self.names) + 1), np.uint8)
        y[np.repeat(np.arange(len(column)), np.diff(start)), codes] = 1
        return np.ascontiguousarray(y[:, :-1])

    def digests(self, column: pa.Array) -> Array:
        """A small number for each row, which shows whether its label has changed: its class code, or else −1."""
        if self.multilabel:
            return np.zeros(len(column), np.int64)
        return looked_up(column, positions(column.dictionary, strings(self.names)), -1)

    def values(self, chosen: Array) -> pa.Array:
        """Class codes, or for multilabel a matrix of yes and no, as the label would hold them."""
        if not self.multilabel:
            return self.classes.take(from_numpy(chosen))
        offsets = np.concatenate([[0], chosen.sum(axis=1)]).cumsum().astype(np.int32)
        return pa.ListArray.from_arrays(
            from_numpy(offsets), self.classes.take(from_numpy(np.nonzero(chosen)[1]))
        )


def default_positive(names: Sequence[str], shares: Sequence[float]) -> int:
    """Of two classes, the 1, true or yes; or else the rarer; or else the second."""
    words = folded(strings(names)).to_pylist()
    for no, yes in (*NO_AND_YES, ("-1", "1")):
        # Beside 2 or F, a 1 or a T is just another code.
        if yes in words and (no in words or len(yes) > 1):
            return int(words.index(yes))
    return int(shares[1] <= shares[0])


class TooManyClasses(UserError):
    """A label has more values than can be classes."""


def refuse_many_classes(label: str, count: int) -> None:
    if count > MAX_CLASSES:
        raise TooManyClasses(
            f"The label {label!r} has more than {MAX_CLASSES:,} distinct values, the limit on classes. "
            "Name a column of classes or of numbers, and leave `task` out for an amount."
        )


def _class_names(values: pa.Array, type_name: str, meanings: dict[str, int]) -> pa.Array:
    """The classes, commonest first, spelt as their type wants. No and yes are spelt as one pair."""
    textual, keys = "string" in type_name or "date" in type_name, folded(values).to_pylist()
    if not meanings:
        return values if textual else folded(values) if type_name == "bool" else canonical(values)
    pair = (
        next(pair for pair in NO_AND_YES if keys[0] in pair) if textual else NO_AND_YES[type_name == "bool"]
    )
    return values if textual and set(keys) == set(pair) else strings([pair[meanings[key]] for key in keys])


def _type_name(kind: pa.DataType) -> str:
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    types = pa.types
    own = (
        types.is_integer,
        types.is_boolean,
        types.is_float32,
        types.is_float64,
        types.is_decimal128,
        types.is_date32,
    )
    return str(kind) if any(test(kind) for test in (*own, types.is_large_string)) else "string"


def _arrow_type(name: str) -> pa.DataType:
    if decimal := re.fullmatch(r"decimal128\((\d+), (-?\d+)\)", name):
        return pa.decimal128(*map(int, decimal.groups()))
    return pa.type_for_alias(name)
