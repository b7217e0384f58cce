"""The flows, called from the command and from Python while a Prefect API is configured."""

import functools
import http.server
import json
import sys
import threading

import pytest

import thetapipe
from nncore.errors import UserError
from nncore.spec import Pipeline
from thetapipe import jobs


@pytest.fixture
def job(served, tmp_path, customers, request):
    """A small job, with Prefect in this process pointed at the server."""
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    customers(tmp_path / "inbox/a.csv", seed=1)
    settings = {
        "name": request.node.name,
        "model": str(tmp_path / "m"),
        "train": {"data": str(customers(tmp_path / "rows.csv")), "label": "churn", "id": "customer"},
        "score": {"data": str(tmp_path / "inbox"), "out": str(tmp_path / "scores")},
        "evaluate": {"data": str(tmp_path / "outcomes")},
    }
    with temporary_settings({"api.url": f"{served.url}/api", "api.auth_string": served.password}):
        yield Pipeline.model_validate(settings)
        APILogWorker.drain_all()


def test_after_a_rejection_the_champion_scores_and_the_run_says_so(served, job, customers, tmp_path):
    first = thetapipe.pipeline(job)
    assert first["train"]["promoted"] and first["score"]["rows"] == 600 and first["evaluate"]["skipped"]
    customers(tmp_path / "rows.csv", noise=True, seed=5)
    customers(tmp_path / "inbox/b.csv", seed=2)
    customers(tmp_path / "outcomes/a.csv", seed=1)
    second = thetapipe.pipeline(job)
    assert (second["train"]["version"], second["train"]["promoted"]) == (2, False)
    assert (second["score"]["version"], second["score"]["rows"], second["evaluate"]["version"]) == (1, 600, 1)

    run = served.named(job.name)[-1]["id"]
    report = served.report(run)
    assert "version 1 stays champion" in report and "with version 1" in report and "On later labels" in report

    def tasks():
        names = {task["name"].split()[0] for task in served.of(run, "task_runs")}
        return {"train", "ingest", "optimize", "score", "evaluate"} <= names

    served.until(tasks, "the named tasks")


def test_a_passing_fault_is_retried_and_a_mistake_is_not(served, job, monkeypatch):
    from thetapipe.serving import tasks

    monkeypatch.setattr(tasks, "RETRY_DELAYS", [0.1, 0.1])
    attempts = []

    def flaky(job, run):
        attempts.append(run.id)
        if len(attempts) == 1:
            raise ConnectionResetError("the store hung up")
        return jobs.train(job, run)

    monkeypatch.setitem(jobs.STAGES, "train", flaky)
    assert thetapipe.train(job)["version"] == 1
    with pytest.raises(UserError, match="Did you mean 'churn'"):
        thetapipe.train(job.model_copy(update={"train": job.train.model_copy(update={"label": "chrun"})}))
    good, bad = served.named(job.name)
    assert attempts == [good["id"], good["id"], bad["id"]]
    assert bad["state_type"] == "FAILED" and "Did you mean 'churn'" in served.report(bad["id"])


def test_a_fault_in_the_code_is_not_retried(job, monkeypatch):
    attempts = []
    monkeypatch.setitem(jobs.STAGES, "train", lambda job, run: attempts.append(run.id) + 1)
    with pytest.raises(TypeError):
        thetapipe.train(job)
    assert len(attempts) == 1


def test_a_job_may_be_a_dict_and_its_mistakes_are_explained(job):
    with pytest.raises(UserError, match=r"train\.lable: .* Did you mean 'label'"):
        thetapipe.train({"model": job.model, "train": {"lable": "churn"}})


def test_credentials_in_a_url_reach_neither_parameters_nor_logs(served, job, tmp_path):
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        url = f"http://ann:hunter2@127.0.0.1:{host.server_port}/absent.csv?signature=hunter3"
        done = served.shell("thetapipe", "train", url, "--label", "churn", "--model", tmp_path / "secretive")
        host.shutdown()
    assert done.returncode == 1 and "absent.csv" in done.stderr and "Traceback" not in done.stderr
    (run,) = served.named("secretive")
    logs = served.until(lambda: served.of(run["id"], "logs"), "the logs")
    seen = json.dumps([run, logs, served.of(run["id"], "task_runs"), served.report(run["id"]), done.stderr])
    assert "hunter" not in seen and "Traceback" not in seen


def test_a_wrong_password_is_one_message(served, job):
    line = f"PREFECT_API_AUTH_STRING=admin:guess thetapipe score rows.csv --model {job.model} --out s"
    done = served.shell("env", *line.split())
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "PREFECT_API_AUTH_STRING" in done.stderr


def test_the_flows_run_inside_a_flow_of_the_users(served, job, repository, tmp_path):
    (tmp_path / "job.yaml").write_text(job.model_dump_json())
    done = served.shell(sys.executable, repository / "deployments/own_flow.py", tmp_path / "job.yaml")
    assert "Version 1 scored 600 rows." in done.stdout, done.stderr
    assert [bool(run["parent_task_run_id"]) for run in served.named(job.name)] == [True, True]
