"""The files and models of the benchmarks. Each is made when it is first asked for, and then kept."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import pyarrow.parquet as pq

import generate
import twins
from harness import WORK, execute, thetapipe

LABELLED = ["--label", "y", "--id", "id"]
_narrow = partial(generate.table, numbers=2, cardinalities=(1000,))
_wide = partial(generate.table, numbers=500, cardinalities=(7,) * 30)
_other = partial(generate.table, numbers=11, cardinalities=(2, 30, 5000))
_columns = partial(generate.pixels, as_list=False)


#: The generator, the number of files, the rows of each at scale 1, and the format.
DATA = {
    "table": (generate.table, 20, 1_000_000, "parquet"),
    "flights": (generate.flights, 10, 1_000_000, "parquet"),
    "table-csv": (generate.table, 1, 8_000_000, "csv"),
    "pixel-list": (generate.pixels, 16, 100_000, "parquet"),
    "pixel-columns": (_columns, 16, 100_000, "parquet"),
    "text": (generate.text, 4, 50_000, "parquet"),
    "libsvm": (generate.libsvm, 4, 125_000, "svm"),
    "wide": (_wide, 2, 100_000, "parquet"),
    "narrow": (_narrow, 4, 1_000_000, "parquet"),
    "small-files": (_other, 10_000, 1000, "parquet"),
    "one-group": (_other, 1, 4_000_000, "group.parquet"),
    "csv": (_other, 1, 1_000_000, "csv"),
    "jsonl": (_other, 1, 1_000_000, "jsonl"),
}
#: Single files of other rows, to fit models and test them on. They do not shrink with the scale.
SAMPLES = {
    "table-sample": (generate.table, 1, 100_000, "parquet"),
    "table-training": (generate.table, 1, 200_000, "parquet"),
    "table-small": (generate.table, 1, 10_000, "parquet"),
    "flights-training": (partial(generate.flights, training=True), 1, 200_000, "parquet"),
    "pixel-list-sample": (generate.pixels, 1, 5000, "parquet"),
    "pixel-columns-sample": (_columns, 1, 5000, "parquet"),
    "text-sample": (generate.text, 1, 4000, "parquet"),
    "libsvm-sample": (generate.libsvm, 1, 10_000, "svm"),
    "thousand": (generate.table, 1, 1000, "csv"),
}
#: The sample, the options of `thetapipe train`, and what writes the same model for the peers.
MODELS = {
    "default": ("table-sample", [*LABELLED, "--hidden", 64], twins.table),
    "plain": ("table-sample", [*LABELLED, "--hidden", 64, "--no-scaling"], twins.table),
    "pixel-list": ("pixel-list-sample", [*LABELLED, "--hidden", 256, "--steps", 2], twins.pixels),
    "pixel-columns": ("pixel-columns-sample", [*LABELLED, "--hidden", 256, "--steps", 2], twins.pixels),
    "text": ("text-sample", [*LABELLED, "--hidden", 32, "--text", "text"], twins.text),
    "libsvm": ("libsvm-sample", ["--hidden", 64, "--output", "softmax", "--steps", 2], twins.libsvm),
}


def write(rows, path):
    if path.suffix == ".parquet":
        group = len(rows) if ".group" in path.suffixes else min(250_000, 2**26 * len(rows) // rows.nbytes)
        # Trying a dictionary on floats and ids only slows the writer: it gives up, and stores them plain.
        plain = [field.name for field in rows.schema if field.name == "id" or "float" in str(field.type)]
        coded = [name for name in rows.column_names if name not in plain]
        pq.write_table(
            rows,
            path,
            row_group_size=group,
            use_dictionary=[*coded, "x.list.element"] if "x" in coded else coded,
        )
    elif path.suffix == ".jsonl":
        pl.from_arrow(rows).write_ndjson(path)
    else:
        pl.from_arrow(rows).write_csv(path, include_header=path.suffix == ".csv")


def _cached(path, make):
    if not path.exists():
        print(f"making {path.relative_to(WORK)}", flush=True)
        draft = path.with_name(f"{path.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft)
        draft.rename(path)
    return path


def _files(make, count, rows, ending, first_seed, folder):
    def one(k):
        write(make(rows, first_seed + k), folder / f"{k:04}.{ending}")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(one, range(count)))


class Inputs:
    def __init__(self, scale):
        self.scale, self.root = scale, WORK / f"scale-{scale:g}"

    def scaled(self, count, least=1000):
        return max(round(count * self.scale), min(count, least))

    def _shape(self, name):
        _, count, rows, _ = DATA[name]
        return (self.scaled(count, 10), rows) if name == "small-files" else (count, self.scaled(rows))

    def rows(self, name):
        count, rows = self._shape(name)
        return count * rows

    def __getitem__(self, name):
        """A folder of files."""
        if name in SAMPLES:
            return _cached(
                WORK / "samples" / name,
                partial(_files, *SAMPLES[name], 5000 + name.endswith(("-training", "-small"))),
            )
        make, _, _, ending = DATA[name]
        return _cached(self.root / name, partial(_files, make, *self._shape(name), ending, 0))

    def files(self, name, count=None):
        return sorted(self[name].iterdir())[:count]

    def first(self, name, count):
        """A folder of the first so many files."""

        def make(folder):
            for file in self.files(name, count):
                os.link(file, folder / file.name)

        return _cached(self.root / f"{name}-{count}", make)

    def model(self, name):
        """A folder with the registry `model`, and the peers' copies beside it."""
        sample, options, twin = MODELS[name]

        def make(folder):
            execute(thetapipe("train", self[sample], "--model", folder / "model", *options))
            twin(twins.load(folder / "model"), folder, self[sample])

        return _cached(WORK / "models" / name, make)

    def versions(self):
        """A registry of 1,000 versions."""

        def make(folder):
            source, registry = twins.Registry(str(self.model("plain") / "model")), twins.Registry(str(folder))
            model, record = source.load(1), source.record(1)
            for _ in range(self.scaled(1000, 10)):
                registry.commit(model, record)

        return _cached(self.root / "versions", make)

    def prepare(self):
        for name in [*DATA, *SAMPLES]:
            self[name]
        for name in MODELS:
            self.model(name)
        self.versions()
