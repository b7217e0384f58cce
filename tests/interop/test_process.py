"""Used as a library, nncore leaves its process as it found it."""

import os
import platform
import subprocess
import sys

from nncore.arrays.machine import core_limits

SCRIPT = """
import os, sys
import dask.array as da, distributed, numba, numpy as np, scipy.linalg, sklearn.base
from threadpoolctl import threadpool_info

def state():
    return dict(os.environ), {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}

# The allocator's settings cannot be read back, so any look-up of the function that sets them is noted.
symbols = []
sys.addaudithook(lambda event, given: event == "ctypes.dlsym" and symbols.append(given[1]))
environment, threads = state()

import nncore

x = np.random.default_rng(0).normal(size=(400, 3))
y = (x[:, 0] > 0).astype(int)
nncore.NetworkClassifier(4, steps=2).fit(x, y).save("m")
nncore.load("m").predict(np.tile(x, (200, 1)))
nncore.cost([np.ones((1, 4))], da.from_array(x, (20, 3)), y).compute(num_workers=4)
assert state()[0] == environment
assert threads.items() <= state()[1].items()
assert "mallopt" not in symbols

from nncore.arrays.machine import keep_freed_memory

keep_freed_memory()
print("mallopt" in symbols)
"""


def test_the_environment_blas_and_the_allocator_are_left_alone(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
    environment["OPENBLAS_NUM_THREADS"] = "2"
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == [str(platform.libc_ver()[0] == "glibc")], done.stderr


def test_a_cpu_quota_bounds_the_cores(tmp_path):
    texts = {
        "proc/self/cgroup": "3:cpu,cpuacct:/job\n0::/pod/job",
        "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/cpu.max": "250000 100000",
        "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us": "50000",
        "sys/fs/cgroup/cpu/job/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(core_limits(tmp_path))[1:] == [1, 3]
