"""Running contenders as whole processes, and taking their time and memory."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
WORK = HERE / "work"
#: A contender whose first run takes longer is not run again.
PATIENCE = 20

# Without bytecode, a checkout would be parsed anew in every run, which no installed package is.
for _name in list(os.environ):
    if _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE") or _name.startswith(
        "PREFECT_"
    ):
        del os.environ[_name]
ENVIRONMENT = os.environ | {
    "DO_NOT_TRACK": "1",
    "PREFECT_API_URL": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_HOME": str(WORK / "prefect"),
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


@dataclass(frozen=True)
class Contender:
    """In its commands, {out} is a path of its own that does not exist yet.

    It may print a JSON object. There, `timed` replaces the wall time, `untimed` is taken off it, and
    `note` goes into the table.
    """

    name: str
    command: list
    #: The contender whose time divides this one's, and whose result `check` compares with.
    against: str = ""
    #: Given the other's folder and this one's: whether they agree, and in what.
    check: Callable[[Path, Path], tuple[bool, str]] | None = None
    #: An untimed command whose JSON is added to what the first printed.
    then: list | None = None
    #: An untimed context for each run. It may yield more arguments.
    around: Callable = nullcontext
    environment: dict | None = None
    rows: int = 0
    peer: bool = False
    once: bool = False


def thetapipe(*arguments):
    return [Path(sys.executable).with_name("thetapipe"), *arguments]


def script(name, *arguments):
    return [sys.executable, HERE / "peers" / f"{name}.py", *arguments]


def folder(name):
    """Where a contender's latest run left its output."""
    return WORK / "out" / re.sub(r"\W+", "-", name)


def printed(out):
    return json.loads(out.with_suffix(".json").read_text())


def _peak(pid):
    """The sum of the resident high-water marks of a process and its descendants, in bytes."""
    total = 0
    with suppress(psutil.Error):
        for member in [root := psutil.Process(pid), *root.children(recursive=True)]:
            with suppress(OSError, TypeError):  # It has just ended.
                status = Path(f"/proc/{member.pid}/status").read_text()
                total += 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])
    return total


def execute(command, environment=None):
    """Seconds, peak bytes, and the JSON object that the command printed."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=err, env=ENVIRONMENT | (environment or {}), cwd=WORK
        )
        with ThreadPoolExecutor(1) as pool:
            ended = pool.submit(lambda: (process.wait(), time.perf_counter()))
            while not wait([ended], 0.02 if time.perf_counter() - started < 1 else 0.1).done:
                peak = max(peak, _peak(process.pid))
        status, end = ended.result()
        out.seek(0), err.seek(0)
        if status:
            raise RuntimeError(f"exit status {status}: {err.read()[-2000:]}")
        text = out.read()
    return end - started, peak, json.loads(text) if text.startswith("{") else {}


def _kernels():
    cache = Path(os.getenv("NUMBA_CACHE_DIR") or HERE.parent / "nncore")
    return {(path, path.stat().st_mtime) for path in cache.rglob("*.nbc")}


def _warm(contender):
    """A run that had to compile is made again."""
    before, result = _kernels(), _run(contender)
    return result if _kernels() == before else _run(contender)


def _run(contender):
    out = folder(contender.name)
    shutil.rmtree(out, ignore_errors=True)

    def filled(command):
        return [str(part).replace("{out}", str(out)) for part in command]

    with contender.around() as more:
        os.sync()  # Or this run would pay for writing out what the last one left in the page cache.
        seconds, peak, said = execute(filled(contender.command + (more or [])), contender.environment)
    if contender.then:
        said |= execute(filled(contender.then))[2]
    out.with_suffix(".json").write_text(json.dumps(said))
    return said.get("timed", seconds - said.get("untimed", 0)), peak, said


def race(contenders, repeats):
    """Each contender's result by name. They take turns, so that a busy spell falls on all of them."""
    results = {}
    for turn in range(repeats):
        for contender in contenders:
            result = results.setdefault(contender.name, {"runs": [], "peak": 0})
            if turn and ("error" in result or contender.once or result["runs"][0] > PATIENCE):
                continue
            try:
                seconds, peak, said = _warm(contender)
                if contender.check and not turn:
                    pair = folder(contender.against or contender.name), folder(contender.name)
                    result["agrees"], result["check"] = contender.check(*pair)
            except Exception as error:  # One broken peer must not cost the rest of a long run.
                result["error"] = str(error)
                print(f"{contender.name} failed: {error}", file=sys.stderr)
                continue
            result["runs"].append(seconds)
            result |= {
                "seconds": statistics.median(result["runs"]),
                "peak": max(result["peak"], peak),
                "rows": contender.rows or said.get("rows", 0),
                "note": said.get("note", ""),
                "accuracy": said.get("accuracy"),
            }
    return results
