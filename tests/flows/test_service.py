"""The systemd unit, and the page that describes it."""

import re
import shlex
import shutil
import subprocess

import pytest

from thetapipe import load_pipeline
from thetapipe.command.cli import app


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_verifies(repository):
    command = ["systemd-analyze", "verify", repository / "deployments/thetapipe.service"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "thetapipe.service" not in done.stderr


def test_the_commands_and_the_pipeline_file_of_the_page_work(repository, tmp_path, monkeypatch):
    page = (repository / "docs/status.md").read_text(encoding="utf-8")
    for command in re.findall(r"^thetapipe (.*)", page, re.M):
        app.parse_args(shlex.split(command), exit_on_error=False)
    (text,) = re.findall(r"^```yaml\n(.*?)^```", page, re.S | re.M)
    (tmp_path / "job.yaml").write_text(text)
    for variable in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(variable, "value")
    assert len(load_pipeline(tmp_path / "job.yaml").notify) == 2
