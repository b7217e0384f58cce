"""A short run of the simulation in benchmarks/nights.py."""

import runpy
from pathlib import Path

NIGHTS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "nights.py"))


def test_no_promotion_is_much_worse_and_the_better_challengers_are_promoted(tmp_path):
    job = NIGHTS["Job"](rows=2000, most=3000, nights=12, classes=2, settings={"id": "id"})
    nights = list(NIGHTS["simulate"](job, [1], tmp_path))
    assert {night.kind for night in nights} == set(NIGHTS["KINDS"])
    better = [night.promoted for night in nights if night.change <= -0.03]
    worse = [night.promoted for night in nights if night.change > 0.03]
    assert better and all(better) and worse and not any(worse)
    assert f"| All | 12 | {sum(night.promoted for night in nights)} |" in NIGHTS["report"](nights)
