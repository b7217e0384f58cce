"""Summaries lead with the figure that suits the problem, and a threshold does in use what was asked of it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from business import drawn, regulars
from nncore.errors import UserError
from nncore.run import Run
from thetapipe import flows, load_pipeline
from thetapipe.reports import report
from thetapipe.reports.markdown import as_page

TRAIN = "train rows.csv --label y --id id --model m"


def churn(name, seed, rows, columns=2):
    """13% leave, and nobody is likelier to leave than to stay."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(-1, 1, (rows, columns)).round(3)).add_prefix("x")
    y = np.array(["stays", "leaves"])[drawn(1.2 * x.x0.to_numpy() - 2.08, rng)]
    x.assign(id=np.arange(rows) + 100_000 * seed, y=y).to_csv(name, index=False)
    return y == "leaves"


def prices(name, seed, rows=1500, slope=0.5):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=rows)
    y = np.exp(9 + slope * u + rng.normal(0, 0.2, rows)).round(2)
    Path(name).parent.mkdir(exist_ok=True)
    (frame := pd.DataFrame({"id": np.arange(rows) + 100_000 * seed, "u": u, "y": y})).to_csv(
        name, index=False
    )
    return frame


def flagged(cli, out):
    assert cli(f"score new.csv --model m --out {out}").status == 0
    return (pd.read_parquet(out).prediction == "leaves").mean()


def test_a_rare_class_leads_with_ranking_and_says_that_nobody_is_flagged(cli):
    assert churn("rows.csv", 0, 4000).mean() == pytest.approx(0.13, abs=0.01)
    churn("new.csv", 1, 4000)
    for summary in (cli(TRAIN).out, cli("models show --model m").out, cli("evaluate new.csv --model m").out):
        assert re.search(
            r"rows: AUC 0\.[67]\d+ \(guessing 0\.5\), average precision 0\.[12]\d+ \(guessing 0\.1", summary
        )
        assert re.search(r"accuracy (8\d\.\d\d%) \(guessing \1\)", summary)
        assert "Nobody is flagged, though 1" in summary
    assert flagged(cli, "scores") == 0
    advised = float(re.search(r"`score --threshold (.*?)` flags about 10%", summary)[1])
    assert (pd.read_parquet("scores").probability_leaves >= advised).mean() == pytest.approx(0.1, abs=0.01)
    Path("job.yaml").write_text("model: m\ntrain: {data: rows.csv, label: y, id: id}")
    assert "Classes: " in cli("check job.yaml").out


def trained(settings):
    Path("job.yaml").write_text(f"model: m\ntrain: {{data: rows.csv, label: y, id: id, {settings}}}")
    return flows.training(load_pipeline("job.yaml"), Run())


def test_costs_give_the_threshold_with_the_least_expected_cost(cli):
    churn("rows.csv", 0, 2000)
    churn("new.csv", 1, 2000)
    result = trained("hidden: 0, threshold: {false_alarm: 2, miss: 8}")
    assert (result["positive"], result["threshold"]) == ("leaves", pytest.approx(0.2))
    assert flagged(cli, "s") == (pd.read_parquet("s").probability_leaves >= 0.2).mean() > 0.1
    for wrong in ("miss: 8", "share: 10", "share: 0.1, miss: 2", "false_alarm: 0, miss: 1"):
        with pytest.raises(UserError, match="threshold"):
            trained(f"threshold: {{{wrong}}}")


@pytest.mark.parametrize("more", ["seed: 0", "class_weight: balanced", "positive: stays"])
def test_a_share_holds_for_the_ensemble_on_new_rows(cli, more):
    churn("rows.csv", 0, 3000, columns=30)
    churn("new.csv", 1, 6000, columns=30)
    result = trained(f"threshold: {{share: 0.1}}, {more}")
    assert result["members"] > 1 and result["metrics"]["flagged"] == pytest.approx(0.1, abs=0.002)
    assert flagged(cli, "scores") == pytest.approx(0.9 if "stays" in more else 0.1, abs=0.02)


def test_the_command_takes_costs_and_a_share(cli):
    churn("rows.csv", 0, 2000)
    train = f"{TRAIN} --hidden 0 --json --threshold"
    assert cli(f"{train} false_alarm=2 --threshold miss=8").json["threshold"] == pytest.approx(0.2)
    assert cli(f"{train} share=0.1").json["metrics"]["flagged"] == pytest.approx(0.1, abs=0.005)
    assert cli(f"{train} 0.3").json["threshold"] == pytest.approx(0.3)
    assert "a `share` below 1" in cli(f"{train} share=10").err


def test_a_share_holds_where_entities_have_effects(cli):
    for seed, name in enumerate(["rows.csv", "new.csv"]):
        rows = pd.DataFrame(regulars(seed)).rename_axis("id")
        rows.assign(y=rows.y.map({0: "stays", 1: "leaves"})).to_csv(name)
    assert trained("positive: leaves, threshold: {share: 0.1}")["entities"]["known_log_loss"]
    assert flagged(cli, "scores") == pytest.approx(0.1, abs=0.03)


def test_an_amount_is_told_of_everywhere_by_its_rmse(cli):
    prices("rows.csv", 0)
    prices("new.csv", 1)
    assert cli("init rows.csv --label y --id id").status == 0
    assert "# task: regression" in Path("pipeline.yaml").read_text()
    assert "the task is regression" in cli("check pipeline.yaml").out
    results = {
        "train": cli(f"{TRAIN} --hidden 8 --members 2 --json").json,
        "evaluate": cli("evaluate new.csv --model m --by u --importance --learning-curve --json").json,
    }
    page = as_page("", report.markdown("prices", results, [results["evaluate"] | {"time": "2027-01-31"}] * 2))
    plots = re.findall(r'alt="(.*?)"', page)
    assert plots.count("Predicted against actual values") == 2 and "RMSE by evaluation" in plots
    texts = [cli(line).out for line in ("models show --model m", "evaluate new.csv --model m --by u")]
    for text in [*texts, page]:
        assert re.search(r"rows: RMSE [\d,]+ \(.*guessing [\d,]+\), MAE", text)
        assert not re.search("(?i)log loss|accuracy|class", re.sub('src=".*?"', "", text))
    assert "Interval coverage" in texts[1] and re.search(r"RMSE +R²", cli("models list --model m").out)


def test_served_amounts_need_a_person_when_they_are_clearly_poor(cli):
    def verdicts(outcomes):
        outcomes[["id", "y"]].to_csv("outcomes.csv", index=False)
        assert cli("evaluate outcomes.csv --model m --scores scores").status == 0
        (status,) = cli("status job.yaml --json --html page.html").json["pipelines"]
        return [each["message"] for each in status["problems"]]

    prices("rows.csv", 0)
    usual = prices("inbox/a.csv", 1)
    Path("job.yaml").write_text("model: m\nscore: {data: inbox, out: scores}")
    cli(f"{TRAIN} --hidden 8 --members 2")
    cli("score inbox --model m --out scores")
    assert verdicts(usual) == []
    assert re.search(r"On 1,500 rows with outcomes: RMSE [\d,]+ \(", cli("status job.yaml").out)
    assert verdicts(usual.assign(y=usual.y.where(usual.index > 0, 9_999_999))) == []
    assert verdicts(usual.assign(y=usual.y + 10_000)) == [
        "The served scores are far below what was reported."
    ]
    assert verdicts(prices("other.csv", 1, slope=-0.5)) == ["The served scores are no better than guessing."]
    assert "RMSE is" in (page := Path("page.html").read_text()) and "log loss" not in page
