"""The command in this process, and one real `serve` for every test that needs a server."""

import http.server
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

# Before Prefect is imported: the tests must neither see nor touch the user's own profiles and database.
_HOME = tempfile.TemporaryDirectory(prefix="prefect-home-")
os.environ["PREFECT_HOME"] = _HOME.name
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def write_customers(path, rows=600, seed=0, classes=("stays", "leaves"), noise=False, shift=0):
    """A CSV in which `usage` and `plan` decide the label."""
    rng = random.Random(seed)
    lines = ["customer,usage,age,plan,churn"]
    for row in range(rows):
        usage, plan = rng.gauss(0, 1), rng.choice(["basic", "plus"])
        score = rng.gauss(0, 1) if noise else usage + (plan == "plus") - 0.5 + rng.gauss(0, 0.3)
        label = classes[min(len(classes) - 1, max(0, int(score + len(classes) / 2)))]
        lines.append(f'c{seed}-{row},{usage + shift:.4f},{rng.randint(18, 80)},{plan},"{label}"')
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return Path(path)


@pytest.fixture(scope="session")
def customers():
    return write_customers


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[2]


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Run the command in this process, in an empty folder."""
    from thetapipe.command.cli import main

    monkeypatch.chdir(tmp_path)
    before = signal.getsignal(signal.SIGTERM)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["thetapipe", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capfd.readouterr()
        result = json.loads(out, parse_constant=pytest.fail) if "--json" in line and out else None
        return SimpleNamespace(status=exit.value.code, out=out, err=err, json=result)

    yield run
    signal.signal(signal.SIGTERM, before)


def until(look, what, seconds=120):
    """What `look` returns, as soon as that is something."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.3)
    return found


class Patient(httpx.Client):
    """The server answers 503 while SQLite is busy. Prefect's own client then asks again, and so does this one."""

    def send(self, request, **options):
        while (response := super().send(request, **options)).status_code == 503:
            time.sleep(0.3)
        return response


class Served:
    """`thetapipe serve`, running, as its users reach it."""

    until = staticmethod(until)

    def __init__(self, file, process, log):
        self.folder, self.process, self.log = file.parent, process, log
        until(lambda: "Serving." in log.read_text() or process.poll() is not None, "serve to start")
        assert process.poll() is None, log.read_text()
        lines = log.read_text().splitlines()
        self.url = next(line.split()[-1] for line in lines if line.startswith("Prefect UI"))
        self.password_file = Path(
            next(line.split(" in ")[-1][:-1] for line in lines if line.startswith("Its password"))
        )
        self.password = self.password_file.read_text().strip()
        self.api = Patient(base_url=f"{self.url}/api", auth=tuple(self.password.split(":")), timeout=60)
        self.env = os.environ | {
            "PREFECT_API_URL": f"{self.url}/api",
            "PREFECT_API_AUTH_STRING": self.password,
        }

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def shell(self, *command, cwd=None):
        command = [str(word) for word in command]
        return subprocess.run(command, env=self.env, cwd=cwd, capture_output=True, text=True, timeout=180)

    def deployment(self, name):
        return self.api.get(f"/deployments/name/{name}").raise_for_status().json()

    def start(self, name, **train):
        """Start a run through the API, with settings as a pipeline file would give them."""
        deployment = self.deployment(name)
        job = deployment["parameters"]["job"]
        job["train"] |= train
        return self.post(f"/deployments/{deployment['id']}/create_flow_run", parameters={"job": job})["id"]

    def run(self, run):
        return self.post("/flow_runs/filter", flow_runs={"id": {"any_": [run]}})[0]

    def status(self, name):
        (artifact,) = self.post("/artifacts/filter", artifacts={"key": {"any_": [f"{name}-status"]}})
        return artifact["data"].replace("\\", "")

    def runs(self, name, *states):
        wanted = {
            "deployment_id": {"any_": [self.deployment(name)["id"]]},
            "state": {"type": {"any_": states}},
        }
        return self.post("/flow_runs/filter", flow_runs=wanted, sort="EXPECTED_START_TIME_ASC")

    def named(self, text):
        return self.post("/flow_runs/filter", flow_runs={"name": {"like_": text}}, sort="START_TIME_ASC")

    def state(self, run):
        return self.run(run)["state_type"]

    def finished(self, run):
        ends = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        return until(lambda: (state := self.state(run)) in ends and state, "the run to end")

    def of(self, run, things):
        """A run's artifacts, logs or task_runs."""
        return self.post(f"/{things}/filter", **{things: {"flow_run_id": {"any_": [run]}}})

    def report(self, run):
        (page,) = [each["data"] for each in self.of(run, "artifacts") if each["type"] == "markdown"]
        return page.replace("\\", "")


@contextmanager
def serving(file, *others, **variables):
    log = file.with_suffix(".log")
    env = os.environ | {"PREFECT_HOME": str(file.parent / "prefect")} | variables
    with log.open("w") as stream:
        command = ["thetapipe", "serve", file.name, *others, "--port", "0"]
        process = subprocess.Popen(command, cwd=file.parent, env=env, stdout=stream, stderr=stream)
    try:
        yield Served(file, process, log)
    finally:
        process.terminate()
        process.wait(60)


@pytest.fixture(scope="session")
def serve():
    return serving


@pytest.fixture(scope="session")
def hook():
    """A service for `notify`: its URL, and the messages that it has had."""
    messages = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()

        def told(name):
            return [each["message"] for each in messages if each["title"].startswith(f"{name}:")]

        yield SimpleNamespace(url=f"json://127.0.0.1:{host.server_port}/hunter2", told=told)
        host.shutdown()


@pytest.fixture(scope="session")
def served(tmp_path_factory, repository, hook):
    """Two pipelines without schedules, served from a folder that has its own flows/ and data/."""
    folder = tmp_path_factory.mktemp("served")
    for package in ("flows", "data"):
        (folder / package).mkdir()
        (folder / package / "__init__.py").write_text("raise RuntimeError('the wrong package')\n")
    (folder / "data/digits.csv").write_bytes((repository / "data/digits.csv").read_bytes())
    (folder / "digits.yaml").write_text(
        "model: models\ntrain: {data: data/digits.csv, label: digit, id: image}\n"
        f"score: {{data: data/digits.csv, out: scores}}\nnotify: {hook.url}\n"
    )
    for name, seed in {"rows.csv": 0, "inbox/a.csv": 1, "outcomes/a.csv": 1}.items():
        write_customers(folder / "shop" / name, seed=seed)
    (folder / "shop/shop.yaml").write_text(
        "model: ${ROOT}/shop\ntrain: {data: rows.csv, label: churn, id: customer, seed: '${SEED:-3}'}\n"
        f"score: {{data: inbox, out: scores}}\nevaluate: {{data: outcomes}}\nnotify: {hook.url}\n"
    )
    with serving(folder / "digits.yaml", "shop/shop.yaml", ROOT="models") as server:
        yield server
