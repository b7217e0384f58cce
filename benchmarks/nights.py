"""A seeded simulation of nightly training, which measures how well the promotion gate protects a job.

    python benchmarks/nights.py [--seed 5] [--verbose]

Each night goes through the real training flow and registry. Champion and challenger are then judged on live
rows: a large, undamaged sample of the process as it is that night, which the gate never sees.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.model import Model
from nncore.run import Noting, Run
from nncore.sources import as_table, table_pieces
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe import flows

Table = dict[str, np.ndarray]
NUMBERS, REGIONS, DAY_ROWS, LIVE_ROWS = 8, 6, 20, 50_000
#: A change of live log loss by this share matters, in either direction.
MATTERS = 0.03
#: The kinds of night, with the share of a job's nights that each gets.
KINDS = {"growth": 0.25, "drift": 0.2, "concept": 0.15, "damage": 0.22, "settings": 0.18}
POOR_SETTINGS: list[dict[str, Any]] = [
    {"hidden": [[0]]},
    {"hidden": [[2]]},
    {"hidden": [[64]], "lambda": [0.001], "early_stopping": False},
    {"hidden": [[16]], "lambda": [100]},
    {"steps": 1},
    {"ignore": ["x0"]},
    {"ignore": ["x5"]},
    {"members": 1},
]


class Job(NamedTuple):
    """The table starts with `rows` rows. Once it has `most`, the oldest leave as new ones come."""

    rows: int
    most: int
    nights: int
    classes: int
    settings: dict[str, str]


JOBS = [
    Job(1000, 1000, 25, 2, {"id": "id"}),
    Job(1000, 2000, 25, 3, {}),
    Job(1000, 2000, 20, 2, {"id": "id", "time": "day"}),
    Job(3000, 5000, 25, 2, {}),
    Job(3000, 5000, 25, 3, {"id": "id"}),
    Job(10_000, 15_000, 25, 2, {"id": "id", "time": "day"}),
    Job(10_000, 15_000, 20, 3, {}),
    Job(30_000, 40_000, 20, 2, {}),
    Job(100_000, 100_000, 15, 2, {"id": "id"}),
]


class Night(NamedTuple):
    job: Job
    kind: str
    detail: str
    #: The challenger's live log loss over the champion's, less 1.
    change: float
    promoted: bool
    verdict: dict[str, Any]


class Process:
    """What makes the rows. A class's logit is a weighted sum of the numbers, some products and bends, and the region."""

    def __init__(self, classes: int, rng: np.random.Generator) -> None:
        self.rng, self.classes, self.made = rng, classes, 0
        self.weights = self._direction()

    def _direction(self) -> np.ndarray:
        sizes = np.r_[0.8 ** np.arange(NUMBERS), [0.5] * (4 + REGIONS)]
        weights = self.rng.normal(size=(len(sizes), self.classes - 1)) * sizes[:, None]
        return weights / np.linalg.norm(weights, axis=0)

    def turn(self, angle: float) -> None:
        """Move the concept by about this many radians, towards a random one."""
        weights = np.cos(angle) * self.weights + np.sin(angle) * self._direction()
        self.weights = weights / np.linalg.norm(weights, axis=0)

    def sample(self, rows: int) -> tuple[Table, np.ndarray]:
        """The features of some rows, and their true class probabilities."""
        x, region = self.rng.normal(size=(NUMBERS, rows)).round(3), self.rng.integers(REGIONS, size=rows)
        bends = [x[0] * x[1], x[2] * x[3], np.abs(x[1]) * 1.6 - 1.3, np.sin(2 * x[4]) * 1.4]
        z = 2.2 * np.column_stack([*x, *bends, np.eye(REGIONS)[region]]) @ self.weights - 0.8
        odds = np.column_stack([np.ones(rows), np.exp(z)])
        features = {f"x{j}": x[j] for j in range(NUMBERS)} | {"region": np.array([*"ABCDEF"])[region]}
        return features | {"day": np.full(rows, self.made // DAY_ROWS)}, odds / odds.sum(
            axis=1, keepdims=True
        )

    def labelled(self, rows: int) -> Table:
        features, p = self.sample(rows)
        y = (self.rng.random((rows, 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1)
        ids, self.made = self.made + np.arange(rows), self.made + rows
        return features | {"y": y, "id": ids, "day": ids // DAY_ROWS}


def taken(table: Table, rows: Any) -> Table:
    return {name: values[rows] for name, values in table.items()}


def damages(table: Table, rng: np.random.Generator) -> dict[str, Callable[[], Table]]:
    """The ways in which an export goes wrong. The columns and the share of the rows that suffer are drawn."""
    y, (a, b) = table["y"], (f"x{j}" for j in rng.choice(NUMBERS, 2, replace=False))
    share, draws = rng.uniform(0.1, 0.7), rng.random(len(y))
    hit, classes = draws < share, y.max() + 1
    return {
        "truncated": lambda: taken(table, slice(int(share * len(y)))),
        "column lost": lambda: {name: values for name, values in table.items() if name != a},
        "column empty": lambda: table | {a: np.full(len(y), np.nan)},
        "column zeroed in part": lambda: table | {a: np.where(hit, 0, table[a])},
        "column in another unit": lambda: table | {a: table[a] * 100},
        "column shuffled": lambda: table | {a: rng.permutation(table[a])},
        "columns swapped": lambda: table | {a: table[b], b: table[a]},
        "labels flipped": lambda: table | {"y": np.where(draws < share / 3, (y + 1) % classes, y)},
        "labels shifted by a row": lambda: table | {"y": np.where(np.sort(hit), np.roll(y, 1), y)},
        "labels reset": lambda: table | {"y": np.where(hit, 0, y)},
        "class thinned": lambda: taken(table, ~hit | (y != 1)),
        "class duplicated": lambda: taken(table, np.r_[: len(y), np.flatnonzero(y == 1)]),
        "rows duplicated": lambda: taken(table, np.r_[: len(y), np.flatnonzero(hit)]),
    }


def live_log_loss(model: Model, features: Table, truth: np.ndarray) -> float:
    """The expected log loss under the true probabilities, which spares the figure the noise of drawn labels."""
    (piece,) = table_pieces(as_table(features))
    (batch,) = piece.read(model.specs)
    p = np.zeros_like(truth)
    p[:, [int(name) for name in model.target.names]] = model.score(batch.columns).probabilities
    return float(-(truth * np.log(np.maximum(p, 1e-7))).sum(axis=1).mean())


def simulate(job: Job, seed: Sequence[int], folder: Path) -> Iterator[Night]:
    """Train a first champion, and then a challenger each night. Nobody steps in."""
    rng = np.random.default_rng(seed)
    process, registry = Process(job.classes, rng), Registry(str(folder / "model"))

    def train(export: Table, settings: dict[str, Any]) -> dict[str, Any]:
        unused = {"id", "day"} - set(job.settings.values())
        pq.write_table(
            pa.table({k: v for k, v in export.items() if k not in unused}), folder / "rows.parquet"
        )
        section = {"data": str(folder / "rows.parquet"), "label": "y"} | job.settings | settings
        return flows.training(Pipeline(model=str(folder / "model"), train=section), Noting(Run()))

    table = process.labelled(job.rows)
    train(table, {})
    ends = np.cumsum(list(KINDS.values()))
    for place in rng.permutation(job.nights):
        kind = list(KINDS)[np.searchsorted(ends, (place + 0.5) / job.nights)]
        process.turn({"drift": 0.08, "concept": rng.uniform(0.3, 0.9)}.get(kind, 0))
        arriving = rng.uniform(*{"drift": (0.05, 0.2), "concept": (0.15, 0.4)}.get(kind, (0.01, 0.05)))
        arriving *= 8 if kind == "growth" and rng.random() < 0.3 else 1
        new = process.labelled(int(arriving * len(table["y"])))
        table = {name: np.concatenate([table[name], new[name]])[-job.most :] for name in table}
        export, settings, detail = table, {}, ""
        if kind == "damage":
            ways = damages(table, rng)
            detail = list(ways)[rng.integers(len(ways))]
            export = ways[detail]()
        elif kind == "settings":
            settings = POOR_SETTINGS[rng.integers(len(POOR_SETTINGS))]
            detail = str(settings)
        result, live = train(export, settings), process.sample(LIVE_ROWS)
        versions = result["version"], result["gate"]["champion"]
        challenger, champion = (live_log_loss(registry.load(version), *live) for version in versions)
        yield Night(job, kind, detail, challenger / champion - 1, result["promoted"], result["gate"])


def figures(nights: Sequence[Night]) -> dict[str, Any]:
    better = [night for night in nights if night.change <= -MATTERS]
    worse = [night for night in nights if night.change > MATTERS]
    return {
        "Nights": len(nights),
        "Promoted": sum(night.promoted for night in nights),
        "Called damage": sum(bool(night.verdict.get("damage")) for night in nights),
        "3% better, promoted": f"{sum(night.promoted for night in better)} of {len(better)}",
        "3% worse, promoted": f"{sum(night.promoted for night in worse)} of {len(worse)}",
        "Worst promoted regression": f"{max([0, *(night.change for night in nights if night.promoted)]):.1%}",
    }


def report(nights: Sequence[Night]) -> str:
    sizes = sorted({night.job.rows for night in nights})
    groups = {f"{rows:,} rows": [night for night in nights if night.job.rows == rows] for rows in sizes}
    groups |= {kind: [night for night in nights if night.kind == kind] for kind in KINDS} | {"All": nights}
    header = ["", *figures(nights)]
    rows = [
        header,
        ["---"] * len(header),
        *([name, *figures(some).values()] for name, some in groups.items()),
    ]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate 200 nights of training behind the gate.")
    parser.add_argument("--seed", type=int, default=13)
    parser.add_argument("--verbose", action="store_true", help="Print each night's verdict.")
    options, nights = parser.parse_args(), []
    for number, job in enumerate(JOBS):
        with tempfile.TemporaryDirectory() as folder:
            for night in simulate(job, (options.seed, number), Path(folder)):
                nights.append(night)
                if options.verbose:
                    fate = "promoted" if night.promoted else "kept out"
                    what = f"Job {number}, {night.kind} {night.detail}".strip()
                    print(f"{what}: {night.change:+.1%} live, {fate}. {night.verdict['reason']}", flush=True)
    print(report(nights))


if __name__ == "__main__":
    main()
