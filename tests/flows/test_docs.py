"""The commands, files and code in the docs work as written."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from thetapipe import load_pipeline
from thetapipe.command.cli import app


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def test_the_reference_is_current():
    reference = runpy.run_path(str(Path(__file__).with_name("reference.py")))
    page = reference["PAGE"].read_text(encoding="utf-8")
    assert page == reference["current"](), "run: python tests/flows/reference.py"


def test_the_tutorial_runs(repository, tmp_path):
    """All but its `console` blocks, which do not end by themselves."""
    shutil.copytree(repository / "data", tmp_path / "data")
    env = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}
    printed = ""
    for language, text in blocks(repository / "docs/tutorial.md"):
        if language == "yaml":
            (tmp_path / text.split()[1]).write_text(text)
        elif shell := {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}.get(language):
            done = subprocess.run([*shell, text], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, text + done.stderr
            printed += done.stdout
    assert "Promoted to champion" in printed and "probability_bad" in printed and "reason_2" in printed
    assert (tmp_path / "scores/_SUCCESS").exists() and (tmp_path / "report.html").exists()


@pytest.mark.parametrize("name", ["tutorial", "pipeline", "operating"])
def test_every_command_parses_and_every_pipeline_file_loads(repository, tmp_path, name, monkeypatch):
    found = blocks(repository / f"docs/{name}.md")
    commands = [
        line
        for _, text in found
        for line in re.findall(r"^(?:\$ )?thetapipe ([^>\n]*)", text.replace("\\\n", ""), re.M)
    ]
    assert commands
    for command in commands:
        app.parse_args(shlex.split(command, comments=True), exit_on_error=False)
    for text in [text for language, text in found if language == "yaml"]:
        (tmp_path / "job.yaml").write_text(text)
        for variable in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(variable, "value")
        assert load_pipeline(tmp_path / "job.yaml").model


def test_the_python_example_runs_the_demo(served, repository, tmp_path):
    for folder in ("data", "deployments"):
        shutil.copytree(repository / folder, tmp_path / folder)
    (code,) = [text for language, text in blocks(repository / "docs/operating.md") if language == "python"]
    done = served.shell(sys.executable, "-c", code, cwd=tmp_path)
    assert done.stdout.split() == ["1", "1797"], done.stderr
    assert (tmp_path / "demo/scores/_SUCCESS").exists()
