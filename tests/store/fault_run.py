"""Kill training, scoring and the joining of parts at random moments, and fill their disk. A rerun must make it good.

    python tests/store/fault_run.py --kills 100 --seed 0

Each attempt is a fork of this warm process, so the moments fall in the work and not in the imports. The seed
fixes each moment as a share of an undisturbed run. Training saves its state every few steps here.
"""

import argparse
import multiprocessing
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.errors import UserError
from nncore.run import Noting, Run
from nncore.scoring import layout
from nncore.spec import Pipeline
from nncore.store.folder import Folder
from nncore.store.registry import Registry
from nncore.store.served import served_parts
from nncore.training import search
from thetapipe.flows import scoring as score
from thetapipe.flows import training as train

NO_SPACE = 28


class Quiet(Run):
    def warn(self, message):
        pass


def write_rows(path, first, count, seed=0):
    rng = np.random.default_rng([first, seed])
    a, b = rng.normal(size=(2, count))
    y = np.digitize(a * b + rng.normal(0, 0.3, count), [-0.3, 0.3])
    colour = rng.choice(["red", "green", "blue"], count)
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"id": np.arange(count) + first, "a": a, "b": b, "c": colour, "y": y}), path)


class Training:
    """Into an empty registry."""

    def __init__(self, home, place, optimizer):
        self.place, self.name = place, f"training ({optimizer})"
        settings = {"data": str(home / "train.parquet"), "label": "y", "id": "id", "optimizer": optimizer}
        self.job = Pipeline(model=str(place), train=settings | {"hidden": 32, "steps": 30})
        self.expected = None

    def reset(self):
        shutil.rmtree(self.place, ignore_errors=True)

    def run(self, run):
        return train(self.job, run)

    def recover(self):
        """Check what a fault left, run again, and check the result. Returns what the rerun found."""
        registry = Registry(self.place)
        saved = [registry.load(summary["version"]) for summary in registry.summaries()]
        assert registry.champion() == (1 if saved else None)
        self.run(run := Noting(Quiet()))
        assert (registry.champion(), registry.versions()[0]) in ((1, 1), (len(saved) + 1, 1))
        assert not any(self.place.glob("_thetapipe/drafts/*"))
        theta = registry.load(1).network.flat
        self.expected = theta if self.expected is None else self.expected
        assert np.array_equal(theta, self.expected), "the resumed Θ differs"
        resumed = any("goes on" in warning for warning in run.warnings)
        return "committed" if saved else "resumed" if resumed else "began again"


class Scoring:
    """A new champion scores again, with a new kept column, over old scores of which some have lost their input."""

    name, files, rows, gone = "scoring", 12, 2000, 3

    def __init__(self, home, place):
        self.place, self.start, self.expected = place, home / f"before {self.name}", None
        self.inbox, self.model = home / f"inbox for {self.name}", str(home / f"model for {self.name}")
        self.settings = {"data": str(home / "train.parquet"), "label": "y", "id": "id", "steps": 2}
        self.promote(1)
        settings = self.prepare()
        for k in range(self.gone):
            (self.inbox / f"{k}.parquet").unlink()
        self.promote(2)
        self.job, self.served_before = self.scoring(place, **settings), served(self.start)

    def promote(self, version):
        train(Pipeline(model=self.model, train=self.settings | {"seed": version}), Quiet())
        Registry(self.model).promote(version, "for the fault run")

    def scoring(self, out, **settings):
        return Pipeline(model=self.model, score={"data": str(self.inbox), "out": str(out), **settings})

    def write(self, files, seed=0):
        for k in files:
            write_rows(self.inbox / f"{k}.parquet", k * self.rows, self.rows, seed)

    def prepare(self):
        """Make the old scores and the inputs to come. Returns the settings of the run to disturb."""
        self.write(range(self.files))
        score(self.scoring(self.start), Quiet())
        return {"keep": ["c"], "rescore": True}

    def reset(self):
        shutil.rmtree(self.place, ignore_errors=True)
        shutil.copytree(self.start, self.place)

    def run(self, run):
        return score(self.job, run)

    def recover(self):
        parts = [pq.read_table(path) for path in self.place.rglob("*.parquet")]
        ids = [id for part in parts for id in part["id"].to_pylist()]
        assert len(ids) == len(set(ids)), "a row has two scores"
        assert all(part.schema == parts[0].schema for part in parts)
        wholes = (pq.read_table(self.start).num_rows, self.files * self.rows)
        assert len(ids) in wholes or not (self.place / "_SUCCESS").exists()
        assert self.served_before <= served(self.place), "a served score is lost"
        result = self.run(Quiet())
        table = pq.read_table(self.place).sort_by("id")
        assert table["id"].to_pylist() == list(range(self.files * self.rows))
        record = served(self.place)
        assert self.served_before <= record and len({time for *_, time in record - self.served_before}) == 1
        files = [len([*self.place.glob(pattern)]) for pattern in ("*.parquet", "_thetapipe/superseded/*")]
        found = (table.drop_columns("scored_at"), len(record), files)
        self.expected = self.expected or (found, result["rows"])
        assert found == self.expected[0] and max(files) <= layout.PILE
        assert (self.place / "_SUCCESS").exists()
        assert not [*self.place.glob("_thetapipe/drafts/*"), *self.place.glob("_thetapipe/staged/*")]
        if len(ids) not in wholes:
            return "half published"
        return "began again" if result["rows"] == self.expected[1] else "resumed"


class Joining(Scoring):
    """Small live and superseded parts have piled up, and are joined, while inputs of a joined part change."""

    name, files, rows = "joining", 2 * layout.PILE + 4, 50

    def prepare(self):
        pile = layout.PILE
        for files, seed in [
            (range(pile + 1), 0),
            (range(pile + 1, 2 * pile), 0),
            (range(pile + 1, 2 * pile), 1),
        ]:
            self.write(files, seed)
            score(self.scoring(self.start), Quiet())
        self.write([5, 9, pile + 1, pile + 2, *range(2 * pile, self.files)], seed=2)
        (self.inbox / "7.parquet").rename(self.inbox / "renamed.parquet")
        return {}


def served(place):
    """Each score that the folder has served, as its id, version and time."""
    columns = ["id", "model_version", "scored_at"]
    tables = [pq.read_table(place / name, columns=columns) for name in served_parts(Folder.at(str(place)))]
    scores = [
        row for t in tables for row in zip(*(t[c].cast("int64").to_pylist() for c in columns), strict=True)
    ]
    assert len(scores) == len(set(scores)), "a served score is there twice"
    return set(scores)


def attempt(work, seconds=None, largest_file=None):
    """The exit code of one run in a process of its own, which is killed after `seconds`."""

    def child():
        if largest_file is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
        try:
            work.run(Quiet())
        except UserError as error:
            if "no space left" not in str(error):
                raise
            sys.exit(NO_SPACE)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    return process.exitcode


@contextmanager
def small_disk(path):
    """Whether `path` is now a file system of its own. Most users may not mount one."""
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", path]
    mounted = bool(shutil.which("mount")) and subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", path], check=True)


def disturb(work, kills, fills, mounted, rng):
    work.reset()
    work.recover()
    work.reset()
    before, began = shutil.disk_usage(work.place.parent).free, time.monotonic()
    assert attempt(work) == 0
    seconds, needed = time.monotonic() - began, before - shutil.disk_usage(work.place.parent).free
    largest = max(path.stat().st_size for path in work.place.rglob("*.parquet"))
    needed = max(needed, largest)  # A run that joins parts ends with more free space than it began with.

    def killed():
        return attempt(work, seconds=rng.random() * seconds)

    def filled():
        if not mounted:
            return attempt(work, largest_file=int(rng.random() * largest))
        filler = work.place.parent / "filler"
        filler.write_bytes(bytes(shutil.disk_usage(filler.parent).free - int(rng.random() * needed)))
        try:
            return attempt(work)
        finally:
            filler.unlink()

    for name, fault, code, count in (
        ("killed", killed, -signal.SIGKILL, kills),
        ("disk full", filled, NO_SPACE, fills),
    ):
        outcomes = Counter()
        while outcomes.total() < count:  # A run that ends before its fault is checked, but not counted.
            work.reset()
            ended = fault()
            assert ended in (0, code), f"{work.name} ended with status {ended}"
            outcomes[work.recover()] += ended == code
        print(f"{work.name}, {name} {count} times, all made good: {dict(+outcomes)}", flush=True)
    shutil.rmtree(work.place)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="of each of training, scoring and joining")
    parser.add_argument("--fills", type=int, default=10, help="full disks for each")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rng, search.SOONEST_SAVE = random.Random(given.seed), 0.01
    with tempfile.TemporaryDirectory() as folder, small_disk(Path(folder, "disk")) as mounted:
        home, place = Path(folder), Path(folder, "disk", "work")
        print("A full disk is", "a small tmpfs." if mounted else "a limit on the size of files.", flush=True)
        write_rows(home / "train.parquet", 10**6, 6000)
        optimizers = ["auto", "lbfgs", "adam"]
        for k, optimizer in enumerate(optimizers):
            shares = [len(range(k, count, len(optimizers))) for count in (given.kills, given.fills)]
            disturb(Training(home, place, optimizer), *shares, mounted, rng)
        for kind in (Scoring, Joining):
            disturb(kind(home, place), given.kills, given.fills, mounted, rng)


if __name__ == "__main__":
    main()
