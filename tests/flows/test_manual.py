"""The code and the settings in the pages on the maths and on training work as written."""

import importlib
import re
from functools import reduce
from pathlib import Path

from thetapipe import load_pipeline

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)


def test_and_or_and_xnor():
    (code,) = blocks("docs/maths.md", "python")
    assert code.count("assert") == 3
    exec(code, {})


def test_each_formula_names_a_function():
    names = re.findall(r"\| `(\w+)\.([\w.]+)`", (ROOT / "docs/maths.md").read_text(encoding="utf-8"))
    assert len(names) == 17
    for module, name in names:
        assert reduce(getattr, name.split("."), importlib.import_module(f"nncore.network.{module}"))


def test_the_pipeline_files_load(tmp_path):
    texts = blocks("docs/training.md", "yaml") + blocks("README.md", "yaml")
    assert texts
    for text in texts:
        (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
        assert load_pipeline(tmp_path / "job.yaml").train.label == "churned"


def test_every_link_leads_to_a_file():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
