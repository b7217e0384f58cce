"""`serve` and `deploy`, on a real Prefect server."""

import os
import subprocess
import sys
from datetime import datetime

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
import yaml

from nncore.errors import UserError
from nncore.spec import Pipeline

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


def test_a_training_shows_progress_holds_the_next_back_and_can_be_cancelled(served):
    run = served.start("train/digits", **ENDLESS)
    served.until(
        lambda: [each for each in served.of(run, "artifacts") if each["type"] == "progress"], "a bar"
    )
    second = served.start("train/digits")

    def waiting():
        return "AwaitingConcurrencySlot" in [
            each["state_name"] for each in served.runs("train/digits", "SCHEDULED")
        ]

    served.until(waiting, "the second run to wait")
    served.api.delete(f"/flow_runs/{second}").raise_for_status()
    served.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    assert served.finished(run) == "CANCELLED"


def test_a_deployment_runs_on_a_process_work_pool(served, tmp_path, customers):
    customers(tmp_path / "rows.csv")
    (tmp_path / "pooled.yaml").write_text(
        "model: m\ntrain: {data: rows.csv, label: churn, id: customer}\nschedule: {train: '0 2 1 1 *'}"
    )
    served.post("/work_pools/", name="processes", type="process")
    deploy = ["thetapipe", "deploy", tmp_path / "pooled.yaml", "--pool"]
    assert "Did you mean 'processes'?" in served.shell(*deploy, "process").stderr
    assert served.shell(*deploy, "processes").returncode == 0
    assert len(served.deployment("train/pooled")["schedules"]) == 1
    assert served.deployment("pipeline/pooled")["entrypoint"] == "thetapipe.flows.pipeline"
    run = served.start("pipeline/pooled")
    worker = served.shell("prefect", "worker", "start", "--pool", "processes", "--run-once")
    assert served.finished(run) == "COMPLETED", worker.stdout
    assert (tmp_path / "m/versions").is_dir()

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


def test_a_url_with_credentials_is_never_deployed():
    from thetapipe.serving.deployments import deployments

    with pytest.raises(UserError, match="password or a signed query") as error:
        deployments(Pipeline(name="a", model="m", train={"data": "ftp://ann:hunter2@127.0.0.1/rows.csv"}))
    assert "hunter2" not in str(error.value)


def test_a_schedule_survives_a_killed_runner(serve, tmp_path, customers):
    """A schedule runs; `serve` is killed while it trains; it returns, catches up once, and trains at once."""
    customers(tmp_path / "rows.csv")
    (tmp_path / "outcomes").mkdir()
    file = tmp_path / "churn.yaml"
    job = "model: m\ntrain: {data: rows.csv, label: churn}\nscore: {data: rows.csv, out: scores}\n"
    file.write_text(job + "evaluate: {data: outcomes}\nschedule: {evaluate: 5s}")
    with serve(file) as server:
        tick = server.until(lambda: server.runs("evaluate/churn", "COMPLETED"), "a scheduled run")[0]
        assert tick["auto_scheduled"] and "no version has been trained yet" in server.report(tick["id"])
        killed = server.start("train/churn", **ENDLESS)
        server.until(lambda: server.state(killed) == "RUNNING", "the training")
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        death = datetime.now().astimezone()
        server.until(lambda: gone(children), "the orphans to end")
    server.until(lambda: (datetime.now().astimezone() - death).total_seconds() > 10, "ticks to be missed")

    file.write_text(job + "evaluate: {data: outcomes}")  # No new ticks: what runs now is the catch-up.
    with serve(file) as server:
        assert server.state(killed) == "CRASHED"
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
        children = psutil.Process(server.process.pid).children(recursive=True)
    assert gone(children)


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
