"""The Prefect UI, in headless Chromium. THETAPIPE_SCREENSHOT names a file for a picture of the report."""

import os
import shutil

import pytest

DISABLED = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture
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


def test_a_training_is_started_from_the_form_and_leaves_its_report(page, served):
    page.goto(f"{served.url}/v2/deployments/deployment/{served.deployment('train/digits')['id']}/run")
    assert page.get_by_role("textbox", name="Label").first.input_value() == "digit"
    assert page.get_by_text("The seed of the first Θ and of the order of rows.").is_visible()
    page.get_by_role("spinbutton", name="Seed").fill("41")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    run = created.value.json()
    assert run["parameters"]["job"]["train"]["seed"] == 41
    assert served.finished(run["id"]) == "COMPLETED"

    page.goto(f"{served.url}/v2/runs/flow-run/{run['id']}")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("train-digits-report").first.click()
    for plot in ("Cost by step", "Confusion matrix"):
        image = page.get_by_role("img", name=plot)
        assert image.evaluate("async image => (await image.decode(), image.naturalWidth)") > 200
    assert page.get_by_text("Promoted to champion").first.is_visible()
    if picture := os.environ.get("THETAPIPE_SCREENSHOT"):
        page.screenshot(path=picture)
