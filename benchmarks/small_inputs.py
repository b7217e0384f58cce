"""Score many small inputs, then time the whole command for one more, and count the folder's files.

    python benchmarks/small_inputs.py [--files 30000] [--runs 1] [--home DIR]

With `--runs`, the inputs arrive over so many runs. With `--home`, the project is kept, and a later call only adds to it.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.run import Run
from nncore.scoring.layout import PILE
from nncore.spec import Pipeline
from thetapipe import flows

ROWS = 10


def customers(first: int, count: int) -> pa.Table:
    rng = np.random.default_rng(first)
    income, age = rng.normal(size=(2, count))
    churned = income - age + rng.normal(size=count) > 0
    region = rng.choice(["north", "south", "east", "west"], count)
    return pa.table(
        {"id": np.arange(count) + first, "income": income, "age": age, "region": region, "y": churned}
    )


def arrive(inbox: Path, count: int) -> None:
    first = len([*inbox.iterdir()])
    for k in range(first, first + count):
        pq.write_table(customers(k * ROWS, ROWS), inbox / f"batch-{k:06}.parquet")


def measure(home: Path, files: int, runs: int) -> None:
    inbox, model, out = home / "inbox", str(home / "model"), home / "scores"
    if not inbox.exists():
        inbox.mkdir(parents=True)
        pq.write_table(customers(10**9, 5000), home / "train.parquet")
        train = {"data": str(home / "train.parquet"), "label": "y", "id": "id"}
        flows.training(Pipeline.model_validate({"model": model, "train": train}), Run())
        job = Pipeline.model_validate({"model": model, "score": {"data": str(inbox), "out": str(out)}})
        seconds = 0.0
        for run in range(runs):
            arrive(inbox, len(range(run, files, runs)))
            began = time.perf_counter()
            flows.scoring(job, Run())
            seconds += time.perf_counter() - began
        print(f"{files:,} inputs of {ROWS} rows in {runs:,} runs: {seconds:.0f} s")
    command = [sys.executable, "-m", "thetapipe", "score", str(inbox), "--model", model, "--out", str(out)]
    times = []
    for _ in range(PILE + 1):  # One of these runs joins parts.
        arrive(inbox, 1)
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    print(
        f"One more, {len(times)} times: median {statistics.median(times):.2f} s, longest {max(times):.2f} s"
    )
    assert pq.read_table(out, columns=["id"]).num_rows == ROWS * len([*inbox.iterdir()])
    stored = [path for path in out.rglob("*") if path.is_file()]
    megabytes = sum(path.stat().st_size for path in stored) / 1e6
    print(f"Parts: {len([*out.glob('*.parquet')])}. Files in all: {len(stored)}, of {megabytes:.1f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=30_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--home", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(given.home or Path(folder), given.files, given.runs)


if __name__ == "__main__":
    main()
