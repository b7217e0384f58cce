"""Served scores, joined to their outcomes; and rows that a version trained on, which are no test."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from business import plain, snapshots
from nncore.errors import UserError
from nncore.evaluation import served, served_scores
from nncore.features import trained_rows
from nncore.run import Run
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from samples import evaluate_job, score_job, train_job, write
from thetapipe import flows
from thetapipe.reports import report

QUICK = {"id": "id", "hidden": 4, "members": 2}


class Scheduled(Run):
    id, scheduled = "a run", True


def month(number, rows=600):
    return pd.DataFrame(plain(number, rows)).assign(id=np.arange(rows) + 10_000 * number)


def saved(path, frame):
    path.parent.mkdir(exist_ok=True)
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    return str(path)


def serve(home, name, rows, **settings):
    saved(home / f"in/{name}.parquet", rows.drop(columns="y"))
    return score_job(home, str(home / "in"), drift="warn", **settings)[1].to_pandas()


def judged(home, outcomes, name="outcomes.csv", **settings):
    return evaluate_job(home, saved(home / name, outcomes), scores=str(home / "scores"), **settings)


def as_pandas_has_it(scores, outcomes):
    both = scores.merge(outcomes, on="id")
    figures = {"rows": len(both), "accuracy": (both.prediction == both.y).mean()}
    p = both.probability_1.astype(float)
    return pytest.approx(
        figures | {"log_loss": log_loss(both.y, p), "auc": roc_auc_score(both.y, p)}, abs=1e-4
    )


def figures(result):
    return {key: result[key] for key in ("rows", "accuracy", "log_loss", "auc")}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Version 1 served February. Version 2 learnt from its outcomes, scored it again, and served March."""
    home = tmp_path_factory.mktemp("history")
    train_job(home, saved(home / "january.parquet", month(1)), **QUICK)
    february = serve(home, "february", month(2))
    train_job(home, saved(home / "both.parquet", pd.concat([month(1), month(2)])), **QUICK)
    Registry(home / "model").promote(2, "by hand")
    scores = serve(home, "march", month(3), rescore=True)
    assert set(scores.model_version) == {2}
    return home, february, scores[scores.id >= 30_000]


@pytest.fixture
def home(history, tmp_path):
    shutil.copytree(history[0], tmp_path / "home")
    return tmp_path / "home"


OUTCOMES = pd.concat([month(2), month(3)])[["id", "y"]]


def test_the_scores_that_were_served_are_what_is_judged(history, home):
    _, february, march = history
    result = judged(home, OUTCOMES)
    assert figures(result) == as_pandas_has_it(pd.concat([february, march]), OUTCOMES)
    assert [figures(each) for each in result["by_version"]] == [
        as_pandas_has_it(s, OUTCOMES) for s in history[1:]
    ]
    assert [each["version"] for each in result["by_period"]] == [1, 2]
    assert (result["rescored"], result["unmatched"], result["repeated"], result["trained_on"]) == (
        600,
        0,
        0,
        0,
    )
    assert result["guess_log_loss"] == pytest.approx(np.log(2), abs=0.01)
    assert "judged by the first score: 600" in " ".join(report.sentences("evaluate", result))


@pytest.mark.parametrize("kept", [2**15, 200])
def test_scores_of_a_versions_own_training_rows_are_left_out(tmp_path, monkeypatch, kept):
    monkeypatch.setattr(trained_rows, "KEPT", kept)
    train_job(tmp_path, saved(tmp_path / "january.parquet", month(1)), **QUICK)
    (tmp_path / "january.parquet").unlink()
    rows = pd.concat([month(1), month(2)])
    scores, result = serve(tmp_path, "both", rows), judged(tmp_path, rows[["id", "y"]])
    assert 600 <= result["trained_on"] <= (600 if kept > 600 else 700)
    assert figures(result) == as_pandas_has_it(scores[result["trained_on"] :], rows)
    with pytest.raises(UserError, match=r"all 600 outcomes.*was trained on"):
        judged(tmp_path, month(1)[["id", "y"]])


def test_ids_and_labels_match_across_types_and_strays_are_counted(history, home):
    rows = month(3)[["id", "y"]]
    spelt = pd.DataFrame({" ID": [f" {n}.0" for n in rows.id], "Y": np.where(rows.y, "TRUE", "false")})
    strays = pd.DataFrame({" ID": ["030000", "7", None, "30001"], "Y": ["true", "true", "true", None]})
    corrected = spelt[:5].assign(Y=np.where(rows.y[:5], "false", "true"))
    result = judged(home, pd.concat([corrected, spelt[:20], spelt, strays]))
    assert figures(result) == as_pandas_has_it(history[2], rows)
    assert [result[key] for key in ("unmatched", "repeated", "conflicting", "unlabelled")] == [3, 25, 5, 1]
    assert figures(judged(home, rows.astype({"id": float, "y": bool}), "typed.parquet")) == figures(result)


def dated(home, days):
    """Move the times of the served scores apart, by so many days for each id."""
    for part in (home / "scores").rglob("*.parquet*"):
        table = pq.read_table(part)
        ids, versions = table["id"].to_pylist(), table["model_version"].to_pylist()
        times = [
            datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days(n, v))
            for n, v in zip(ids, versions, strict=True)
        ]
        table = table.drop_columns([n for n in table.column_names if n == "scored_at"])
        pq.write_table(table.append_column("scored_at", pa.array(times)), part.with_suffix(".dated"))
    return [str(path.relative_to(home / "scores")) for path in sorted((home / "scores").rglob("*.dated"))]


@pytest.mark.parametrize(
    ("days", "unit", "first", "periods"),
    [(10, "day", "2026-01-01", 10), (60, "week", "2025-12-29", 9), (300, "month", "2026-01-01", 10)],
)
def test_the_period_follows_the_span(home, monkeypatch, days, unit, first, periods):
    parts = dated(home, lambda n, _: n % days)
    monkeypatch.setattr(served, "served_parts", lambda _: parts)
    monkeypatch.setattr(served_scores, "ID_ROWS", 250)
    result = judged(home, month(3)[["id", "y"]])
    assert (result["period"], result["by_period"][0]["period"], len(result["by_period"])) == (
        unit,
        first,
        periods,
    )
    assert sum(each["rows"] for each in result["by_period"]) == 600
    assert "Served log loss by period" in report.markdown("job", {"evaluate": result}, [result])


def test_an_outcome_with_a_time_gets_the_last_score_before_it(home, monkeypatch):
    parts = dated(home, lambda _, version: 10 * version)
    monkeypatch.setattr(served, "served_parts", lambda _: parts)
    rows = month(2)[["id", "y"]]
    times = {"2026-01-05": 50, "2026-01-15": 600, "2026-01-25": 100}
    result = judged(home, pd.concat([rows[:n].assign(known_at=time) for time, n in times.items()]))
    assert [(each["version"], each["rows"]) for each in result["by_version"]] == [(1, 600), (2, 100)]
    assert (result["unmatched"], result["repeated"]) == (50, 0)


def test_a_named_version_is_judged_alone_and_a_pruned_one_still_counts(history, home):
    job = {"data": saved(home / "o.csv", OUTCOMES), "scores": str(home / "scores")}
    result = flows.evaluation(Pipeline(model=f"{home}/model@2", evaluate=job), Run())
    assert (figures(result), result["trained_on"]) == (as_pandas_has_it(history[2], OUTCOMES), 600)
    registry = Registry(home / "model")
    assert not registry.evaluations()
    registry.promote(registry.commit(registry.load(2), {}), "by hand")
    assert registry.prune(0) == [1]
    assert [each["rows"] for each in judged(home, OUTCOMES)["by_version"]] == [600, 600]


def test_figures_are_noted_once_and_a_schedule_finds_the_scores_itself(home):
    def scheduled(rows):
        sections = {"evaluate": {"data": saved(home / "o.csv", rows)}, "score": {"out": str(home / "scores")}}
        return flows.evaluation(Pipeline(model=str(home / "model"), **sections), Scheduled())

    assert all(scheduled(rows)["served"] for rows in (month(2), month(2)[["id", "y"]], OUTCOMES, OUTCOMES))
    first, second = Registry(home / "model").evaluations()
    assert (first["rows"], second["rows"]) == (600, 1200)
    assert {"by_version", "by_period", "log_loss", "guess_log_loss"} < set(second) and "curve" not in second
    assert "none of the 600 outcomes" in scheduled(month(9)[["id", "y"]])["skipped"]
    # Whole rows that were never served can still test the champion, unless it was trained on them.
    for rows in (month(9), month(9), month(1), pd.concat([month(1), month(8)[:200]])):
        assert "served" not in scheduled(rows)
    assert [each["rows"] for each in Registry(home / "model").evaluations()[2:]] == [600, 200]


def test_mistakes_are_named(home, tmp_path):
    for outcomes, settings, message in [
        (OUTCOMES.rename(columns={"id": "key"}), {}, "no column 'id'"),
        (OUTCOMES.assign(y="maybe"), {}, "'maybe', but the model's classes"),
        (OUTCOMES, {"importance": True}, "Leave out one or the other"),
    ]:
        with pytest.raises(UserError, match=message):
            judged(home, outcomes, **settings)
    data = saved(home / "o.csv", OUTCOMES)
    with pytest.raises(UserError, match="name their folder with `scores`"):
        evaluate_job(home, data)
    with pytest.raises(UserError, match="scoers holds no scores"):
        evaluate_job(home, data, scores=str(home / "scoers"))
    for settings, message in (({"id": ""}, "has no id column"), ({}, "not made by the versions")):
        train_job(other := tmp_path / message, saved(tmp_path / "rows.csv", month(5)), **QUICK | settings)
        with pytest.raises(UserError, match=message):
            evaluate_job(other, data, scores=str(home / "scores"))


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_other_tasks_get_the_figures_that_running_the_version_gives(tmp_path, task):
    def rows(seed):
        made = snapshots(seed, 500, 1, task)
        return write(
            tmp_path / f"{seed}.parquet", {"id": made["customer"], "age": made["age"], "y": made["y"]}
        )

    train_job(tmp_path, rows(0), **QUICK)
    out = f"memory://{task}/scores"
    flows.scoring(Pipeline(model=str(tmp_path / "model"), score={"data": rows(1), "out": out}), Run())
    direct = evaluate_job(tmp_path, rows(1))
    assert figures(evaluate_job(tmp_path, rows(1), scores=out)) == pytest.approx(figures(direct), abs=1e-4)
    assert not direct["trained_on"]  # With one small feature, nearly every new row equals a training row.
    assert evaluate_job(tmp_path, rows(0))["trained_on"] == 500


def test_plain_evaluation_says_what_was_trained_on(home):
    def result(name, *frames):
        return evaluate_job(home, saved(home / name, pd.concat(frames).sample(frac=1, random_state=0)))

    renamed = evaluate_job(home, str(shutil.copy(home / "both.parquet", home / "renamed.parquet")))
    assert (renamed["trained_on"], renamed["not_trained_on"]) == (1200, None)
    assert "trained on these rows" in report.sentences("evaluate", renamed)[1]
    assert result("reordered.csv", month(1).drop(columns="id"))["trained_on"] == 600
    new, mixed = result("new.csv", month(7)), result("mixed.csv", month(7), month(2)[:30])
    assert (new["trained_on"], mixed["trained_on"], mixed["rows"]) == (0, 30, 630)
    assert figures(mixed["not_trained_on"]) == pytest.approx(figures(new))


def test_what_format_1_served_can_be_judged(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store/format_1", home := tmp_path / "old")
    model, scores = Registry(home / "model").load(1), pd.read_parquet(home / "scores")
    outcomes = pd.DataFrame({model.id: scores[model.id], model.target.label: scores.prediction})
    result = judged(home, outcomes)
    assert (result["rows"], result["accuracy"]) == (len(scores), 1)
    assert result["by_period"][0]["period"] == Registry(home / "model").summary(1)["created"][:10]


def test_a_version_without_hashes_is_held_against_its_training_files(home, monkeypatch):
    monkeypatch.setattr(trained_rows.TrainedRows, "restore", lambda _: None)
    assert evaluate_job(home, saved(home / "o.csv", pd.concat([month(2), month(7)])))["trained_on"] == 600
