"""`thetapipe status`: what needs a person, what does not, and what the page shows."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

from nncore.store.registry import Registry
from thetapipe import load_pipeline
from thetapipe.notify import tell
from thetapipe.pipeline_file import read_pipeline
from thetapipe.reports.markdown import as_page
from thetapipe.reports.status import markdown
from thetapipe.status import status_of
from thetapipe.status.schedules import next_tick

TRAIN = "train rows.csv --label churn --id customer --model m --hidden 0"
SCORE = "score inbox --model m --out scores"
JOB = "model: m\ntrain: {data: rows.csv, label: churn, id: customer}\nscore: {data: inbox, out: scores}\n"


@pytest.fixture
def job(cli, customers):
    """A pipeline that has trained and scored."""
    customers("rows.csv", rows=2000)
    customers("inbox/a.csv", seed=1)
    Path("churn.yaml").write_text(JOB)
    assert cli(TRAIN).status == cli(SCORE).status == 0
    return load_pipeline("churn.yaml")


def kinds(job, **later):
    return [each["kind"] for each in status_of(job, datetime.now(UTC) + timedelta(**later))["problems"]]


def scheduled(schedule):
    Path("churn.yaml").write_text(f"{JOB}schedule: {schedule}\nnotify: ${{UNSET_HOOK:-}}\n")
    return read_pipeline("churn.yaml").job()


def note_served(*periods):
    """Each period is its version, its rows, and its log loss as a share of a guess's."""
    by_period = [
        {"period": f"2026-{month:02}-01", "version": version, "rows": rows}
        | {"log_loss": 0.69 * share, "auc": 0.8, "guess_log_loss": 0.69}
        for month, (version, rows, share) in enumerate(periods, 1)
    ]
    last = by_period[-1]
    figures = {key: last[key] for key in ("rows", "log_loss", "auc", "guess_log_loss")}
    served = {"served": True, "by_period": by_period, "by_version": [last]}
    Registry("m").note_evaluation(last["version"], figures | served)


def test_all_is_well_and_nothing_heavy_is_loaded(job):
    Path("churn.yaml").write_text(JOB + 'schedule: {train: "0 2 * * *", score: 15m}\nnotify: ${UNSET_HOOK}\n')
    command = [sys.executable, "-X", "importtime", "-m", "thetapipe", "status", "churn.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("churn: all is well")
    assert "600 rows scored, all by version 1" in done.stdout
    assert not re.findall(r"\| +(prefect|dask|numba|matplotlib|apprise)$", done.stderr, re.M)


def test_a_broken_file_or_registry_hides_no_other_pipeline(cli, job):
    Path("broken.yaml").write_text("model: m\ntrian: {}")
    Path("never.yaml").write_text(JOB + "schedule: {train: at dawn}")
    Path("new.yaml").write_text("model: elsewhere")
    shutil.copytree("m", "n")
    Path("n/versions/000001.parquet").write_bytes(b"cut")
    Path("cut.yaml").write_text("model: n")
    done = cli("status broken.yaml absent.yaml never.yaml cut.yaml new.yaml churn.yaml --json --html s.html")
    assert done.status == 1 and not done.json["ok"]
    found = [[each["kind"] for each in one["problems"]] for one in done.json["pipelines"]]
    assert found == [["unreadable"]] * 4 + [["no_model"], []]
    assert "Did you mean 'train'?" in Path("s.html").read_text() and not Path("elsewhere").exists()


def test_a_failure_stands_until_its_step_succeeds(cli, job):
    tell(job, {}, "The run failed: rows.csv is gone.", "pipeline")
    tell(job, {"score": {"held": [], "failures": []}}, "", "score")
    done = cli("status churn.yaml")
    assert done.status == 1 and "The last pipeline run failed" in done.out and "rows.csv is gone." in done.out
    tell(job, {"train": {"unchanged": True}}, "", "train")
    assert kinds(job) == []
    tell(job, {}, "It broke.", "train")
    cli(TRAIN)
    assert kinds(job) == []


def test_a_schedule_is_overdue_only_if_its_runs_did_not_take_place(job, monkeypatch):
    job = scheduled('{train: "0 2 * * *", score: 15m, timezone: Asia/Tokyo}')
    assert kinds(job, minutes=20) == [] and kinds(job, minutes=40) == ["overdue"]
    assert kinds(job, days=3) == ["overdue", "overdue"]
    monkeypatch.setattr("thetapipe.runs.now", lambda: (datetime.now(UTC) + timedelta(days=3)).isoformat())
    tell(job, {"train": {"unchanged": True}, "score": {"skipped": "Nothing."}}, "", "pipeline")
    assert kinds(job, days=3, minutes=1) == []


@pytest.mark.parametrize(
    "cron",
    ["0 2 * * *", "@weekly", "*/20 9-17 * * MON-FRI", "0 3 L * *", "0 6 13 * 5", "0 0 ? * 7", "5 4 * * 1#2"],
)
def test_ticks_are_those_of_prefect(cron):
    from prefect.server.schemas.schedules import CronSchedule

    start = datetime(2026, 3, 27, 22, 10, tzinfo=UTC)
    (tick,) = asyncio.run(CronSchedule(cron=cron, timezone="America/New_York").get_dates(1, start))
    assert next_tick(cron, "America/New_York", start) == tick


def test_a_worse_challenger_needs_nobody_and_damaged_data_does(cli, job, customers):
    assert not cli(f"{TRAIN} --lambda 5000 --json").json["promoted"]
    assert kinds(job) == []
    customers("rows.csv", rows=300)
    assert cli(f"{TRAIN} --json").json["gate"]["damage"]
    cli(f"{TRAIN} --no-promote")
    (problem,) = status_of(job)["problems"]
    assert problem["kind"] == "damage" and problem["command"].endswith("m@3")
    assert cli(problem["command"].removeprefix("thetapipe ")).status == 0
    assert kinds(job) == []
    assert (
        "Version 1 is the champion" in cli(status_of(job)["undo"]["command"].removeprefix("thetapipe ")).out
    )
    assert kinds(job) == [] and status_of(job)["undo"] is None


def test_a_version_waits_only_where_the_pipeline_leaves_promotion_to_a_person(cli, job):
    assert cli(f"{TRAIN} --no-promote --json").json["gate"]["passed"]
    by_hand = job.model_copy(update={"train": job.train.model_copy(update={"promote": False})})
    assert kinds(job) == [] and kinds(by_hand) == ["promotion"]


def test_new_inputs_need_a_person_only_when_nothing_will_score_them(job, customers):
    assert kinds(job, days=30) == []
    customers("inbox/b.csv", seed=2)
    assert status_of(job)["scoring"]["unscored"] == 1
    assert kinds(job) == [] and kinds(job, days=2) == ["waiting"]
    shutil.rmtree("inbox")
    assert kinds(job) == ["inbox"]


def test_served_scores_need_a_person_when_they_are_clearly_poor(cli, job):
    reported = status_of(job)["champion"]["reported"]
    usual = reported["log_loss"] / reported["guess_log_loss"]
    for periods, verdict in [
        ([(1, 5000, usual * 1.2)], ""),
        ([(1, 5000, usual), (1, 30, 1.5)], ""),
        ([(1, 5000, 1.1), (1, 5000, usual)], ""),
        ([(1, 5000, usual), (1, 5000, 0.85)], "far below what was reported"),
        ([(1, 5000, usual), (1, 300, 1.02), (1, 300, 1.02)], "no better than guessing"),
    ]:
        note_served(*periods)
        assert [each["message"] for each in status_of(job)["problems"]] == [
            f"The served scores are {verdict}."
        ] * bool(verdict)
    assert cli(f"{TRAIN} --json").json["promoted"]
    assert kinds(job) == [] and "Version 2 has taken over" in status_of(job)["notes"][0]
    note_served((1, 5000, 1.1), (1, 5000, 1.1))
    assert kinds(job) == ["served"]


def test_scores_in_a_csv_file_are_judged_and_have_a_status(cli, job, customers):
    Path("churn.yaml").write_text(JOB.replace("out: scores", "out: scores.csv"))
    pd.read_csv("inbox/a.csv")[["customer", "churn"]].to_csv("outcomes.csv", index=False)
    assert cli(f"{SCORE}.csv").status == 0
    assert cli("evaluate outcomes.csv --model m --scores scores.csv --json").json["rows"] == 600
    customers("inbox/b.csv", seed=2)
    status = status_of(load_pipeline("churn.yaml"))
    assert status["ok"] and status["scoring"]["out"].endswith("scores.csv")
    assert (status["scoring"]["unscored"], status["served"]["rows"]) == (1, 600)


def test_rows_count_once_when_the_period_of_the_evaluations_grows(job):
    figures = {"version": 1, "rows": 600, "log_loss": 0.2, "guess_log_loss": 0.69}
    for unit, days in [("week", ["2026-02-16", "2026-02-23"]), ("month", ["2026-03-01"])]:
        periods = [figures | {"period": day} for day in days]
        Registry("m").note_evaluation(1, figures | {"served": True, "period": unit, "by_period": periods})
    assert [each["period"] for each in status_of(job)["served"]["by_period"]] == ["2026-02-16", "2026-03-01"]


def test_the_page_has_its_plots_and_users_text_stays_text(cli, job):
    cli(TRAIN)
    note_served((1, 5000, 0.3), (2, 5000, 0.3))
    tell(job, {}, "<script>\x1b[2J [a](http://b) ``` s3://me:hunter2@bucket", "evaluate")
    done = cli("status churn.yaml --html s.html")
    page = Path("s.html").read_text()
    assert re.findall(r'alt="(.*?)"', page) == [
        "Served log loss by period",
        "Served AUC by period",
        "Log loss by version",
    ]
    assert "&lt;script&gt;" in page and "<a " not in page and "\x1b" not in done.out
    assert "hunter2" not in page + done.out
    assert f"<code>thetapipe models rollback --model {job.model}" in page
    assert "<img" not in as_page("", markdown(status_of(job)))


def test_stores_in_format_1_have_a_status_and_stay_as_they_are(cli, repository):
    shutil.copytree(repository / "tests/store/format_1", "old")
    Path("old.yaml").write_text("model: old/model\nscore: {data: old/rows.parquet, out: old/scores}")
    before = {file: file.stat().st_mtime_ns for file in Path("old").rglob("*")}
    done = cli("status old.yaml --json --html s.html")
    (status,) = done.json["pipelines"]
    assert done.status == 0 and status["champion"]["version"] == 2 and status["scoring"]["last_success"]
    assert before == {file: file.stat().st_mtime_ns for file in Path("old").rglob("*")}


def test_a_registry_on_s3_keeps_the_record_of_runs(cli, customers, s3_server):
    customers("rows.csv")
    Path("s3.yaml").write_text(f"model: {s3_server}/m\ntrain: {{data: rows.csv}}")
    cli(TRAIN.replace(" m ", f" {s3_server}/m "))
    assert cli("status s3.yaml").status == 0
    for _ in range(3):
        tell(load_pipeline("s3.yaml"), {}, "It broke.", "train")
    assert len(Registry(f"{s3_server}/m").folder.names("_thetapipe/runs")) == 1
    assert "It broke." in cli("status s3.yaml").out


def test_held_bad_and_stalled_inputs_are_named_until_they_are_mended(cli, job, customers):
    rows = pd.read_csv(customers("inbox/dead.csv", seed=2))
    rows.assign(usage=None).to_csv("inbox/dead.csv", index=False)
    Path("inbox/bad.csv").write_text("customer,usage,age,plan\na,oops,3,plus\n")
    Path("inbox/cut.parquet").write_bytes(rows.to_parquet()[:1000])
    done = cli(f"{SCORE} --json")
    tell(job, {"score": done.json}, done.err, "score")
    assert kinds(job) == ["held", "bad"]
    os.utime("inbox/cut.parquet", (0, datetime.now(UTC).timestamp() - 3 * 3600))
    assert kinds(job) == ["held", "bad", "waiting"]
    out = cli("status churn.yaml").out
    for part in ("dead.csv", "missing in 100% of rows", "'oops' is not a number", "not changed for 3 hours"):
        assert part in out
    assert "1 not whole yet, 1 held back, 1 bad." in out and " new" not in out
    for name in ("dead.csv", "bad.csv", "cut.parquet"):
        Path("inbox", name).unlink()
    assert cli(SCORE).status == 0 and kinds(job) == []


def test_the_served_figures_are_those_of_the_evaluation(cli, job):
    pd.read_csv("inbox/a.csv")[["customer", "churn"]].to_csv("outcomes.csv", index=False)
    judged = cli("evaluate outcomes.csv --model m --scores scores --json").json
    done = cli("status churn.yaml")
    assert done.status == 0 and re.search(
        f"On 600 rows with outcomes: .*log loss {judged['log_loss']:.4f}", done.out
    )


def test_a_rollback_is_not_undone_by_the_same_training_and_its_scores_need_replacing(cli, job):
    second = f"{TRAIN} --seed 1"
    assert cli(second).status == cli(f"{SCORE} --rescore").status == 0 and Registry("m").champion() == 2
    cli("models rollback --model m")
    assert "Version 2 had the same data and settings, and was rolled back" in " ".join(
        cli(second).out.split()
    )
    assert Registry("m").champion() == 1 and kinds(job) == ["withdrawn"]
    assert "rolled back" in status_of(scheduled("{score: 1h}"))["notes"][0]
    assert cli(SCORE).status == 0 and kinds(job) == []


def test_drift_that_held_nothing_back_is_a_note(cli, job):
    rows = pd.read_csv("inbox/a.csv")
    column = rows.select_dtypes("float").columns[0]
    rows.assign(**{column: rows[column].mask(rows.index % 2 == 0)}).to_csv("inbox/b.csv", index=False)
    assert cli(SCORE).status == cli(SCORE).status == 0
    status = status_of(job)
    assert status["ok"] and f"{column} is missing in 50% of rows" in status["notes"][0]
