"""A network with its encoder and target: what a version holds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.amount import Amount
from nncore.features.buffers import from_numpy
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.encoder import Encoder
from nncore.features.known_rows import KnownRows
from nncore.features.numbers import Numbers
from nncore.features.partitions import Variation
from nncore.features.split import Split
from nncore.features.target import Target
from nncore.features.trained_rows import TrainedRows
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.ensemble import Ensemble
from nncore.network.estimate import Estimate
from nncore.network.propagation import logits, output_rows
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
        return columns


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

    @cached_property
    def members(self) -> list[Network]:
        return self.ensemble.members(self.network)

    @cached_property
    def _quickest(self) -> Network:
        return self.ensemble.skipping_zeros(self.network)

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
        if isinstance(self.decision, Estimate):
            return self._estimated(self.decision, block, drift_counts, raw=raw)
        network, decision, step = self._quickest, self.decision, output_rows(self.network)
        count, dtype = len(block), network.flat.dtype
        probabilities = np.empty((count, len(self.target.names)), dtype, order="F")
        h = np.empty((count, network.sizes[-1]), dtype, order="F") if raw else None
        choices = []
        for start in range(0, max(count, 1), step):
            part = slice(start, start + step)
            z = logits(network, block[part])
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

    def _estimated(self, estimate: Estimate, block: Block, drift_counts: DriftCounts, *, raw: bool) -> Scored:
        z, linear = np.hsplit(logits(self._quickest, block, self._error_network), 2)
        means, drift_counts = (
            estimate.means(z),
            replace(drift_counts, predictions=estimate.histogram(self.network, z)),
        )
        low, high = map(self.target.values, estimate.interval(means, linear[:, 0]))
        return Scored(
            self.target.values(means), z[:, :0], z.copy() if raw else None, drift_counts, (low, high)
        )

    @cached_property
    def _error_network(self) -> Network:
        """The linear function of the inputs in an Estimate's interval."""
        assert isinstance(self.decision, Estimate)
        network = Network.zeros([self.network.sizes[0], 1], self.network.flat.dtype)
        network.flat[: len(self.decision.error_theta)] = self.decision.error_theta
        return network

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
            "ensemble": asdict(self.ensemble),
            "entity": self.entity,
            "known_rows": self.known_rows and asdict(self.known_rows),
            "variations": self.variations,
            "trained_rows": self.trained_rows and self.trained_rows.describe(),
        }

    @classmethod
    def restore(cls, thetas: Sequence[Array], description: dict[str, Any]) -> Self:
        """Format 1 has no ensemble, entity, known rows, variations or trained rows."""
        reference, known_rows = description["reference"], description.get("known_rows")
        trained_rows = description.get("trained_rows")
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
            Ensemble(**description.get("ensemble", {})),
            description.get("entity", ""),
            known_rows and KnownRows.restore(known_rows),
            {name: Variation(*each) for name, each in description.get("variations", {}).items()},
            trained_rows and TrainedRows.restore(trained_rows),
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


def _few(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
