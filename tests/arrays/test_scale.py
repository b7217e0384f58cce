"""Threads, the disk and a real cluster give the same results."""

import os
import platform
import signal
import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import nncore
from business import snapshots
from nncore.arrays.connect import engine_for
from nncore.arrays.spill import Spilled, fetched
from nncore.errors import UserError
from nncore.evaluation.metrics import tally
from nncore.network import cost
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.run import Run
from nncore.store.registry import Registry
from samples import accuracy, blobs, evaluate_job, fitted, heard, random_network, score_job, train_job, write


def blas_threads(_):
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def test_threads_times_blas_threads_stay_within_the_cores():
    before = blas_threads(None)
    with dask.config.set(num_workers=8), engine_for() as engine:
        assert engine.threads * max(engine.map(blas_threads, range(16))) <= CPU_COUNT
    assert blas_threads(None) == before


def test_the_lazy_functions_limit_blas_on_dasks_own_threads(monkeypatch):
    before, seen, totals = blas_threads(None), [], cost.totals
    monkeypatch.setattr(cost, "totals", lambda *a, **k: seen.append(blas_threads(None)) or totals(*a, **k))
    for _ in range(3):
        nncore.cost([np.ones((1, 3))], da.ones((80, 2), chunks=5), np.ones(80, int)).compute(num_workers=8)
    assert set(seen) == {1} and blas_threads(None) == before


def test_streaming_from_disk_gives_the_same_theta_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    columns = blobs(40_000, spread=3) | {"c": np.arange(40_000).astype(str).astype("U2").astype(object) + "c"}
    streamed = fitted(columns, memory="400MB", steps=2, members=3)
    chunks = [chunk for fold in streamed.rows.folds for chunk, _, _ in fold.training.chunks]
    assert len(chunks) >= 3 and all(isinstance(chunk, Spilled) for chunk in chunks)
    assert not list(tmp_path.iterdir())  # even now, so also after a crash
    assert np.array_equal(streamed.model.network.flat, fitted(columns, steps=2, members=3).model.network.flat)


def test_a_budget_too_small_for_the_default_ensemble_gets_fewer_members_but_given_ones_are_refused():
    columns, run = blobs(4000) | {"c": np.char.add("c", (np.arange(4000) % 400).astype(str))}, heard()
    members = fitted(columns, memory="400MB", steps=1, run=run).record["members"]
    assert 1 < members < 8 and f"holds only {members} of the 8 members" in run.warnings[0]
    with pytest.raises(UserError, match=r"Training 8 members .* fewer members"):
        fitted(columns, memory="400MB", members=8)


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs", "adam"])
def test_knots_that_are_worked_out_on_each_pass_give_the_same_theta(monkeypatch, optimizer):
    columns = blobs(3000, spread=3) | {"c": ["a", "b", None] * 1000}
    held = fitted(columns, steps=2, optimizer=optimizer, members=2)
    monkeypatch.setattr("nncore.training.folds.EXPANDED_BYTES", 0)
    afresh = fitted(columns, steps=2, optimizer=optimizer, members=2)
    small, large = (result.rows.folds[0].training.chunks[0][0].nbytes for result in (afresh, held))
    assert 3 * small < large
    assert np.array_equal(held.model.network.flat, afresh.model.network.flat)


def test_the_metrics_of_many_classes_take_less_memory_than_their_outputs():
    rows, network = 60_000, random_network((2, 500), dtype=np.float32)
    x = np.random.default_rng(0).normal(size=(rows, 2)).astype(np.float32)
    block = Block(x).labelled(np.arange(rows) % 500)
    tally(network, Decision(), block[0:10])
    tracemalloc.start()
    outcomes = tally(network, Decision(), block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * rows * 500
    assert outcomes.rows == rows and outcomes.loss == pytest.approx(cost.totals(network, block).loss)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is glibc's setting.")
def test_tasks_reuse_their_pages_where_dask_has_told_malloc_not_to():
    script = """
import resource, numpy as np
from nncore.arrays.machine import computing
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        np.ones(2**18)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
before = faults()
with computing():
    print(before / (1 + faults()))
"""
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=environment)) > 10


@pytest.mark.parametrize(
    ("memory", "message"), [("lots", "not a size"), ("1MB", "at least 300MB"), ("301MB", "Raise `memory`")]
)
def test_a_budget_that_cannot_be_kept_is_refused(memory, message):
    with pytest.raises(UserError, match=message):
        fitted(blobs(), memory=memory, hidden="1000,1000")


def test_many_chunks_of_sorted_rows_are_mixed_and_train_in_replicas(monkeypatch):
    monkeypatch.setattr("nncore.arrays.chunks.CHUNK_ROWS", 1000)
    monkeypatch.setattr("nncore.sources.table.BATCH_ROWS", 2000)
    columns, test = blobs(70_000, range(4), spread=2), blobs(20_000, range(4), seed=1, spread=2)
    in_order = {name: values[columns["y"].argsort()] for name, values in columns.items()}
    result = fitted(in_order, steps=2, members=1)
    chunks = [fetched(x).labelled(fetched(labels)) for x, labels, _ in result.rows.folds[0].training.chunks]
    assert len(chunks) > 64 and sum(map(len, chunks)) == result.record["rows_training"]
    assert all(np.bincount(chunk.labels, minlength=4).min() > 0.15 * len(chunk) for chunk in chunks)
    monkeypatch.undo()
    assert accuracy(result.model, test) > accuracy(fitted(columns, steps=2, members=1).model, test) - 0.003


@pytest.fixture(scope="module")
def cluster():
    addresses = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            **addresses,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def data(tmp_path):
    for k in range(4):
        write(
            tmp_path / "in" / f"{k}.parquet",
            blobs(10_000, range(3), seed=k, spread=3) | {"c": list("uvwx") * 2500},
        )
    return str(tmp_path / "in")


class Killing(Run):
    """Kills one of the cluster's workers at the second step."""

    def __init__(self, client):
        self.client, self.steps = client, 0

    def progress(self, name, *_):
        self.steps += name == "Training"
        if name == "Training" and self.steps == 2:
            os.kill(next(iter(self.client.run(os.getpid).values())), signal.SIGKILL)


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize(
    ("optimizer", "members", "kill"),
    [("lbfgs", 1, True), ("auto", 3, True), ("adam", 2, False), ("gd", 1, False)],
)
def test_a_cluster_gives_the_same_theta_even_if_a_worker_dies(
    tmp_path, data, cluster, optimizer, members, kill
):
    cluster.wait_for_workers(2)
    run, job = Killing(cluster) if kill else None, {"scheduler": cluster.scheduler.address}
    settings = {"optimizer": optimizer, "steps": 3, "hidden": 16, "members": members}
    train_job(tmp_path, data, **settings)
    result = train_job(tmp_path, data, run, job, **settings)
    threads, workers = (Registry(str(tmp_path / "model")).load(version).network.flat for version in (1, 2))
    assert np.array_equal(threads, workers)
    assert result["gate"]["champion_metrics"]["confusion"] == result["metrics"]["confusion"]


@pytest.mark.xdist_group("cluster")
def test_a_cluster_gives_the_same_entity_effects_and_backtest(tmp_path, cluster):
    cluster.wait_for_workers(2)
    data, jobs = (
        write(tmp_path / "rows.parquet", snapshots(0)),
        ({}, {"scheduler": cluster.scheduler.address}),
    )
    near, far = (train_job(tmp_path, data, job=job, members=2, steps=1, time="month") for job in jobs)
    threads, workers = (Registry(str(tmp_path / "model")).load(version) for version in (1, 2))
    assert workers.entity == "customer" and np.array_equal(threads.network.flat, workers.network.flat)
    assert (near["metrics"], near["entities"]) == (far["metrics"], far["entities"])


@pytest.mark.xdist_group("cluster")
def test_a_cluster_gives_the_same_scores_and_metrics_and_errors(tmp_path, data, cluster):
    job = {"scheduler": cluster.scheduler.address}
    train_job(tmp_path, data, steps=1, members=2)
    far, near = score_job(tmp_path, data, "far", job)[1], score_job(tmp_path, data, "near")[1]
    assert far.drop_columns("scored_at") == near.drop_columns("scored_at")
    assert evaluate_job(tmp_path, data, job, importance=True) == evaluate_job(tmp_path, data, importance=True)
    write(tmp_path / "in" / "bad.parquet", blobs(10) | {"c": ["u"] * 10, "f0": [np.inf] * 10})
    with pytest.raises(UserError, match=r"bad.parquet, row 1, column 'f0'"):
        train_job(tmp_path, data, job=job)
