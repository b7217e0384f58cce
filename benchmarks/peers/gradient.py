"""J(Θ) and its gradient on rows in memory, in float32: LIBRARY LAYERS ROWS.

Each peer tries several ways to tile the rows and share them among the cores, and is timed on its best.
Imports and compilation are off the clock.
"""

import json
import statistics
import sys
import timeit
from functools import partial
from itertools import pairwise

import numpy as np
from common import CORES, on_threads

LAMBDA, TILES = 1.0, (1024, 8192)
sizes = [int(size) for size in sys.argv[2].split("-")]
m = -(-int(sys.argv[3]) // (CORES * TILES[-1])) * CORES * TILES[-1]
rng = np.random.default_rng(0)
x, labels = rng.random((m, sizes[0]), np.float32), rng.integers(0, sizes[-1], m)
y = np.eye(sizes[-1], dtype=np.float32)[labels]
thetas = [rng.standard_normal((t, s + 1), np.float32) / s**0.5 for s, t in pairwise(sizes)]
layers = [(theta[:, 1:].T.copy(), theta[:, 0].copy()) for theta in thetas]


def _finished(parts):
    """From each part's summed loss and its gradients as (weights, bias), to J and ∂J/∂Θ."""
    cost = sum(float(loss) for loss, _ in parts) + LAMBDA / 2 * sum(float((w * w).sum()) for w, _ in layers)
    return cost / m, [
        (
            sum(np.c_[np.asarray(g[k][1]), np.asarray(g[k][0]).T] for _, g in parts)
            + LAMBDA * np.c_[0 * b, w.T]
        )
        / m
        for k, (w, b) in enumerate(layers)
    ]


def thetapipe():
    import dask
    import dask.array as da

    import nncore

    rows = -(-m // (4 * CORES))
    xs, ys = dask.persist(da.from_array(x, (rows, -1), name=False), da.from_array(labels, rows, name=False))
    yield "", lambda: dask.compute(*nncore.cost_and_gradient(thetas, xs, ys, LAMBDA))


def jax():
    import jax

    jax.config.update("jax_num_cpu_devices", CORES)

    def loss(weights, a, targets):
        for w, b in weights[:-1]:
            a = jax.nn.sigmoid(a @ w + b)
        z = a @ weights[-1][0] + weights[-1][1]
        return (jax.nn.softplus(z) - targets * z).sum()

    @jax.jit
    def sums(weights, xs, ys):
        def add(total, tile):
            return jax.tree.map(jax.numpy.add, total, jax.value_and_grad(loss)(weights, *tile)), None

        return jax.lax.scan(add, (0.0, jax.tree.map(jax.numpy.zeros_like, weights)), (xs, ys))[0]

    def run(shares):
        return _finished(on_threads(lambda share: jax.block_until_ready(sums(*share)), shares))

    for devices in sorted({1, CORES}):
        for tile in TILES:
            xs, ys = (a.reshape(devices, -1, tile, a.shape[1]) for a in (x, y))
            shares = [jax.device_put((layers, xs[k], ys[k]), jax.devices()[k]) for k in range(devices)]
            yield f"{devices} devices, tiles of {tile}", partial(run, shares)


def torch():
    import torch

    def sums(tile, threads, share):
        torch.set_num_threads(threads)
        weights, total = [[torch.tensor(a, requires_grad=True) for a in layer] for layer in layers], 0
        for a, targets in zip(*(torch.from_numpy(rows).split(tile) for rows in share), strict=True):
            for w, b in weights[:-1]:
                a = torch.addmm(b, a, w).sigmoid_()
            z = torch.addmm(weights[-1][1], a, weights[-1][0])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(z, targets, reduction="sum")
            loss.backward()
            total += loss.item()
        return total, [[a.grad for a in layer] for layer in weights]

    def run(tile, workers):
        shares = list(zip(np.split(x, workers), np.split(y, workers), strict=True))
        return _finished(on_threads(partial(sums, tile, CORES // workers), shares))

    for workers in sorted({1, CORES}):
        for tile in TILES:
            yield f"{workers} workers, tiles of {tile}", partial(run, tile, workers)


ways = dict({"thetapipe": thetapipe, "jax": jax, "torch": torch}[sys.argv[1]]())
best = min(ways, key=lambda way: min(timeit.repeat(ways[way], number=1, repeat=2)))
seconds = statistics.median(timeit.repeat(ways[best], number=1, repeat=7))
cost, gradients = ways[best]()
values = [float(cost), *np.concatenate([g.ravel() for g in gradients]).tolist()]
print(json.dumps({"timed": seconds, "rows": m, "note": best, "values": values}))
