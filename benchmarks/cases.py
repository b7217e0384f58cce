"""Each case gives the contenders of one race. Its docstring is the title of its table."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import servers
from checks import (
    at_least,
    at_most,
    like_predictions,
    no_worse,
    reaches,
    same_scores,
    same_values,
    under,
    within,
)
from harness import Contender, execute, folder, printed, script, thetapipe
from inputs import DATA, LABELLED, public, write

CASES = {}
OURS = "thetapipe"


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def train(name, data, *options, **more):
    return Contender(name, thetapipe("train", *data, "--model", "{out}", "--json", *options), **more)


def evaluation(data, model="{out}"):
    return thetapipe("evaluate", *data, "--model", model, "--json")


def score(name, data, model, *options, gigabytes=1, **more):
    command = thetapipe("score", *data, "--model", model, "--out", "{out}", "--json", *options)
    return Contender(name, command, goals=(under(gigabytes), *more.pop("goals", ())), **more)


def peer(name, command, ratio=None, check=same_scores, against=OURS, **more):
    return Contender(name, command, against, (at_least(ratio),) if ratio else (), check, peer=True, **more)


def _scoring(inputs, data, model, *peers):
    """thetapipe, then peers as (name, script, what to load from the model's folder, target)."""
    files, models = inputs[data], inputs.model(model)
    yield score(OURS, [files], models / "model")
    for name, command, stored, ratio in peers:
        yield peer(
            name, script(*command.split(), files, models / stored, "{out}"), ratio, rows=inputs.rows(data)
        )


def _limits(inputs, data, classes, product, share=None):
    rows = inputs.rows(data)
    limit = partial(peer, check=None, rows=rows)
    yield limit(
        "Limit: reading and writing alone", script("arrow", "files_alone", inputs[data], classes, "{out}")
    )
    yield limit("Limit: the matrix product alone", script("arrow", "product_alone", rows, *product), share)


def _one_core(contender, **more):
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0)), *contender.command]
    changes = {"name": f"{contender.name}, on one core", "command": pinned, "against": contender.name}
    return replace(contender, **changes, goals=(at_least(1.7),), **more)


@case
def table(inputs, stack):
    """Score Parquet: 20 numbers, 6 categories, 64 hidden, no knots, the same weights in each"""
    ours, *peers = _scoring(
        inputs,
        "table",
        "plain",
        ("Polars, ONNX Runtime", "polars_onnx", "", 2),
        ("pandas, scikit-learn Pipeline", "scikit parquet", "strings.joblib", 10),
        ("The same, categories coded in pandas", "scikit parquet", "codes.joblib", 10),
        ("dask-ml ParallelPostFit", "daskml score", "", 10),
        ("Spark MLlib", "spark score", "", 10),
    )
    return [ours, _one_core(ours, check=same_scores), *peers, *_limits(inputs, "table", 2, (20, 64))]


@case
def table_knots(inputs, stack):
    """Score the same Parquet with the default model, whose numbers have knots"""
    ours, other = _scoring(inputs, "table", "default", ("Polars, ONNX Runtime", "polars_onnx", "", 2))
    return [ours, _one_core(ours, check=same_scores), other]


@case
def table_long(inputs, stack):
    """Score five times as many of those files, no knots"""
    (data := folder("long")).mkdir()
    for k, file in enumerate(inputs.files("table") * 5):
        os.link(file, data / f"{k:04}.parquet")
    ours = score(OURS, [data], inputs.model("plain") / "model", once=True)
    command = script("polars_onnx", data, inputs.model("plain"), "{out}")
    other = peer("Polars, ONNX Runtime", command, 2, None, rows=5 * inputs.rows("table"), once=True)
    return [ours, _one_core(ours), other]


@case
def csv(inputs, stack):
    """Score one large CSV: the same columns, no knots"""
    return _scoring(inputs, "table-csv", "plain", ("Polars, ONNX Runtime", "polars_onnx", "", 1.2))


def _pixels(inputs, name):
    peers = (
        ("PyArrow, ONNX Runtime", "arrow pixels", "", 1),
        ("Polars, ONNX Runtime", "arrow polars_pixels", "", 1),
    )
    yield from _scoring(inputs, name, name, *peers)
    yield from _limits(inputs, name, 10, (784, 256), 0.7)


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
        inputs, "text", "text", ("HashingVectorizer, MLP", "scikit parquet", "pipeline.joblib", 3)
    )
    return [ours, replace(other, check=like_predictions(0.9))]


@case
def libsvm(inputs, stack):
    """Score LIBSVM: 100 of 130,000 features a row, 64 hidden, 20 classes"""
    return _scoring(inputs, "libsvm", "libsvm", ("load_svmlight_file, MLP", "scikit libsvm", "mlp.joblib", 3))


@case
def gradient(inputs, stack):
    """Cost and gradient of rows in memory: the median of 7 passes in one process"""
    shapes = {"400-25-10": 250_000, "54-64-32-7": 500_000, "28-32-2": 1_500_000, "784-256-10": 49_000}
    for layers, rows in shapes.items():
        size, ours = (layers, inputs.scaled(rows)), f"{layers}, thetapipe over Dask arrays"
        yield Contender(ours, script("gradient", OURS, *size), once=True)
        for name, library, ratio in [("JAX under jit", "jax", 1), ("PyTorch", "torch", 1.5)]:
            yield peer(
                f"{layers}, {name}", script("gradient", library, *size), ratio, same_values, ours, once=True
            )


@case
def lbfgs(inputs, stack):
    """30 L-BFGS iterations on mnist, 784-256-10, from the file to the saved model"""
    data, test = inputs.mnist(), public("mnist/test.parquet")
    options = "--label digit --hidden 256 --optimizer lbfgs --steps 30 --no-validation --no-early-stopping"
    rows = inputs.scaled(60_000)
    yield train(OURS, [data], *options.split(), then=evaluation([test]), rows=rows)
    yield peer(
        "Spark MLlib", script("spark", "lbfgs", data, test, "{out}"), 5, no_worse("accuracy", 0.01), rows=rows
    )


@case
def training(inputs, stack):
    """From Parquet files to a saved model, to the same log loss on other rows"""
    test, rows, data = inputs["table-sample"], inputs.rows("table") // 2, folder("half")
    data.mkdir()
    for file in inputs.files("table", 10):
        os.link(file, data / file.name)
    yield (ours := train(OURS, [data], *LABELLED, then=evaluation([test]), rows=rows))
    yield _one_core(ours, once=True)
    for name, factor, ratio in [("dask-ml Incremental, MLP", 1, 5), ("The same, to within 1%", 1.01, None)]:
        command = script("daskml", "train", data, test, folder(OURS).with_suffix(".json"), factor, "{out}")
        yield peer(name, command, ratio, no_worse("log_loss", 0.005), rows=rows)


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
    other = partial(peer, ratio=1, check=None, rows=1000)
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
    yield Contender("--help", thetapipe("--help"), goals=(within(0.5),))
    listing = thetapipe("models", "list", "--model", inputs.versions())
    yield Contender(f"models list, {inputs.scaled(1000, 10):,} versions", listing, goals=(within(1),))


@case
def newsgroups(inputs, stack):
    """Train on 20 Newsgroups"""
    data, test = public("newsgroups/train.svm.gz"), evaluation([public("newsgroups/test.svm.gz")])
    yield train("train", [data], then=test, goals=(under(1), reaches(0.855)), rows=11_314)


@case
def million(inputs, stack):
    """LIBSVM with a million features, 50 in each row"""
    yield train("train", [inputs["million"]], goals=(under(4),), once=True)
    yield score("score", [inputs["million"]], folder("train"), gigabytes=4, once=True)


@case
def memory(inputs, stack):
    """200 float32 features a row with --memory 1GB, on a tenth of the files and on all"""
    for share, count in [("a tenth", 4), ("all", 40)]:
        files, budget = inputs.files("vectors", count), ["--memory", "1GB"]
        for job in ("one epoch", "score"):
            name, more = f"{job}, {share}", {"once": True, "goals": ()}
            if share == "all":
                more |= {"against": f"{job}, a tenth", "goals": (at_most(11),)}
            if job == "score":
                yield score(name, files, folder("one epoch, a tenth"), *budget, **more)
            else:
                more["goals"] += (under(1.3),)
                yield train(name, files, *LABELLED, "--hidden", 32, "--steps", 1, *budget, **more)


@case
def streamed(inputs, stack):
    """Train on 200 float32 features a row, sorted by label: streamed from disk, and in memory"""
    data, more = [inputs["sorted"]], {"then": evaluation([inputs["vectors-sample"]]), "once": True}
    more["rows"] = inputs.rows("sorted")
    yield train("--memory 700MB", data, *LABELLED, "--memory", "700MB", **more)
    yield train(
        "in memory", data, *LABELLED, against="--memory 700MB", check=no_worse("accuracy", 0.003), **more
    )


@case
def cluster(inputs, stack):
    """Two worker processes against one, on 127.0.0.1. The memory is the client's"""
    two, one = ({"around": partial(servers.cluster, count), "once": True} for count in (2, 1))
    one["goals"] = (at_least(1.7),)
    options = [*LABELLED, "--hidden", 256, "--optimizer", "lbfgs", "--steps", 10]
    data, rows = inputs.files("table", 2), inputs.rows("table") // 10
    fit = partial(train, then=evaluation([inputs["table-sample"]]), rows=rows)
    yield fit("L-BFGS, two workers", data, *options, **two)
    yield fit(
        "L-BFGS, one", data, *options, against="L-BFGS, two workers", check=no_worse("log_loss", 1e-6), **one
    )
    job = [inputs["table"]], inputs.model("default") / "model"
    yield score("score, two workers", *job, **two)
    yield score("score, one", *job, against="score, two workers", check=same_scores, **one)


@case
def wide(inputs, stack):
    """thetapipe alone, with default settings"""
    shapes = {
        "Parquet, 530 columns": ("wide", LABELLED),
        "Parquet, 3 columns": ("narrow", LABELLED),
        "Parquet, many small files": ("small-files", LABELLED),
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
    shutil.copytree(inputs["small-files"], inbox, copy_function=os.link)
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
        f"{len(inputs.files('small-files')):,} scored files and a new one",
    )
    server = stack.enter_context(servers.prefect())
    for job in [
        Contender(name, update, goals=(within(3),), check=only_new, around=one_more),
        train("train, 1,000 rows", [small], *LABELLED),
        Contender("evaluate, 1,000 rows", evaluation([small], default)),
        score("score, large", inputs.files("table", 10), default),
    ]:
        yield job
        yield replace(
            job,
            name=f"{job.name}, as a flow",
            against=job.name,
            goals=(at_most(1.02, 3),),
            environment=server,
        )
