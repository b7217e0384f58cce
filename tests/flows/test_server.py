"""`serve` and `deploy`, on a real Prefect server."""

import functools
import http.server
import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
import yaml

from nncore.errors import UserError
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe.pipeline_file import read_pipeline

ENDLESS = {"optimizer": "adam", "steps": 100_000_000, "early_stopping": False}


def gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


def test_the_server_is_closed_to_all_but_its_owner(served):
    flows = f"{served.url}/api/flows/filter"
    assert httpx.post(flows).status_code == 401
    assert httpx.post(flows, auth=("admin", "guess")).status_code == 401
    assert served.api.post(flows).status_code == 200
    assert served.api.post(flows, headers={"Origin": served.url}).status_code == 200
    for foreign in ({"Origin": "https://example.com"}, {"Origin": "null"}, {"Host": "example.com"}):
        assert served.api.post(flows, headers=foreign).status_code == 403
    assert served.password_file.stat().st_mode & 0o077 == 0
    assert served.password not in served.log.read_text()
    assert served.api.get("/admin/settings").json()["server"]["analytics_enabled"] is False
    serve = psutil.Process(served.process.pid)
    (server,) = [child for child in serve.children() if "thetapipe.serving.server" in child.cmdline()]
    sockets = [*serve.net_connections(), *server.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_a_second_serve_is_told_what_is_in_its_way(served, tmp_path):
    def again(home):
        command = ["thetapipe", "serve", "digits.yaml", "--port", served.url.rpartition(":")[2]]
        env = os.environ | {"PREFECT_HOME": str(home)}
        return subprocess.run(command, cwd=served.folder, env=env, capture_output=True, text=True, timeout=60)

    assert "already being served" in again(served.folder / "prefect").stderr
    assert "Choose another with --port" in again(tmp_path).stderr


def test_a_training_shows_progress_holds_the_next_back_and_can_be_cancelled(served, hook):
    run = served.start("train/digits", **ENDLESS)
    served.until(
        lambda: [each for each in served.of(run, "artifacts") if each["type"] == "progress"], "a bar"
    )
    served.until(
        lambda: [each for each in served.of(run, "logs") if ": cost " in each["message"]], "its cost"
    )
    second = served.start("train/digits")

    def waiting():
        return "AwaitingConcurrencySlot" in [
            each["state_name"] for each in served.runs("train/digits", "SCHEDULED")
        ]

    served.until(waiting, "the second run to wait")
    served.api.delete(f"/flow_runs/{second}").raise_for_status()
    served.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    assert served.finished(run) == "CANCELLED" and not hook.told("digits")
    assert "hunter2" not in json.dumps([served.deployment("train/digits"), served.run(run)])


def test_a_run_that_is_killed_is_told_of(served, hook):
    run = served.start("train/digits", **ENDLESS)
    served.until(lambda: served.of(run, "task_runs"), "its first task")
    psutil.Process(int(served.run(run)["infrastructure_pid"].rpartition(":")[2])).kill()
    assert served.finished(run) == "CRASHED"
    (message,) = served.until(lambda: hook.told("digits"), "the message")
    assert "was killed" in message
    served.until(lambda: "was killed" in served.status("digits"), "the status")


def test_a_deployment_runs_on_a_process_work_pool(served, tmp_path, customers, hook):
    """Only the worker has the variables. Beside it runs a deployment as release 0.1.0 stored them."""
    customers(tmp_path / "rows.csv")
    (tmp_path / "pooled.yaml").write_text(
        "model: ${ROOT}/m\nnotify: ${HOOK}\nschedule: {train: '0 2 1 1 *'}\n"
        "train:\n  data: ${EXPORT}\n  label: churn\n  id: customer\n  members: ${MEMBERS}\n"
    )
    served.post("/work_pools/", name="processes", type="process")
    deploy = ["thetapipe", "deploy", tmp_path / "pooled.yaml", "--pool"]
    assert "Did you mean 'processes'?" in served.shell(*deploy, "process").stderr
    assert served.shell(*deploy, "processes").returncode == 0
    assert len(served.deployment("train/pooled")["schedules"]) == 1
    assert served.deployment("pipeline/pooled")["entrypoint"] == "thetapipe.flows.pipeline"
    run = served.start("pipeline/pooled")
    rows = {
        "data": [str(tmp_path / "rows.csv")],
        "label": "churn",
        "hidden": [[4]],
        "lambda": [],
        "roles": {},
    }
    old = served.post(
        "/deployments/",
        name="old",
        flow_id=served.deployment("train/pooled")["flow_id"],
        entrypoint="thetapipe.flows.train",
        work_pool_name="processes",
        parameters={"job": {"name": "old", "model": str(tmp_path / "old"), "train": rows}},
    )
    old_run = served.post(f"/deployments/{old['id']}/create_flow_run")["id"]
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        export = f"http://ann:hunter2@127.0.0.1:{host.server_port}/rows.csv"
        variables = [f"ROOT={tmp_path}", f"HOOK={hook.url}", f"EXPORT={export}", "MEMBERS=2"]
        worker = served.shell(
            "env", *variables, "prefect", "worker", "start", "--pool", "processes", "--run-once"
        )
        host.shutdown()
    assert [served.finished(run), served.finished(old_run)] == ["COMPLETED"] * 2, (
        worker.stdout + worker.stderr
    )
    record = Registry(tmp_path / "m").record(1)
    assert record["settings"]["members"] == 2 and Registry(tmp_path / "old").record(1)["layers"][1] == 4
    assert "new champion" in hook.told("pooled")[0]
    database = b"".join(file.read_bytes() for file in (served.folder / "prefect").glob("prefect.db*"))
    assert b"${EXPORT}" in database and b"hunter2" not in database
    assert "hunter2" not in json.dumps(record) + worker.stdout + worker.stderr

    (tmp_path / "pooled.yaml").write_text("model: m")
    served.shell(*deploy, "processes")
    assert served.deployment("train/pooled")["schedules"] == []


def test_prefect_deploy_takes_the_example(served, repository, tmp_path):
    text = (repository / "deployments/prefect.yaml").read_text()
    Pipeline.model_validate(yaml.safe_load(text)["definitions"]["common"]["parameters"]["job"])
    (tmp_path / "prefect.yaml").write_text(text)
    served.post("/work_pools/", name="thetapipe", type="process")
    done = served.shell("prefect", "--no-prompt", "deploy", "--all", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert served.deployment("score/churn")["entrypoint"] == "thetapipe.flows.score"
    assert [*served.deployment("score/churn")["parameter_openapi_schema"]["properties"]] == ["job"]


@pytest.mark.parametrize(
    ("line", "refused"),
    [
        ("train: {data: 'ftp://ann:hunter2@127.0.0.1/rows.csv'}", True),
        ("train: {data: 'ftp://ann:hunter2@${HOST}/rows.csv'}", True),
        ("train: {data: '${EXPORT:-ftp://ann:hunter2@127.0.0.1/rows.csv}'}", True),
        ("notify: json://127.0.0.1/hunter2", True),
        ("notify: json://${HOST}/hunter2", True),
        ("train: {data: 'ftp://ann:${PASSWORD}@127.0.0.1/rows.csv'}", False),
        ("train: {data: 'https://127.0.0.1/rows.csv?signature=${SIGNED}'}", False),
    ],
)
def test_a_secret_is_never_deployed(tmp_path, monkeypatch, line, refused):
    from thetapipe.serving.deployments import deployments

    monkeypatch.setenv("PASSWORD", "hunter2")
    (tmp_path / "job.yaml").write_text(f"model: m\n{line}")
    try:
        stored = repr(
            [each.definition.parameters for each in deployments(read_pipeline(tmp_path / "job.yaml"), "pool")]
        )
    except UserError as error:
        stored = str(error)
    assert "hunter2" not in stored and ("line 2" in stored and "Write ${NAME}" in stored) == refused


def test_two_files_of_one_name_are_not_served(cli, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.yaml").write_text("name: churn\nmodel: m")
    assert "a.yaml and b.yaml are both named 'churn'" in cli("serve a.yaml b.yaml").err


def test_schedules_and_work_pools_survive_a_killed_server(serve, tmp_path, customers, hook):
    """A schedule runs; `serve` is killed while it trains; it returns, catches up once, and trains at once.

    The server keeps its leases in memory, as a stock one does, and a worker dies with it.
    """
    stock = {"PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.memory"}
    (tmp_path / "pooled.yaml").write_text("model: pooled\ntrain: {data: rows.csv, label: churn}")
    start_worker = ["prefect", "worker", "start", "--pool", "processes", "--run-once"]
    customers(tmp_path / "rows.csv")
    (tmp_path / "outcomes").mkdir()
    file = tmp_path / "churn.yaml"
    job = "model: m\ntrain: {data: rows.csv, label: churn}\nscore: {data: rows.csv, out: scores}\n"
    job += f"notify: {hook.url}\n"
    file.write_text(job + "evaluate: {data: outcomes}\nschedule: {evaluate: 5s}")
    with serve(file, **stock) as server:
        tick = server.until(lambda: server.runs("evaluate/churn", "COMPLETED"), "a scheduled run")[0]
        assert tick["auto_scheduled"] and "no version has been trained yet" in server.report(tick["id"])
        server.post("/work_pools/", name="processes", type="process")
        server.shell("thetapipe", "deploy", tmp_path / "pooled.yaml", "--pool", "processes")
        (watch,) = [each for each in server.post("/automations/filter") if "silent" in each["name"]]
        sooner = {
            "name": watch["name"],
            "actions": watch["actions"],
            "trigger": watch["trigger"] | {"within": 20},
        }
        server.api.put(f"/automations/{watch['id']}", json=sooner).raise_for_status()
        pooled = server.start("train/pooled", **ENDLESS)
        worker = psutil.Popen(
            start_worker, env=server.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        killed = server.start("train/churn", **ENDLESS)
        try:
            server.until(lambda: server.of(pooled, "artifacts"), "the worker's training")
        finally:
            for process in [worker, *worker.children(recursive=True)]:
                process.kill()
            worker.wait()
        assert server.state(pooled) == "RUNNING"
        server.until(lambda: server.state(killed) == "RUNNING", "the training")
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        death = datetime.now().astimezone()
        server.until(lambda: gone(children), "the orphans to end")
    server.until(lambda: (datetime.now().astimezone() - death).total_seconds() > 10, "ticks to be missed")
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as database, database:
        aged = "UPDATE flow_run SET name = 'of 2020', end_time = '2020-01-01 00:00:00.000000' WHERE id = ?"
        assert database.execute(aged, [tick["id"]]).rowcount == 1

    file.write_text(job + "evaluate: {data: outcomes}")  # No new ticks: what runs now is the catch-up.
    with serve(file, **stock) as server:
        assert server.state(killed) == "CRASHED" and "was killed" in hook.told("churn")[0]
        assert server.finished(server.start("train/churn")) == "COMPLETED"
        (scoring,) = server.until(lambda: server.runs("score/churn", "COMPLETED"), "the promotion's scoring")
        assert scoring["created_by"]["type"] == "AUTOMATION"
        assert pq.read_table(tmp_path / "scores").num_rows == 600

        server.until(
            lambda: not server.runs("evaluate/churn", "SCHEDULED", "PENDING", "RUNNING"), "the ticks"
        )
        ran = server.runs("evaluate/churn", "COMPLETED")
        assert sum(datetime.fromisoformat(run["start_time"]) > death for run in ran) == 1
        assert "Skipped" in [run["state_name"] for run in server.runs("evaluate/churn", "CANCELLED")]
        server.until(lambda: not server.named("of 2020"), "old history to be deleted")

        assert server.finished(pooled) == "CRASHED"
        slot = server.post(f"/flow_runs/{server.start('train/pooled')}/set_state", state={"type": "PENDING"})
        assert slot["status"] == "ACCEPT"  # This is how a worker asks to start a run.
        children = psutil.Process(server.process.pid).children(recursive=True)
    assert gone(children)


def test_one_run_catches_up_on_250_late_ticks(served, monkeypatch):
    from prefect.client.schemas.objects import FlowRun
    from prefect.settings import temporary_settings

    from thetapipe.serving import runner

    flow = served.deployment("score/digits")["flow_id"]
    late = served.post("/deployments/", name="late", flow_id=flow)["id"]
    for minute in range(250):
        due = {"scheduled_time": (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)).isoformat()}
        state = {"type": "SCHEDULED", "name": "Late", "state_details": due}
        served.post(f"/deployments/{late}/create_flow_run", tags=["auto-scheduled"], state=state)
    monkeypatch.setattr(runner, "keep_freed_memory", lambda: None)
    with temporary_settings({"api.url": f"{served.url}/api", "api.auth_string": served.password}):
        runner.begin_deployed_run(FlowRun(flow_id=flow, deployment_id=late, auto_scheduled=True))
    assert served.runs("score/late", "SCHEDULED") == []
    assert served.post("/flow_runs/count", deployments={"id": {"any_": [late]}}) == 250


def test_runs_can_start_at_once_on_a_new_prefect_home(tmp_path, customers):
    customers(tmp_path / "rows.csv")
    (tmp_path / "job.yaml").write_text("model: m\ntrain: {data: rows.csv, label: churn, id: customer}")
    env = os.environ | {"PREFECT_HOME": str(tmp_path / "new")}
    commands = [
        ["thetapipe", "run", "job.yaml"],
        [sys.executable, "-c", "import thetapipe as t; t.train(t.load_pipeline('job.yaml'))"],
    ]
    runs = [subprocess.Popen(each, cwd=tmp_path, env=env, stderr=-1, text=True) for each in commands]
    for run in runs:
        err = run.communicate(timeout=180)[1]
        assert run.returncode == 0 and "Traceback" not in err and "temporary server" not in err, err
    assert len(list((tmp_path / "m/versions").glob("*.parquet"))) == 2
