"""The flows, called from the command and from Python while a Prefect API is configured."""

import functools
import gc
import http.server
import json
import re
import sys
import threading
import weakref

import pytest

import thetapipe
from nncore.errors import Unfinished, UserError
from nncore.spec import Pipeline
from thetapipe import flows, jobs


@pytest.fixture
def job(served, tmp_path, customers, request):
    """A small job, with Prefect in this process pointed at the server."""
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    customers(tmp_path / "inbox/a.csv", seed=1)
    (tmp_path / "outcomes").mkdir()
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

    promoted, kept = served.named(job.name)
    assert (
        promoted["name"].endswith(": promoted, scored")
        and ": kept" in kept["name"]
        and "kept" in kept["tags"]
    )
    run = kept["id"]
    report = served.report(run)
    assert "version 1 stays champion" in report and "with version 1" in report and "On later labels" in report

    def tasks():
        names = {task["name"].split()[0] for task in served.of(run, "task_runs")}
        return {"ingest", "optimize", "promote", "score", "evaluate"} <= names

    served.until(tasks, "the named tasks")


def edges(served, run, last):
    """The edges that the UI draws at the top level of a run, as pairs of task names, once `last` has ended."""

    def graph():
        nodes = dict(served.api.get(f"/flow_runs/{run}/graph-v2").raise_for_status().json()["nodes"])
        return any(n["label"] == last and n["state_type"] == "COMPLETED" for n in nodes.values()) and nodes

    nodes = served.until(graph, "the graph")
    assert all(node["kind"] == "task-run" and not node["encapsulating"] for node in nodes.values())
    return {(nodes[p["id"]]["label"], node["label"]) for node in nodes.values() for p in node["parents"]}


def test_a_training_is_drawn_as_a_chain_of_tasks(served, job):
    thetapipe.train(job)
    assert edges(served, served.named(job.name)[0]["id"], "promote") - {("optimize", "optimize")} == {
        ("ingest", "encode"),
        ("encode", "one hot targets"),
        ("one hot targets", "initialise"),
        ("initialise", "optimize"),
        ("optimize", "evaluate cost"),
        ("one hot targets", "evaluate cost"),
        ("evaluate cost", "gate"),
        ("evaluate cost", "save version"),
        ("gate", "save version"),
        ("save version", "promote"),
    }


def test_in_a_pipeline_scoring_is_drawn_after_training(served, job):
    thetapipe.pipeline(job)
    drawn = edges(served, served.named(job.name)[0]["id"], "publish (score)")
    assert {("promote (train)", "ingest (score)"), ("score (score)", "publish (score)")} <= drawn


def test_prefect_neither_walks_nor_keeps_what_tasks_pass_on(job, monkeypatch):
    class Rows(list):
        def __iter__(self):
            pytest.fail("the rows were walked")

    def flow(job, run):
        rows = run.perform("make", Rows, [])
        assert run.perform("pass on", lambda given: given, [rows]) is rows
        held = weakref.ref(rows)
        del rows
        gc.collect()
        return {"skipped": "kept" if held() is not None else "freed"}

    monkeypatch.setitem(jobs.FLOWS, "train", flow)
    assert thetapipe.train(job) == {"skipped": "freed"}


def test_a_fault_inside_a_task_is_retried_without_a_second_version(job, monkeypatch):
    from nncore.store.registry import Registry
    from thetapipe.serving import tasks

    def hang_up(*_, **__):
        monkeypatch.setattr(Registry, "promote", promote)
        raise ConnectionResetError("the store hung up")

    promote = Registry.promote
    monkeypatch.setattr(tasks, "RETRY_DELAYS", [0.1])
    monkeypatch.setattr(Registry, "promote", hang_up)
    assert thetapipe.train(job)["promoted"]
    assert Registry.promote is promote and Registry(job.model).versions() == [1]


def test_a_passing_fault_is_retried_and_a_mistake_is_not(served, job, monkeypatch):
    from prefect.logging.handlers import APILogWorker

    from thetapipe.serving import tasks

    monkeypatch.setattr(tasks, "RETRY_DELAYS", [0.1, 0.1])
    attempts = []

    def flaky(job, run):
        attempts.append(run.id)
        if len(attempts) == 1:
            raise ConnectionResetError("the store hung up")
        return flows.training(job, run)

    monkeypatch.setitem(jobs.FLOWS, "train", flaky)
    assert thetapipe.train(job)["version"] == 1
    with pytest.raises(UserError, match="Did you mean 'churn'"):
        thetapipe.train(job.model_copy(update={"train": job.train.model_copy(update={"label": "chrun"})}))
    good, bad = served.named(job.name)
    assert attempts == [good["id"], good["id"], bad["id"]]
    assert bad["state_type"] == "FAILED" and "Did you mean 'churn'" in served.report(bad["id"])
    APILogWorker.drain_all()
    assert json.dumps(served.of(bad["id"], "logs")).count("Did you mean 'churn'") == 1


def test_a_fault_in_the_code_is_not_retried(job, monkeypatch):
    attempts = []
    monkeypatch.setitem(jobs.FLOWS, "train", lambda job, run: attempts.append(run.id) + 1)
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


@pytest.mark.parametrize(
    ("section", "key"), [("score", "data"), ("evaluate", "data"), ("evaluate", "scores")]
)
def test_a_misspelt_folder_is_found_before_the_training(job, tmp_path, section, key):
    settings = job.model_dump()
    settings[section][key] = str(tmp_path / "inbxo")
    with pytest.raises(UserError, match="inbxo"):
        thetapipe.pipeline(settings)
    assert not (tmp_path / "m").exists()


def test_held_scores_are_told_from_a_plain_failure_and_shown_in_the_status(served, job, tmp_path, hook):
    job = job.model_copy(update={"name": "feed", "notify": [hook.url]})
    thetapipe.train(job)
    feed = tmp_path / "inbox/a.csv"
    feed.write_text(re.sub(r",-?\d\.\d{4},", ",,", feed.read_text()))
    with pytest.raises(Unfinished) as held:
        thetapipe.score(job)
    (run,) = served.named("score feed")
    assert held.value.result["files_held"] == 1 and (run["state_name"], run["tags"]) == ("Failed", ["held"])
    assert "a.csv" in served.status("feed") and "a.csv" in hook.told("feed")[-1]
    assert "hunter2" not in json.dumps(run)


def test_a_run_that_cannot_start_is_told_of(cli, hook, tmp_path):
    (tmp_path / "early.yaml").write_text(f"model: m\nnotify: {hook.url}\ntrain:\n  data: ${{NO_SUCH_EXPORT}}")
    assert cli("run early.yaml").status == 1
    (message,) = hook.told("early")
    assert "line 4, train.data" in message and "NO_SUCH_EXPORT" in message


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
