"""Time to a test accuracy, with one sigmoid hidden layer. Checking the accuracy and compiling are off the clock.

A peer is a generator that trains for a given number of epochs under a one-cycle rate, and after each
yields the seconds that it took and its predictions for the test rows.
"""

import itertools
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from nncore.arrays.connect import engine_for
from nncore.evaluation.labelled import Reader, Source, encoded
from nncore.network.block import Block
from nncore.network.propagation import logits
from nncore.run import Run
from nncore.sources import table_pieces
from nncore.spec import Train
from nncore.training.fit import Fitting, encode, ingest, initialise, one_hot_targets


def ours(data, hidden, goal, seed):
    """Seconds from encoded rows, as the peers get them, and from the raw table. Like them it trains on all rows."""
    settings = Train(label="y", hidden=hidden, seed=seed, validation=False, steps=30)
    began = time.perf_counter()
    with engine_for() as engine:
        this = Fitting(Source.of_table(data.train), settings, engine, Run())
        rows = one_hot_targets(this, encode(this, ingest(this)))
        preparing, encoder, target = time.perf_counter() - began, rows.plan.encoder, rows.plan.target
        batches = Reader(tuple(encoder.specs), target.spec).read(table_pieces(data.test))
        test = Block.join([encoded(encoder, target, batch)[0] for batch, _ in batches])
        began, seconds = time.perf_counter(), 0.0
        search = initialise(this, rows)
        descent = search.leader.descent
        while not descent.finished:
            descent.advance()
            seconds += time.perf_counter() - began
            [network] = search.problem.networks(descent)
            if np.mean(logits(network, test).argmax(axis=1) == test.labels) >= goal:
                return seconds, seconds + preparing
            began = time.perf_counter()
    return math.inf, math.inf


def padded(x, rows):
    """Sparse rows as their non-zeros: row, column and value, padded to one of a few sizes for jit."""
    part = x[rows].tocoo()
    pad = -part.nnz % 8192
    return tuple(
        np.pad(values, (0, pad), mode)
        for values, mode in ((part.row, "edge"), (part.col, "edge"), (part.data, "constant"))
    )


def with_jax(problem, hidden, rate, size, epochs, seed):
    import jax
    import jax.numpy as jnp

    x, y, test, _ = problem
    rng, sparse, per_epoch = np.random.default_rng(seed), scipy.sparse.issparse(x), x.shape[0] // size
    shapes = (x.shape[1], hidden), (hidden, y.max() + 1)
    params = [
        (jnp.array(rng.normal(size=s) * math.sqrt(2 / sum(s)), jnp.float32), jnp.zeros(s[1])) for s in shapes
    ]

    def loss(params, rows, labels):
        (w1, b1), (w2, b2) = params
        z = (
            jax.ops.segment_sum(w1[rows[1]] * rows[2][:, None], rows[0], size, indices_are_sorted=True)
            if sparse
            else rows @ w1
        )
        return -jax.nn.log_softmax(jax.nn.sigmoid(z + b1) @ w2 + b2)[jnp.arange(size), labels].mean()

    def step(state, batch):
        params, mean, square, t = state
        slopes, t = jax.grad(loss)(params, *batch), t + 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slopes)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, slopes)
        done = t / (epochs * per_epoch)
        now = rate * jnp.minimum(done / 0.15, (1.001 - done) / 0.85) * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        return (
            jax.tree.map(lambda p, m, v: p - now * m / (jnp.sqrt(v) + 1e-8), params, mean, square),
            mean,
            square,
            t,
        ), None

    def epoch(state, order, x, y):
        return jax.lax.scan(lambda state, rows: step(state, (x[rows], y[rows])), state, order)[0]

    state = params, *(jax.tree.map(jnp.zeros_like, params) for _ in range(2)), jnp.float32(0)
    orders = [rng.permutation(x.shape[0])[: per_epoch * size].reshape(per_epoch, size) for _ in range(epochs)]
    if sparse:
        batches = [[(padded(x, rows), y[rows]) for rows in order] for order in orders]
        by_size = {len(batch[0][0]): batch for batch in itertools.chain(*batches)}
        steps = {
            n: jax.jit(step, donate_argnums=0).lower(state, batch).compile() for n, batch in by_size.items()
        }
    else:
        held = jnp.asarray(x), jnp.asarray(y)
        whole = jax.jit(epoch).lower(state, orders[0], *held).compile()
    for k, order in enumerate(orders):
        began = time.perf_counter()
        for batch in batches[k] if sparse else [None]:
            state = steps[len(batch[0][0])](state, batch)[0] if sparse else whole(state, order, *held)
        (w1, b1), (w2, b2) = jax.block_until_ready(state)[0]
        yield (
            time.perf_counter() - began,
            np.array(jax.nn.sigmoid(test @ np.array(w1) + b1) @ w2 + b2).argmax(axis=1),
        )


def with_torch(problem, hidden, rate, size, epochs, seed):
    import torch
    from torch import nn

    x, y, test, _ = problem
    torch.manual_seed(seed)
    sparse, labels, per_epoch = scipy.sparse.issparse(x), torch.from_numpy(y), -(-x.shape[0] // size)
    first = (
        nn.EmbeddingBag(x.shape[1], hidden, mode="sum", sparse=True)
        if sparse
        else nn.Linear(x.shape[1], hidden)
    )
    second = nn.Linear(hidden, int(y.max()) + 1)
    if sparse:
        nn.init.normal_(first.weight, std=0.01)
        optimizers = [
            torch.optim.SparseAdam(first.parameters()),
            torch.optim.Adam(second.parameters(), fused=True),
        ]
    else:
        optimizers = [torch.optim.Adam([*first.parameters(), *second.parameters()], fused=True)]

    def outputs(rows):
        if not sparse:
            return second(first(torch.from_numpy(rows)).sigmoid())
        return second(first(*map(torch.from_numpy, (rows.indices, rows.indptr[:-1], rows.data))).sigmoid())

    rng, t = np.random.default_rng(seed), 0
    for _ in range(epochs):
        began = time.perf_counter()
        for rows in np.array_split(rng.permutation(x.shape[0]), per_epoch):
            t += 1
            nn.functional.cross_entropy(outputs(x[rows]), labels[rows]).backward()
            for optimizer in optimizers:
                done = t / (epochs * per_epoch)
                optimizer.param_groups[0]["lr"] = rate * min(done / 0.15, (1.001 - done) / 0.85)
                optimizer.step()
                optimizer.zero_grad()
        yield time.perf_counter() - began, outputs(test).argmax(1).numpy()


def with_scikit_learn(problem, hidden, rate, size, epochs, seed):
    """It has no schedule, so the rate falls by hand after each epoch."""
    from sklearn.neural_network import MLPClassifier

    x, y, test, _ = problem
    peer = MLPClassifier(
        (hidden,),
        activation="logistic",
        alpha=0,
        batch_size=size,
        learning_rate_init=rate / 2,
        random_state=seed,
    )
    for epoch in range(1, epochs + 1):
        began = time.perf_counter()
        peer.partial_fit(x, y, classes=np.arange(y.max() + 1))
        peer._optimizer.learning_rate_init = rate / 2 * (1 - epoch / epochs)
        yield time.perf_counter() - began, peer.predict(test)


@dataclass(frozen=True)
class Peer:
    train: Callable

    def seconds(self, problem, hidden, goal, setting, seed, limit=math.inf):
        """The time at which the goal is first met."""
        total = 0.0
        for took, predictions in self.train(problem, hidden, *setting, seed):
            total += took
            if total > limit:
                break
            if np.mean(predictions == problem[3]) >= goal:
                return total
        return math.inf

    def best(self, problem, hidden, goal, seeds):
        """The median time of the quickest setting. Longer schedules are tried until one gets there."""
        x = problem[0]
        sparse, wide = scipy.sparse.issparse(x), x.shape[1] > 100
        rates = (0.03, 0.1) if sparse else (0.015, 0.03) if wide else (0.05, 0.1, 0.2)
        for epochs in (2, 4) if sparse else (4, 7) if wide else (8, 14, 25):
            times = {}
            for setting in itertools.product(rates, (256, 512) if sparse else (128, 256), [epochs]):
                times[setting] = self.seconds(
                    problem, hidden, goal, setting, seeds[0], min(times.values(), default=math.inf)
                )
            chosen = min(times, key=times.get)
            if math.isfinite(times[chosen]):
                median = np.median(
                    [
                        times[chosen],
                        *(self.seconds(problem, hidden, goal, chosen, seed) for seed in seeds[1:]),
                    ]
                )
                print(
                    f"{self.train.__name__}: rate, batch, epochs = {chosen}: {median:.2f} s", file=sys.stderr
                )
                if math.isfinite(median):
                    return median
        return math.inf


PEERS = {"JAX": Peer(with_jax), "PyTorch": Peer(with_torch), "scikit-learn": Peer(with_scikit_learn)}
