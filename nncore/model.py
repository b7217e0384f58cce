"""A network with its encoder and target: what a version holds."""

import base64
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.amount import Amount
from nncore.features.buffers import from_numpy, strings
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.encoder import Encoder
from nncore.features.known_rows import KnownRows
from nncore.features.lookup import MOST_PLAIN, Lookup
from nncore.features.numbers import Numbers
from nncore.features.partitions import Variation
from nncore.features.reasons import Reasons, default_class, in_own_unit
from nncore.features.split import Split
from nncore.features.target import Target
from nncore.features.trained_rows import TrainedRows
from nncore.features.typical import from_profile
from nncore.network.attribution import Attribution
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.ensemble import Ensemble
from nncore.network.estimate import Estimate
from nncore.network.propagation import logits, output_rows, tile_rows
from nncore.network.theta import Array, Network


class Scored(NamedTuple):
    prediction: pa.Array
    #: rows × classes, column-major.
    probabilities: Array
    #: h_Θ(x), rows × output units, if it was asked for.
    raw: Array | None
    drift_counts: DriftCounts
    #: For an amount, the ends of its prediction interval.
    interval: tuple[pa.Array, pa.Array] | None = None
    #: `reason_1`, `reason_1_effect` and so on, if they were asked for.
    reasons: dict[str, pa.Array] | None = None

    def columns(self, classes: Sequence[str]) -> dict[str, pa.Array]:
        """As the scores name them."""
        columns = {"prediction": self.prediction}
        columns |= zip(("prediction_low", "prediction_high"), self.interval or (), strict=False)
        columns |= {
            f"probability_{name}": from_numpy(self.probabilities[:, k]) for k, name in enumerate(classes)
        }
        if self.raw is not None:  # Two classes have one output unit: that of the second.
            names = [f"h_{name}" for name in classes[-self.raw.shape[1] :]] or ["h"]
            columns |= {name: from_numpy(self.raw[:, k]) for k, name in enumerate(names)}
        return columns | (self.reasons or {})


@dataclass(frozen=True, eq=False)
class Model:
    network: Network
    encoder: Encoder
    target: Target
    decision: Decision = field(default_factory=Decision)
    id: str = ""
    lam: float = 0.0
    split: Split = field(default_factory=Split)
    #: How the training rows were distributed.
    reference: DriftCounts | None = None
    ensemble: Ensemble = field(default_factory=Ensemble)
    #: The column whose values have effects of their own, which were fitted after the members.
    entity: str = ""
    known_rows: KnownRows | None = None
    #: For every column of the training data, how it varied among partitions such as days and regions.
    variations: dict[str, Variation] = field(default_factory=dict)
    trained_rows: TrainedRows | None = None
    #: The mean of each input over a sample of the training rows, from which contributions are measured.
    typical: Array | None = None

    @cached_property
    def members(self) -> list[Network]:
        return self.ensemble.members(self.network)

    @cached_property
    def quickest(self) -> Network:
        """What rows are propagated through. It has the z⁽ᴸ⁾ of `network`, but not always its shape."""
        return self.ensemble.skipping_zeros(self.network)

    @cached_property
    def attribution(self) -> Attribution:
        typical = from_profile(self.encoder, self.reference) if self.typical is None else self.typical
        return Attribution(self.quickest, self.decision, typical, self.encoder.places)

    @cached_property
    def _reason_names(self) -> pa.Array:
        return strings([spec.name for spec in self.specs])

    def contributions(self, block: Block, towards: int | None = None) -> Array:
        """rows × source columns, in log odds of the class with this code or in the unit of an amount.

        By default the class is the positive one of two, or else each row's predicted one.
        """
        towards = default_class(self.target) if towards is None else towards
        tiles = [self.attribution.of(t.expanded(), towards)[1] for t in block.tiles(tile_rows(self.network))]
        none = np.empty((0, len(self.specs)), self.network.flat.dtype)
        return in_own_unit(self.target, np.concatenate([none, *tiles]))

    def out_of_fold(self, block: Block, folds: Array) -> Array:
        """z⁽ᴸ⁾ of each row by the member of its fold, or 0 where it is in none."""
        z = np.zeros((len(block), self.network.sizes[-1]), self.network.flat.dtype)
        for number, member in enumerate(self.members):
            rows = np.flatnonzero(folds == number)
            z[rows] = logits(member, block[rows])
        return z

    def thresholds(self) -> dict[str, Any]:
        """For two classes, the positive one, and the probability of it from which it is predicted."""
        if not self.target.is_binary:
            return {}
        positive, [second] = self.target.positive, self.decision.thresholds
        return {
            "positive": self.target.names[positive],
            "threshold": round(second if positive else 1 - second, 12),
        }

    def at_threshold(self, threshold: float) -> Self:
        """The same model, predicting the positive class or each label from this probability. With 0, as it is."""
        if not threshold:
            return self
        if not (self.target.is_binary or self.target.multilabel):
            raise UserError(
                f"`threshold` is for two classes, but {self.target.label!r} has {len(self.target.names) or 'no'} classes."
            )
        return replace(
            self,
            decision=replace(
                self.decision, thresholds=[threshold if self.target.positive else 1 - threshold]
            ),
        )

    @property
    def specs(self) -> list[ColumnSpec]:
        return self.encoder.specs

    def score(self, columns: Columns, *, raw: bool = False, reasons: int = 0) -> Scored:
        block, drift_counts = self.encoder.encode(columns)
        found = Reasons(self.attribution, self.target, self._reason_names, reasons) if reasons else None
        propagate = partial(self._logits, found)
        if isinstance(self.decision, Estimate):
            scored = self._estimated(self.decision, propagate(block), drift_counts, raw=raw)
        else:
            scored = self._classified(propagate, block, drift_counts, raw=raw)
        return scored._replace(reasons=found.columns()) if found else scored

    def _logits(self, reasons: Reasons | None, block: Block) -> Array:
        if block.sparse is None and not reasons and self._lookup:
            return self._lookup.logits(block)
        return logits(self.quickest, block, *self._beside, through=reasons.logits if reasons else None)

    @cached_property
    def _lookup(self) -> Lookup | None:
        expansion, dense_width = self.encoder.expansion, self.encoder.dense_width
        pays = len(expansion.columns) and dense_width - len(expansion.columns) <= MOST_PLAIN
        return Lookup([self.quickest, *self._beside], expansion, dense_width) if pays else None

    def _classified(
        self, propagate: Callable[[Block], Array], block: Block, drift_counts: DriftCounts, *, raw: bool
    ) -> Scored:
        network, decision, step = self.quickest, self.decision, output_rows(self.network)
        count, dtype = len(block), network.flat.dtype
        probabilities = np.empty((count, len(self.target.names)), dtype, order="F")
        h = np.empty((count, network.sizes[-1]), dtype, order="F") if raw else None
        choices = []
        for start in range(0, max(count, 1), step):
            part = slice(start, start + step)
            z = propagate(block[part])
            some = decision.probabilities(network, z)
            choices.append(decision.choose(some))
            if count <= step:  # An ordinary batch is one part, and needs no copy.
                probabilities = some
            else:
                probabilities[part] = some
            if h is not None:
                h[part] = network.loss.hypothesis(z)
        chosen = np.concatenate(choices)
        drift_counts = replace(drift_counts, predictions=decision.spread(probabilities, chosen))
        return Scored(self.target.values(chosen), probabilities, h, drift_counts)

    def _estimated(
        self, estimate: Estimate, outputs: Array, drift_counts: DriftCounts, *, raw: bool
    ) -> Scored:
        z, linear = np.hsplit(outputs, 2)
        means, drift_counts = (
            estimate.means(z),
            replace(drift_counts, predictions=estimate.histogram(self.network, z)),
        )
        low, high = map(self.target.values, estimate.interval(means, linear[:, 0]))
        return Scored(
            self.target.values(means), z[:, :0], z.copy() if raw else None, drift_counts, (low, high)
        )

    @cached_property
    def _beside(self) -> list[Network]:
        """For an amount, the linear function of the inputs in its interval."""
        if not isinstance(self.decision, Estimate):
            return []
        network = Network.zeros([self.network.sizes[0], 1], self.network.flat.dtype)
        network.flat[: len(self.decision.error_theta)] = self.decision.error_theta
        return [network]

    def __str__(self) -> str:
        network, names = self.network, self.target.names
        lines = [
            f"Layers   {'-'.join(map(str, network.sizes))}, {network.activation} units, {len(network.flat):,} parameters",
            f"Label    {self.target.label or '(not named)'}: {_few(names) or 'an amount'}",
            f"Columns  {_few([f'{spec.name} ({spec.kind})' for spec in self.specs])}",
            f"λ        {self.lam:g}",
        ]
        return "\n".join(lines)

    __repr__ = __str__

    def describe(self) -> dict[str, Any]:
        """Everything but Θ, as JSON values."""
        return {
            "activation": self.network.activation,
            "output": self.network.output,
            "encoder": self.encoder.describe(),
            "target": asdict(self.target),
            "decision": asdict(self.decision),
            "id": self.id,
            "lambda": self.lam,
            "split": asdict(self.split),
            "reference": self.reference and self.reference.to_json(),
            "ensemble": asdict(self.ensemble) | {"later_thetas": _packed(self.ensemble.later_thetas)},
            "entity": self.entity,
            "known_rows": self.known_rows and asdict(self.known_rows),
            "variations": self.variations,
            "trained_rows": self.trained_rows and self.trained_rows.describe(),
            "typical": _packed(self.typical),
        }

    @classmethod
    def restore(cls, thetas: Sequence[Array], description: dict[str, Any]) -> Self:
        """Format 1 has no ensemble, entity, known rows, variations, trained rows or typical row."""
        reference, known_rows = description["reference"], description.get("known_rows")
        trained_rows, ensemble = description.get("trained_rows"), description.get("ensemble", {})
        target, decision = (Amount, Estimate) if description["output"] == "linear" else (Target, Decision)
        return cls(
            Network.of(thetas, description["activation"], description["output"]),
            Encoder.restore(description["encoder"]),
            target(**description["target"]),
            decision(**description["decision"]),
            description["id"],
            description["lambda"],
            Split.restore(description["split"]),
            reference and DriftCounts.from_json(reference),
            Ensemble(**ensemble | {"later_thetas": _unpacked(ensemble.get("later_thetas"))}),
            description.get("entity", ""),
            known_rows and KnownRows.restore(known_rows),
            {name: Variation(*each) for name, each in description.get("variations", {}).items()},
            trained_rows and TrainedRows.restore(trained_rows),
            _unpacked(description.get("typical")),
        )

    @classmethod
    def from_weights(
        cls, thetas: Sequence[Array], features: Sequence[str], classes: Sequence[str], label: str = ""
    ) -> Self:
        """Θ from elsewhere, over unscaled numbers: one column for each input, or one vector column for all."""
        network = Network.of(thetas)
        inputs, outputs = network.sizes[0], network.sizes[-1]
        if len(features) not in (1, inputs) or len(set(features)) < len(features):
            raise UserError(
                f"Theta1 takes {inputs} inputs, but {len(set(features))} distinct feature columns are named. "
                "Name one column for each input, or one list column that holds them all."
            )
        whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in classes)
        kind = "int64" if whole else "bool" if set(classes) == {"false", "true"} else "string"
        target = Target(label, list(classes), kind)
        if len(set(classes)) < max(len(classes), 2) or target.units != outputs:
            raise UserError(
                f"The last Θ has {outputs} output units, but {len(set(classes))} distinct classes are named. "
                "Two classes have one output unit, which stands for the second; three or more have one each."
            )
        scalar = len(features) == inputs
        specs = [
            ColumnSpec(name, "number") if scalar else ColumnSpec(name, "vector", inputs) for name in features
        ]
        return cls(
            network,
            Encoder(tuple(Numbers.plain(spec, []) for spec in specs), str(network.flat.dtype)),
            target,
        )


def _packed(values: Array | None) -> str | None:
    """As compressed float32, since most inputs of a wide sparse column are 0 in the typical row."""
    return (
        None if values is None else base64.b64encode(zlib.compress(values.astype("<f4").tobytes())).decode()
    )


def _unpacked(text: str | None) -> Array | None:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<f4") if text else None


def _few(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
