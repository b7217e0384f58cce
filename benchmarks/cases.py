"""Each case gives the contenders of one race. Its docstring is the title of its table."""

import os
import shlex
import shutil
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import servers
from checks import like_predictions, log_losses, no_worse, same_scores
from harness import HERE, Contender, execute, folder, printed, script, thetapipe
from inputs import DATA, LABELLED, write

CASES = {}
OURS = "thetapipe"


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def train(name, data, *options, **more):
    return Contender(name, thetapipe("train", *data, "--model", "{out}", "--json", *options), **more)


def evaluation(data, model="{out}"):
    return thetapipe("evaluate", *data, "--model", model, "--json")


def score(name, data, model, *options, **more):
    return Contender(
        name, thetapipe("score", *data, "--model", model, "--out", "{out}", "--json", *options), **more
    )


def peer(name, command, check=same_scores, against=OURS, **more):
    return Contender(name, command, against, check, peer=True, **more)


def _scoring(inputs, data, model, *peers):
    """thetapipe, then peers as (name, script, what to load from the model's folder)."""
    files, models = inputs[data], inputs.model(model)
    yield score(OURS, [files], models / "model")
    for name, command, stored in peers:
        yield peer(name, script(*command.split(), files, models / stored, "{out}"), rows=inputs.rows(data))


def _one_core(contender, **more):
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0)), *contender.command]
    changes = {"name": f"{contender.name}, on one core", "command": pinned, "against": contender.name}
    return replace(contender, **changes, **more)


def _night(inputs, name):
    """Each contender's scores are judged against the labels in the first file."""
    rows, data, check = inputs[f"{name}-training"], inputs.first(name, 10), log_losses(inputs.files(name)[0])
    steps = [
        thetapipe("train", rows, "--model", "{out}/_model", *LABELLED),
        thetapipe("score", data, "--model", "{out}/_model", "--out", "{out}/scores"),
    ]
    count = inputs.rows(name) * 10 // len(inputs.files(name))
    yield Contender(OURS, ["sh", "-c", " && ".join(shlex.join(map(str, step)) for step in steps)], rows=count)
    for library in ("CatBoost", "LightGBM"):
        yield peer(
            library, script("boosting", f"{library.lower()}_night", rows, data, "{out}"), check, rows=count
        )


@case
def night(inputs, stack):
    """Train on 200,000 generated rows, and score 10 million"""
    return _night(inputs, "table")


@case
def night_flights(inputs, stack):
    """Train on 200,000 flights, and score 10 million"""
    return _night(inputs, "flights")


@case
def ensemble(inputs, stack):
    """Score 10 million rows with the default model of a table of 10,000 rows"""
    rows, data, ours, theirs = (
        inputs["table-small"],
        inputs.first("table", 10),
        folder("ours"),
        folder("theirs"),
    )
    execute(thetapipe("train", rows, "--model", ours, *LABELLED))
    execute(script("boosting", "catboost_train", rows, theirs))
    yield score(OURS, [data], ours)
    command = script("boosting", "catboost_score", data, theirs, "{out}")
    yield peer("CatBoost", command, log_losses(inputs.files("table")[0]), rows=inputs.rows("table") // 2)


@case
def table(inputs, stack):
    """Score Parquet: 20 numbers, 6 categories, 64 hidden, no knots, the same weights in each"""
    peers = (
        ("Polars, ONNX Runtime", "polars_onnx", ""),
        ("pandas, scikit-learn", "scikit parquet", "codes.joblib"),
    )
    ours, *others = _scoring(inputs, "table", "plain", *peers)
    return [ours, _one_core(ours, check=same_scores), *others]


@case
def table_knots(inputs, stack):
    """Score the same Parquet with a network whose numbers have knots"""
    return _scoring(inputs, "table", "default", ("Polars, ONNX Runtime", "polars_onnx", ""))


@case
def csv(inputs, stack):
    """Score one large CSV: the same columns, no knots"""
    return _scoring(inputs, "table-csv", "plain", ("Polars, ONNX Runtime", "polars_onnx", ""))


def _pixels(inputs, name):
    return _scoring(inputs, name, name, ("Polars, ONNX Runtime", "pixels", ""))


@case
def pixel_list(inputs, stack):
    """Score 784 pixels as a list column, 256 hidden"""
    return _pixels(inputs, "pixel-list")


@case
def pixel_columns(inputs, stack):
    """Score 784 pixels as 784 columns, 256 hidden"""
    return _pixels(inputs, "pixel-columns")


@case
def text(inputs, stack):
    """Score texts of 100 words, as words and word pairs, 32 hidden"""
    ours, other = _scoring(
        inputs, "text", "text", ("HashingVectorizer, MLP", "scikit parquet", "pipeline.joblib")
    )
    return [ours, replace(other, check=like_predictions(0.9))]


@case
def libsvm(inputs, stack):
    """Score LIBSVM: 100 of 130,000 features a row, 64 hidden, 20 classes"""
    return _scoring(inputs, "libsvm", "libsvm", ("load_svmlight_file, MLP", "scikit libsvm", "mlp.joblib"))


@case
def training(inputs, stack):
    """From Parquet files to a saved model, to the same log loss on other rows"""
    test, rows, data = inputs["table-sample"], inputs.rows("table") // 2, inputs.first("table", 10)
    yield train(OURS, [data], *LABELLED, then=evaluation([test]), rows=rows)
    command = script("boosting", "lightgbm_race", data, test, folder(OURS).with_suffix(".json"), "{out}")
    yield peer("LightGBM", command, no_worse("log_loss", 0.005), rows=rows)


@case
def small_files(inputs, stack):
    """Score 10,000 files of 1,000 rows"""
    execute(
        thetapipe(
            "train", *inputs.files("small-files", 100), "--model", folder("model"), *LABELLED, "--members", 1
        )
    )
    yield score(OURS, [inputs["small-files"]], folder("model"))


@case
def first_run(inputs, stack):
    """The README's train and score, with the loops compiled and with none"""
    digits = HERE.parent / "data" / "digits.csv"
    steps = [
        thetapipe("train", digits, "--label", "digit", "--id", "image", "--model", "{out}/model"),
        thetapipe("score", digits, "--model", "{out}/model", "--out", "{out}/scores"),
    ]
    line = " && ".join(shlex.join(map(str, step)) for step in steps)
    yield Contender("compiled", ["sh", "-c", line])
    yield Contender(
        "nothing compiled", ["sh", "-c", f"export NUMBA_CACHE_DIR='{{out}}/cache'; {line}"], "compiled"
    )


@case
def members(inputs, stack):
    """Eight members, on two cores and on one, from a Parquet file to a saved model"""
    for name, data in [("100,000 rows", inputs["table-sample"]), ("A large file", inputs.files("table")[0])]:
        yield (ours := train(name, [data], *LABELLED, "--members", 8))
        yield _one_core(ours)


@case
def small(inputs, stack):
    """A CSV of 1,000 rows, against a pandas and scikit-learn script"""
    data, model, theirs = inputs["thousand"], folder("train"), folder("train, script") / "pipeline.joblib"
    other = partial(peer, check=None, rows=1000)
    yield train("train", [data], *LABELLED)
    yield other("train, script", script("scikit", "train", data, "{out}"), against="train")
    yield Contender("evaluate", evaluation([data], model))
    yield other("evaluate, script", script("scikit", "evaluate", data, theirs), against="evaluate")
    yield score("score", [data], model)
    command = script("scikit", "score", data, theirs, "{out}")
    yield other("score, script", command, against="score", check=like_predictions(0.6))


@case
def startup(inputs, stack):
    """Commands that do little"""
    yield Contender("--help", thetapipe("--help"))
    listing = thetapipe("models", "list", "--model", inputs.versions())
    yield Contender(f"models list, {inputs.scaled(1000, 10):,} versions", listing)


@case
def wide(inputs, stack):
    """thetapipe alone, with default settings"""
    shapes = {
        "Parquet, 530 columns": ("wide", LABELLED),
        "Parquet, 3 columns": ("narrow", LABELLED),
        "Parquet, one row group": ("one-group", LABELLED),
        "CSV": ("csv", LABELLED),
        "JSON Lines": ("jsonl", LABELLED),
        "LIBSVM": ("libsvm", []),
        "Text": ("text", [*LABELLED, "--text", "text"]),
        "CSV, 1,000 rows": ("thousand", LABELLED),
    }
    for title, (name, options) in shapes.items():
        data, model = [inputs[name]], folder(f"{title}: train")
        yield train(f"{title}: train", data, *options, once=True)
        yield Contender(f"{title}: evaluate", evaluation(data, model), once=True)
        yield score(f"{title}: score", data, model, once=True)
    model = inputs.model("default") / "model"
    yield Contender("Parquet, 26 columns: evaluate", evaluation([inputs["table"]], model), once=True)
    for size, name in [("large", "table"), ("1,000 rows", "thousand")]:
        file = inputs.files(name)[0]
        yield Contender(f"Python, {size}: NetworkClassifier.fit", script("calls", "fit", file), once=True)
        command = script("calls", "predict_proba", file, model)
        yield Contender(f"Python, {size}: load, predict_proba", command, once=True)


@case
def flows(inputs, stack):
    """A flow run on a running Prefect server, against the same job without Prefect"""
    inbox, out, model, small = folder("inbox"), folder("kept"), folder("model"), inputs["thousand"]
    shutil.copytree(inputs.first("small-files", 1000), inbox, copy_function=os.link)
    execute(thetapipe("train", *inputs.files("small-files", 10), "--model", model, *LABELLED))
    execute(update := thetapipe("score", inbox, "--model", model, "--out", out, "--json"))

    @contextmanager
    def one_more():
        count = len(list(inbox.iterdir()))
        write(DATA["small-files"][0](1000, count), inbox / f"{count:04}.parquet")
        yield

    def only_new(_, own):
        rows = printed(own)["rows"]
        return rows == 1000, f"{rows:,} rows scored"

    default, name = (
        inputs.model("default") / "model",
        f"{len(inputs.files('small-files', 1000)):,} scored files and a new one",
    )
    server = stack.enter_context(servers.prefect())
    for job in [
        Contender(name, update, check=only_new, around=one_more),
        train("train, 1,000 rows", [small], *LABELLED),
        Contender("evaluate, 1,000 rows", evaluation([small], default)),
        score("score, large", inputs.files("table", 10), default),
    ]:
        yield job
        yield replace(
            job,
            name=f"{job.name}, as a flow",
            against=job.name,
            environment=server,
        )
