"""The Prefect UI, in headless Chromium. THETAPIPE_SCREENSHOTS names a folder for pictures of its pages."""

import os
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from nncore.store.registry import Registry

DISABLED = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture(scope="module")
def page(request):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the PATH")
    api = pytest.importorskip("playwright.sync_api")
    served = request.getfixturevalue("served")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{f}" for f in DISABLED]
        )
        page = browser.new_page(viewport={"width": 1200, "height": 1600})
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(served.url), lambda route: route.abort())
        page.goto(served.url)
        page.locator("input[type=password]").fill(served.password)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield page
        browser.close()


def picture(page, name):
    if folder := os.environ.get("THETAPIPE_SCREENSHOTS"):
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


class Form:
    """The run form of one of the shop's deployments."""

    def __init__(self, page, served, flow):
        self.page, self.flow = page, flow
        page.goto(f"{served.url}/v2/deployments/deployment/{served.deployment(f'{flow}/shop')['id']}/run")
        page.get_by_role("button", name="Submit").wait_for()

    def box(self, name):
        return self.page.get_by_role("textbox", name=name).first

    def shows(self, text):
        self.box("Scheduler").wait_for()  # The last field.
        return self.page.get_by_text(text).first.is_visible()

    def submit(self, **typed):
        for name, text in typed.items():
            self.box(name.replace("_", " ")).fill(text)
        picture(self.page, f"form-{self.flow}")
        while True:
            with self.page.expect_response("**/create_flow_run") as created:
                self.page.get_by_role("button", name="Submit").click()
            if created.value.status != 503:  # SQLite is busy.
                return created.value.json()["id"]


@pytest.fixture(scope="module")
def first_night(page, served):
    """The pipeline's form, submitted. Its promotion starts no scoring here: another test has that."""
    for automation in served.post("/automations/filter"):
        if automation["actions"][0].get("deployment_id") == served.deployment("score/shop")["id"]:
            served.api.patch(f"/automations/{automation['id']}", json={"enabled": False}).raise_for_status()
    form = Form(page, served, "pipeline")
    assert form.box("Model").input_value() == "${ROOT}/shop"
    run = form.submit(
        Run_Name="first night", Hidden="32,16", Lambda="0.5", Roles="age=ignore\nplan = category\n"
    )
    assert served.finished(run) == "COMPLETED", served.run(run)["state"]["message"]
    return served.run(run)


def test_the_pipelines_form_does_what_its_help_says(first_night, page, served):
    record = Registry(served.folder / "shop/models/shop").record(1)
    assert record["layers"][1:] == [32, 16, 1]
    assert (record["settings"]["lambda"], record["settings"]["seed"]) == ([0.5], 3)
    assert record["settings"]["roles"] == {"age": "ignore", "plan": "category"}
    assert (first_night["name"], sorted(first_night["tags"])) == ("first night", ["promoted", "scored"])

    page.goto(f"{served.url}/v2/runs/flow-run/{first_night['id']}")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("pipeline-shop-report").first.click()
    for plot in ("Cost by step", "Confusion matrix"):
        image = page.get_by_role("img", name=plot).first
        assert image.evaluate("async image => (await image.decode(), image.naturalWidth)") > 200
    assert page.get_by_text("Promoted to champion").first.is_visible()
    picture(page, "report")


def test_a_trial_is_judged_promoted_and_rolled_back_from_the_forms(first_night, page, served, hook):
    shop = served.folder / "shop"
    registry = Registry(shop / "models/shop")
    form = Form(page, served, "train")
    assert form.shows("0 is the logistic unit") and not form.shows("The folder or URL of the scores")
    page.get_by_role("switch", name="Promote").click()
    trial = form.submit(Model=" models/shop\n", Hidden="0", Min_accuracy="0.999")
    assert served.finished(trial) == "COMPLETED" and served.run(trial)["tags"] == ["trial"]
    assert registry.record(2)["layers"][1:] == [1] and registry.champion() == 1

    form = Form(page, served, "score")
    assert not form.shows("Units in each hidden layer")
    refused = form.submit(Model="models/shop@2")
    elsewhere = Form(page, served, "score").submit(Model="models/shop@2", Out="trial scores\n")
    judged = Form(page, served, "evaluate").submit(Model="models/shop@2", Data="outcomes/a.csv\n\nrows.csv")
    assert [*map(served.finished, [refused, elsewhere, judged])] == ["FAILED", "COMPLETED", "COMPLETED"]
    assert "another folder" in served.run(refused)["state"]["message"]
    assert "Version 2" in served.report(judged) and "1,200 rows" in served.report(judged)
    for folder, version in {"scores": 1, "trial scores": 2}.items():
        assert set(pq.read_table(shop / folder)["model_version"].to_pylist()) == {version}
    assert not (served.folder / "models/shop").exists()

    promoted = Form(page, served, "promote").submit(Version="2\n", Reason="It is simpler.")
    assert served.finished(promoted) == "COMPLETED" and "ersion 2" in served.status("shop")
    undone = Form(page, served, "rollback").submit(Reason="It was worse.\n")
    assert served.finished(undone) == "COMPLETED"
    moves = [(move["version"], move["reason"]) for move in registry.log()[1:]]
    assert moves == [(2, "It is simpler."), (1, "It was worse.")]
    assert len(told := hook.told("shop")) == 3 and "It was worse." in told[-1]

    page.goto(f"{served.url}/v2/runs")
    page.get_by_text("rolled-back").first.wait_for()
    assert page.get_by_text("trial", exact=True).first.is_visible()
    picture(page, "runs")
    page.goto(f"{served.url}/v2/runs/flow-run/{refused}")
    page.get_by_text("Finished in state Failed").wait_for()
    assert (
        page.get_by_text("Score it into another folder").count() == 1
        and not page.get_by_text("traceback").count()
    )
    picture(page, "failure")
    page.goto(re.search(r"Status of shop: (.*)", served.log.read_text())[1])
    page.get_by_text("A rollback restored it").first.wait_for()
    picture(page, "status")
