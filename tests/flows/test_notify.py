"""Notifications, against a server on loopback."""

import json
import logging
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from prefect import flow  # noqa: F401  It replaces the root logger's handlers, so it must come before `caplog`.

from nncore.spec import Pipeline
from nncore.store.folder import Folder, Unusable
from thetapipe import notify
from thetapipe.notify import tell

SECRET = "s3cr3t-token"
PROMOTED = {"train": {"version": 3, "promoted": True, "gate": {"reason": "It is better.", "damage": []}}}


@pytest.fixture
def service():
    state = SimpleNamespace(got=[], refused=set(), answer=threading.Event())
    state.answer.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.answer.wait(30)
            if self.path not in state.refused:
                state.got.append(body | {"path": self.path})
            self.send_response(500 if self.path in state.refused else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        state.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        yield state
        state.answer.set()
        server.shutdown()


@pytest.fixture
def job(service, tmp_path, repository):
    shutil.copytree(repository / "tests/store/format_1/model", tmp_path / "m")
    sections = {"train": {"data": "rows.csv"}, "score": {"data": "inbox", "out": "scores"}}
    return Pipeline(name="churn", model=str(tmp_path / "m"), notify=[service.url], **sections)


def held(*files):
    reason = "income is missing in 100% of rows, against 2% in training."
    return {"score": {"version": 2, "held": [{"file": f, "reason": reason} for f in files], "failures": []}}


def test_a_failure_is_told_once_and_again_when_it_returns(job, service):
    for request in ("7f3a91", "09bc2d", "55e1aa"):
        tell(job, {}, f"The store refused request {request}.", "score")
        tell(job, {"train": {"skipped": "Nothing."}}, "", "train")
    (told,) = service.got
    assert (told["title"], told["type"]) == ("churn: a run failed", "failure")
    assert "The store refused request 7f3a91." in told["message"]
    tell(job, {}, "The disk is full.", "score")
    assert len(service.got) == 2
    tell(job, held(), "", "score")
    tell(job, {}, "The disk is full.", "score")
    assert len(service.got) == 3


def test_each_held_file_is_told_once_whichever_flow_meets_it(job, service):
    tell(job, held("a.csv"), "1 file is held.", "score")
    tell(job, held("a.csv") | {"train": {"unchanged": True}}, "1 file is held.", "pipeline")
    tell(job, held("a.csv", "b.csv"), "2 files are held.", "score")
    tell(job, {}, "The disk is full.", "score")
    tell(job, held("a.csv", "b.csv"), "2 files are held.", "score")
    first, second, _ = (each["message"] for each in service.got)
    assert "a.csv: income is missing in 100% of rows" in first and "failed" not in first
    assert "b.csv" in second and "a.csv" not in second


def test_a_flood_of_held_files_is_one_short_message_and_a_bounded_record(job, service, tmp_path):
    for _ in range(2):
        tell(job, held(*(f"{number}.csv" for number in range(5000))), "Held.", "score")
    (told,) = service.got
    assert len(told["message"].splitlines()) == notify.MAX_LINES + 2
    assert sum(file.stat().st_size for file in (tmp_path / "m/_thetapipe/runs").iterdir()) < 300_000


def test_promotions_damage_and_rollbacks_are_told_and_a_mere_rejection_is_not(job, service):
    def trained(version, *damage):
        gate = {"reason": " ".join(damage) or "It is worse.", "damage": damage}
        return {"train": {"version": version, "promoted": False, "gate": gate}}

    by_hand = {"promote": {"version": 2, "previous": 3, "action": "rollback", "reason": "Complaints."}}
    for results in (PROMOTED, PROMOTED, trained(4), trained(5, "41% are gone"), trained(6, "43% are gone")):
        tell(job, results, "", "train")
    tell(job, by_hand, "", "promote")
    titles = ["churn: a new champion", "churn: the training data looks damaged", "churn: rolled back"]
    assert [each["title"] for each in service.got] == titles
    assert "version 2 is the champion, in place of version 3. Complaints." in service.got[2]["message"]


def test_only_the_service_that_failed_is_tried_again_and_by_any_flow(job, service, caplog):
    job = job.model_copy(update={"notify": [service.url, f"{service.url}-2", f"nonsense://{SECRET}"]})
    service.refused.add(f"/{SECRET}-2")
    with caplog.at_level(logging.DEBUG):
        tell(job, PROMOTED, "", "train")
    assert (
        "Service 2 under `notify` could not" in caplog.text
        and "Service 3 under `notify` is not" in caplog.text
    )
    assert SECRET not in caplog.text and "127.0.0.1" not in caplog.text
    service.refused.clear()
    for _ in range(2):
        tell(job, held(), "", "score")
    assert [each["path"] for each in service.got] == [f"/{SECRET}", f"/{SECRET}-2"]
    assert "Version 3 is the new champion" in service.got[1]["message"]


def test_a_service_that_hangs_is_left_behind(job, service, monkeypatch, caplog):
    monkeypatch.setattr(notify, "TIMEOUT_SECONDS", 0.2)
    service.answer.clear()
    tell(job, PROMOTED, "", "train")
    assert "did not answer in time" in caplog.text and not service.got


def test_messages_hold_no_secret_and_users_text_stays_text(job, service, tmp_path):
    job = job.model_copy(update={"name": "a\r\nBcc: b", "notify": [f"{service.url}?format=html"]})
    tell(job, {}, f"<b>@everyone</b> in s3://me:hunter2@bucket/x and {job.notify[0]}", "train")
    (told,) = service.got
    assert "&lt;b&gt;" in told["message"] and "@everyone" not in told["message"] and "\n" not in told["title"]
    stored = "".join(file.read_text() for file in (tmp_path / "m/_thetapipe/runs").iterdir())
    assert not [secret for secret in (SECRET, "hunter2") if secret in told["message"] + stored]


def test_a_registry_that_is_missing_or_read_only_still_tells_once(job, service, tmp_path, monkeypatch):
    write = Folder.write_json

    def read_only(folder, *arguments):
        if folder.url == job.model:
            raise Unusable("Read-only file system")
        write(folder, *arguments)

    monkeypatch.setattr(Folder, "write_json", read_only)
    for each in (job, job.model_copy(update={"model": str(tmp_path / "misspelt")})) * 2:
        tell(each, {}, "It broke.", "score")
    assert len(service.got) == 2 and not (tmp_path / "misspelt").exists()


def test_it_never_raises(job, caplog):
    tell(job, {"score": {"held": [None]}}, "It broke.", "score")
    assert "Notifying failed" in caplog.text
