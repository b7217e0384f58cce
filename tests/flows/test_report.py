"""The report tells what happened, and users' text stays text in it and in the terminal."""

import html
import re
import shutil
from pathlib import Path

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from business import snapshots
from thetapipe.reports import report
from thetapipe.reports.markdown import as_page, table

HOSTILE = ("<img src=x>", "a|b", "[red]", "=1+1", "$\\frac{$", "流失")


def as_text(page):
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


def test_hostile_names_stay_text(cli, customers):
    file = customers("rows.csv", rows=3000, classes=HOSTILE)
    file.write_text(file.read_text().replace("plan", "<script>\x1b[2J[b](x)", 1))
    Path("job.yaml").write_text("model: m\ntrain: {data: rows.csv, label: churn, id: customer}")
    cli("train rows.csv --label churn --id customer --model m")
    assert cli("models show --model m --html report.html").status == 0
    page = Path("report.html").read_text()
    for name in HOSTILE:
        assert f"<td>{html.escape(name)}</td>" in page
    assert "<script" not in page and "<a " not in page
    assert re.findall(r"<img src=(.{16})", page) == ['"data:image/png;'] * 4
    plan = cli("check job.yaml").out
    assert "[red]" in plan and "<script>\\x1b[2J[b](x)" in plan and "\x1b" not in plan


@given(st.lists(st.sampled_from([*"<>&|\\`*_[]()!#~:$a1 \n", "é", "www."]), max_size=30).map("".join))
def test_any_cell_reads_back_as_its_text(text):
    (cell,) = re.findall(r"<td>(.*)</td>", as_page("", table(["name"], [[text]])))
    assert "<" not in cell and html.unescape(cell).replace("\u2060", "") == " ".join(text.split())


def test_the_report_and_the_summary_tell_of_members_entities_leaks_and_the_threshold(cli):
    rows = pd.DataFrame(snapshots(0))
    rows["refund"] = rows["visits"].where(rows["y"] & (rows.index % 3 == 0))
    rows.assign(y=rows["y"].map({0: "stays", 1: "leaves"})).to_csv("rows.csv", index=False)
    summary = cli("train rows.csv --label y --model m --members 2 --threshold 0.3").out
    assert cli("models show --model m --html report.html").status == 0
    page = as_text(Path("report.html").read_text())
    told = (
        "of 2 members|95% interval|same 'customer'|for new entities|for known ones|'refund' gives the label away"
        "|The positive class is 'leaves', predicted from a threshold of 0.3.|Set it as `time`"
    )
    for text in (summary, page):
        assert [part for part in told.split("|") if part not in " ".join(text.split())] == []
    assert re.search(r"New\s+0\.\d{4}\s+Known\s+0\.\d{4}", page)


def test_a_version_in_format_1_has_a_report(cli, repository):
    shutil.copytree(repository / "tests/store/format_1/model", "m")
    assert cli("models show --model m --html report.html").status == 0
    assert "Version 2: a" in as_text(Path("report.html").read_text())


def test_the_report_has_every_part(cli, customers):
    customers("rows.csv", rows=2000)
    cli("train rows.csv --label churn --id customer --model m")
    with customers("new.csv", rows=2000, seed=1, shift=3).open("a") as file:
        file.write("bad,oops,30,plus,stays\nodd,1,30,gold,stays\n")
    data = "new.csv --model m --rejects 0.01 --json"
    results = {
        "train": cli(f"train {data} --label churn --id customer --hidden 4 --hidden 8").json,
        "score": cli(f"score {data.replace(' m ', ' m@1 ')} --out s").json,
        "evaluate": cli(f"evaluate {data} --importance --learning-curve").json,
    }
    track = [results["evaluate"] | {"time": "2027-01-31T06:00:00"}] * 2
    page = as_page("churn", report.markdown("churn", results, track))
    text = as_text(page)
    parts = (
        "Champion (1)|Candidates|Columns|Drift since|Rows set aside|oops|Unseen|Importance|On later labels"
    )
    for part in [*parts.split("|"), results["train"]["gate"]["reason"]]:
        assert part in text
    judged = ["Precision against recall, lift and calibration", "Confusion matrix"]
    plots = [
        judged[0],
        "The effect of each column",
        judged[1],
        "Cost by step",
        *judged,
        "Log loss by rows",
        "Log loss by evaluation",
    ]
    assert re.findall(r'alt="(.*?)"', page) == plots


def test_show_and_list_give_the_present_status(cli, customers):
    def page(model):
        assert cli(f"models show --model {model} --html report.html").status == 0
        return " ".join(as_text(Path("report.html").read_text()).split())

    def standings():
        return [each["standing"] for each in cli("models list --model m --json").json["versions"]]

    customers("noise.csv", noise=True)
    for _ in range(2):
        cli("train noise.csv --label churn --id customer --model m --hidden 0")
    assert standings() == ["champion", "rejected"]
    assert "It has never been champion. The champion is version 1." in page("m@2")

    cli("models promote --model m@2 --reason", "The audit asked for it.")
    assert standings() == ["former champion", "champion"]
    assert "rejected" not in cli("models list --model m").out
    assert "It is the champion" in (text := page("m")) and "The audit asked for it." in text
    assert "Not promoted" not in text and "stays champion" not in text
    assert "It was champion until" in (text := page("m@1")) and "Promoted to champion" not in text

    cli("models rollback --model m --reason", "Complaints.")
    assert standings() == ["champion", "rolled back"]
    assert "It is the champion" in page("m")
    assert "until it was rolled back" in (text := page("m@2")) and "Complaints." in text
