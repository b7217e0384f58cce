"""The other tests of this folder, once more with Numba checking every index."""

import os
import subprocess
import sys
from pathlib import Path


def test_no_loop_reads_or_writes_out_of_bounds(tmp_path):
    # A shared cache would hand back loops that were compiled without the checks.
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    command = [sys.executable, "-m", "pytest", "-q", *Path(__file__).parent.glob("test_*_kernels.py")]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
