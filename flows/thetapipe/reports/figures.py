"""The figures that judge each kind of problem. Summaries, tables, plots and the status all read them here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nncore.errors import amount

Metrics = Mapping[str, Any]


class Figure(NamedTuple):
    """Its key in metrics, its name in a sentence, and how its values are written."""

    key: str
    name: str
    style: Callable[[float], str] = "{:.4f}".format

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    @property
    def guess(self) -> str:
        """The key of what guessing would get."""
        return f"guess_{self.key}"

    def shown(self, value: float | None) -> str:
        return "" if value is None else self.style(value)

    def of(self, metrics: Metrics) -> str:
        return self.shown(metrics.get(self.key))

    def of_guessing(self, metrics: Metrics) -> str:
        return "0.5" if self is AUC and self.of(metrics) else self.shown(metrics.get(self.guess))

    def interval(self, metrics: Metrics) -> str:
        return " to ".join(map(self.shown, metrics.get(f"{self.key}_interval") or ()))

    def in_full(self, metrics: Metrics) -> str:
        """As in log loss 0.3512 (95% interval 0.3401 to 0.3623; guessing 0.3987)."""
        asides = {"95% interval": self.interval(metrics), "guessing": self.of_guessing(metrics)}
        aside = "; ".join(f"{name} {value}" for name, value in asides.items() if value)
        return f"{self.name} {self.of(metrics)}" + (f" ({aside})" if aside else "")


AUC = Figure("auc", "AUC")
AVERAGE_PRECISION = Figure("average_precision", "average precision")
LOG_LOSS = Figure("log_loss", "log loss")
ACCURACY = Figure("accuracy", "accuracy", "{:.2%}".format)
RMSE, MAE, R2 = Figure("rmse", "RMSE", amount), Figure("mae", "MAE", amount), Figure("r2", "R²")
COVERAGE = Figure("coverage", "interval coverage", "{:.1%}".format)


class Task(NamedTuple):
    #: In the order in which they are told.
    figures: tuple[Figure, ...]
    #: Versions are compared by this one, of which less is better.
    loss: Figure
    #: The status follows this one beside the loss. More is better, and 1 is the best.
    quality: Figure
    #: The table of segments also describes their rows by these.
    of_rows: tuple[Figure, ...] = ()
    #: A training reports these for the whole ensemble, and the others for its single members.
    of_ensemble: tuple[Figure, ...] = (LOG_LOSS,)
    #: What the optimizer's curve of validation shows.
    row_loss: str = "log loss"
    #: The loss, to this power, is a mean over rows.
    power: int = 1

    def present(self, *each: Metrics) -> list[Figure]:
        return [f for f in self.figures if any(metrics.get(f.key) is not None for metrics in each)]

    def pooled(self, parts: list[dict[str, Any]], key: str) -> float:
        """A figure of the rows of several parts together. It is exact for the loss, and else a weighted mean."""
        power = self.power if key in (self.loss.key, self.loss.guess) else 1
        mean = sum(each[key] ** power * each["rows"] for each in parts) / sum(each["rows"] for each in parts)
        return float(mean ** (1 / power))


TWO_CLASSES = Task(
    (AUC, AVERAGE_PRECISION, LOG_LOSS, ACCURACY),
    LOG_LOSS,
    AUC,
    (Figure("positive_share", "positive", "{:.1%}".format), Figure("flagged", "flagged", "{:.1%}".format)),
)
MANY_CLASSES = Task((ACCURACY, LOG_LOSS, AUC, AVERAGE_PRECISION), LOG_LOSS, AUC)
AMOUNTS = Task(
    (RMSE, MAE, R2, COVERAGE),
    RMSE,
    R2,
    (Figure("mean_actual", "mean actual", amount), Figure("mean_predicted", "mean predicted", amount)),
    of_ensemble=(RMSE, R2),
    row_loss="loss, on the scaled label",
    power=2,
)


def task_of(*each: Metrics) -> Task:
    """Told from the figures themselves. Those of format 1 show two classes only by their confusion matrix."""
    if any(RMSE.key in metrics for metrics in each):
        return AMOUNTS
    is_binary = any("flagged" in metrics or len(metrics.get("confusion") or ()) == 2 for metrics in each)
    return TWO_CLASSES if is_binary else MANY_CLASSES


def listed(metrics: Metrics) -> str:
    """The figures for a sentence, each beside that of guessing."""
    return ", ".join(figure.in_full(metrics) for figure in task_of(metrics).present(metrics))
