"""Every setting, once: the source of the YAML keys, the command's options, the run form and the reference.

No field is `X | None`, which the Prefect UI draws badly. An empty text, an empty list or `auto` means
that thetapipe chooses.
"""

import json
import re
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote_to_bytes

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from nncore.errors import nearest, without_credentials
from nncore.kinds import ROLES

#: A span of time. Without a unit, it is in those of a numeric time column.
WINDOW = r"([1-9]\d{0,17})(h|d|w|mo|y|)"

Role = Literal[ROLES]  # type: ignore[valid-type]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _escaped(url: str) -> str:
    """A database URL with its password percent-encoded, so that a / or an @ in it is never shown or taken for a host."""
    found = re.fullmatch(r"(?is)(postgres[\w+]*://[^:/]*:)(?!\d+[/?][^@]*=)(.+)(@[^@]*)", url)
    return f"{found[1]}{quote(unquote_to_bytes(found[2]), safe='${:}')}{found[3]}" if found else url


def _window(text: str) -> str:
    """Read 6 months, 6 Mo and 6mo alike."""
    short = re.sub(r"(?<=\d)\s*(mo|[hdwy])(ours?|ays?|eeks?|nths?|ears?)?$", r"\1", text.strip().lower())
    if short and not re.fullmatch(WINDOW, short):
        raise ValueError("expected a span such as 36h, 90d, 12w, 6mo or 2y")
    return short


def _aim(given: dict[str, float]) -> dict[str, float]:
    if given.keys() != {"false_alarm", "miss"} and not (given.keys() == {"share"} and given["share"] < 1):
        raise ValueError("expected the costs of both `false_alarm` and `miss`, or a `share` below 1")
    return given


def _shapes(value: Any) -> Any:
    """Read 64, "256,64" or [256, 64] as one network, and a list of lists or of texts as candidates."""
    items = _listed(value)
    if items and all(isinstance(item, int) for item in items):
        items = [items]
    shapes = [item.split(",") if isinstance(item, str) else list(_listed(item)) for item in items]
    return [[] if shape in ([0], ["0"]) else shape for shape in shapes]


Names = Annotated[list[str], BeforeValidator(_listed)]
Place = Annotated[str, AfterValidator(_escaped)]
Places = Annotated[Names, AfterValidator(lambda urls: [*map(_escaped, urls)])]
Threshold = (
    Literal["f1", "accuracy", "balanced_accuracy"]
    | Annotated[float, Field(gt=0, lt=1)]
    | Annotated[dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]], AfterValidator(_aim)]
)
Penalty = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Penalties = Annotated[list[Penalty], BeforeValidator(_listed)]
#: A form that Prefect makes by itself then offers a text box for each network, in which 256,64 keeps its comma.
_NETWORK = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "integer"}}]}
Shapes = Annotated[
    list[list[Annotated[int, Field(gt=0)]]],
    BeforeValidator(_shapes),
    WithJsonSchema({"type": "array", "items": _NETWORK}),
]


class Settings(BaseModel):
    """Immutable settings in which a misspelt key is an error that suggests the right one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in keys and key not in cls.model_fields:
                raise ValueError(f"{key!r} is not a setting. {nearest(str(key), keys)}")
        return {key: value for key, value in given.items() if value is not None}


class Reading(Settings):
    """What cannot always be told from a file."""

    format: Literal["auto", "parquet", "csv", "jsonl", "libsvm", "xlsx"] = Field(
        "auto", description="The file format. By default it is told from each file."
    )
    sheet: str = Field("", description="The sheet of a workbook, if several hold a table.")
    separator: str = Field("", description="The character between CSV fields. By default it is detected.")
    quote: str = Field(
        "", description="The character that quotes CSV fields, or none. By default it is detected."
    )
    header: Literal["auto", "yes", "no"] = Field(
        "auto", description="Whether the first CSV row names the columns."
    )
    decimal: Literal["auto", ".", ","] = Field("auto", description="The decimal mark of numbers in text.")
    date_format: str = Field("", description="How dates are written, such as %d/%m/%Y, if it is ambiguous.")
    encoding: str = Field("utf-8", description="The encoding of text files.")

    @model_validator(mode="before")
    @classmethod
    def _yaml_booleans(cls, given: Any) -> Any:
        """YAML reads a bare yes or no as a boolean."""
        if isinstance(given, dict) and isinstance(given.get("header"), bool):
            return given | {"header": "yes" if given["header"] else "no"}
        return given


class Input(Settings):
    """Where a flow finds its rows."""

    data: Places = Field([], description="Files, folders, globs, URLs, lake tables, or a database URL.")
    query: str = Field("", description="With a database URL, the SELECT statement that gives the rows.")
    where: str = Field(
        "", description="An SQL condition, such as status = 'active'. Other rows are left out."
    )
    rejects: float = Field(
        0,
        ge=0,
        le=1,
        description="The share of rows that may be set aside as bad. With 0, one stops the run.",
    )


class Train(Input):
    """What to learn, and how."""

    label: str = Field("", description="The column to predict. LIBSVM files need none.")
    task: Literal["auto", "classification", "regression"] = Field(
        "auto", description="Whether the label is a class or an amount. By default it is told from the label."
    )
    id: str = Field("", description="The column that identifies a row. It is never a feature.")
    ignore: Names = Field([], description="Columns that are not features.")
    text: Names = Field([], description="Columns of free text.")
    roles: dict[str, Role] = Field({}, description="Roles that overrule the detected ones, by column.")
    weight: str = Field("", description="A column of row weights: 2 counts a row twice, 0 drops it.")
    class_weight: Literal["none", "balanced"] | dict[str, Annotated[float, Field(gt=0)]] = Field(
        "none", description="Weights by class, or 'balanced' to give every class the same total."
    )
    time: str = Field(
        "", description="A time column. The reported figure then comes from predicting later rows."
    )
    window: Annotated[str, AfterValidator(_window)] = Field(
        "", description="Keep only the newest rows by `time`, such as 90d, 12w, 6mo or 2y."
    )
    group: str = Field(
        "", description="A column whose rows stay together, such as the customer. By default it is detected."
    )
    positive: str = Field(
        "",
        description="Of two classes, the one that `threshold` is for. By default 1, true, yes or the rarer.",
    )
    members: int = Field(
        0,
        ge=0,
        le=64,
        description="The networks that are averaged. With 0, up to 8; or one if `hidden` or `lambda` is given.",
    )
    hidden: Shapes = Field(
        [],
        description="Units in each hidden layer, such as 256,64; 0 is the logistic unit. "
        "Several networks are searched. By default it follows the data's shape.",
    )
    lam: Penalties = Field(
        [],
        alias="lambda",
        title="Lambda",
        description="The penalty λ. Several are searched. By default it is learnt.",
    )
    optimizer: Literal["auto", "whitened", "lbfgs", "adam", "gd"] = Field(
        "auto", description="How Θ is found."
    )
    steps: int = Field(0, ge=0, description="The most iterations or epochs. With 0, thetapipe chooses.")
    learning_rate: float = Field(
        0, ge=0, description="The step size of adam and gd. With 0, thetapipe chooses."
    )
    seed: int = Field(0, ge=0, description="The seed of the first Θ and of the order of rows.")
    activation: Literal["sigmoid", "tanh", "relu"] = Field("sigmoid", description="The hidden units.")
    output: Literal["sigmoid", "softmax"] = Field(
        "sigmoid", description="The output units of 3 or more classes."
    )
    precision: Literal["float32", "float64"] = Field("float32", description="The type of Θ and the features.")
    scaling: bool = Field(True, description="Scale numbers and give them knots. Off, they enter as they are.")
    validation: bool = Field(
        True, description="Leave a fold out of each member, for validation and the gate."
    )
    early_stopping: bool = Field(True, description="Stop when validation stops improving; keep the best Θ.")
    threshold: Threshold = Field(
        0.5,
        description="The probability from which the positive class or a label is predicted. Or a metric to set it by, "
        "the costs of a `false_alarm` and of a `miss`, or the `share` of rows to flag.",
    )
    warm_start: str = Field("", description="A version to go on from: a number, or 'champion'.")
    promote: bool = Field(
        True, description="Promote the version if it passes the gate. Off, it is saved as a trial."
    )
    time_limit: float = Field(
        0, ge=0, description="Seconds after which the best model so far is kept. 0 is no limit."
    )


class Gate(Settings):
    """Floors that a challenger must meet, besides being no worse than the champion."""

    min_accuracy: float = Field(0, ge=0, le=1, description="The lowest accuracy that may be promoted.")
    min_auc: float = Field(0, ge=0, le=1, description="The lowest AUC that may be promoted.")
    max_log_loss: float = Field(
        0, ge=0, description="The highest log loss that may be promoted. 0 is no limit."
    )
    max_rmse: float = Field(0, ge=0, description="The highest RMSE that may be promoted. 0 is no limit.")
    min_r2: float = Field(0, ge=0, le=1, description="The lowest R² that may be promoted. 0 is no limit.")


class Score(Input):
    """What to score, and where the scores go."""

    out: str = Field("", description="The folder or URL of the scores, or one .csv file.")
    to: Place = Field(
        "", description="A database URL. The published scores are also delivered there, to `table`."
    )
    table: str = Field(
        "", description="The table that mirrors the scores, such as churn_scores or crm.churn_scores."
    )
    keep: Names = Field([], description="Input columns to copy into the scores.")
    reasons: int = Field(
        0, ge=0, le=20, description="For each row, name so many columns that pushed its score most."
    )
    threshold: float = Field(
        0,
        ge=0,
        lt=1,
        description="The probability from which the positive class is predicted. With 0, the version's.",
    )
    raw: bool = Field(False, description="Also write the raw outputs h_Θ(x).")
    rescore: bool = Field(
        False,
        description="Score every input again with this version. Off, a row keeps the score that it was served.",
    )
    drift: Literal["hold", "warn", "block"] = Field(
        "hold",
        description="hold keeps back the scores of a broken feed, block those of strong drift too, and warn none.",
    )
    drift_exempt: Names = Field([], description="Columns whose changes are neither drift nor a broken feed.")


class Evaluate(Input):
    """Labelled rows to judge a version on."""

    label: str = Field("", description="The column of true labels. By default, the one that was trained on.")
    scores: str = Field(
        "",
        description="A score folder. The rows then need only an id and a label, and the served scores are judged.",
    )
    lam: Penalties = Field(
        [],
        alias="lambda",
        title="Lambda",
        max_length=1,
        description="The λ of the cost. By default the version's.",
    )
    by: str = Field("", description="A column. The figures are also given for each of its values.")
    importance: bool = Field(False, description="Add the permutation importance of each source column.")
    learning_curve: bool = Field(
        False, description="Add a learning curve, by training on growing shares of the rows."
    )


class Schedule(Settings):
    """When each deployment runs: a cron expression, or an interval such as 15m, 6h or 1d."""

    train: str = Field("", description="When to train.")
    score: str = Field("", description="When to score.")
    evaluate: str = Field("", description="When to evaluate.")
    pipeline: str = Field("", description="When to train and then score.")
    timezone: str = Field("UTC", description="The time zone of the schedules, such as Europe/Paris.")


class Pipeline(Settings):
    """A whole job. Each flow reads its own section and the settings at the top."""

    name: str = Field("", description="The name of the deployments. By default, the file's.")
    model: str = Field(description="The registry: a folder or URL. Add @7 to score or evaluate that version.")
    train: Train = Field(default_factory=Train)
    gate: Gate = Field(default_factory=Gate)
    score: Score = Field(default_factory=Score)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    schedule: Schedule = Field(default_factory=Schedule)
    reading: Reading = Field(default_factory=Reading)
    notify: Names = Field(
        [],
        repr=False,
        description="Apprise URLs to tell of failures, held scores, damaged training data and promotions.",
    )
    memory: str = Field("", description="The memory budget, such as 4GB. By default, half of the machine's.")
    scheduler: str = Field(
        "", description="A Dask scheduler, such as tcp://host:8786. By default, local threads."
    )

    @model_serializer(mode="wrap", when_used="json")
    def _without_secrets(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A job's JSON is for showing: Prefect stores it when the job is a parameter of any flow."""
        return json.loads(without_credentials(json.dumps(dump(self) | {"notify": []})))
