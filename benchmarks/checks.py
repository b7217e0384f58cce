"""The targets, and the ways in which results are held to agree."""

import numpy as np
import polars as pl

from harness import Goal, printed

TOLERANCE = 1e-4


def at_least(ratio):
    return Goal(f"≥ {ratio:g}x", lambda own, other: own["seconds"] >= ratio * other["seconds"])


def at_most(ratio, plus=0):
    text = f"≤ {ratio:g}x" + (f" + {plus} s" if plus else "")
    return Goal(text, lambda own, other: own["seconds"] <= ratio * other["seconds"] + plus)


def within(seconds):
    return Goal(f"< {seconds:g} s", lambda own, _: own["seconds"] < seconds)


def under(gigabytes):
    return Goal(f"< {gigabytes:g} GB", lambda own, _: own["peak"] < gigabytes * 1e9)


def reaches(accuracy):
    return Goal(f"accuracy ≥ {accuracy:.1%}", lambda own, _: own["accuracy"] >= accuracy)


def _sample(out):
    """The number of scores, and every 37th of them in a fixed order."""
    scores = pl.scan_parquet(out / "*.parquet")
    keys = ["id"] if "id" in scores.collect_schema() else ["source_file", "source_row"]
    some = scores.with_columns(pl.col(keys[-1]).cast(pl.Int64)).filter(pl.col(keys[-1]) % 37 == 0)
    return scores.select(pl.len()).collect().item(), some.sort(keys).collect(engine="streaming"), keys


def _paired(ours, theirs):
    (rows, a, keys), (other_rows, b, _) = _sample(ours), _sample(theirs)
    if rows != other_rows or a.columns != b.columns or not a[keys].equals(b[keys]):
        raise ValueError(f"{rows} rows of {a.columns} against {other_rows} of {b.columns}, or other ids")
    return a, b, (a["prediction"] == b["prediction"]).mean()


def same_scores(ours, theirs):
    a, b, alike = _paired(ours, theirs)
    gap = float(np.abs(np.subtract(*(f.select("^probability_.*$").to_numpy() for f in (a, b)))).max())
    return gap < TOLERANCE and alike > 0.99, f"probabilities to {gap:.0e}"


def like_predictions(least):
    """For models that cannot share their weights."""

    def check(ours, theirs):
        alike = _paired(ours, theirs)[2]
        return alike >= least, f"{alike:.1%} of predictions"

    return check


def same_values(ours, theirs):
    gap = float(np.abs(np.subtract(printed(ours)["values"], printed(theirs)["values"])).max())
    return gap < TOLERANCE, f"J and gradient to {gap:.0e}"


def no_worse(key, margin):
    """Whether the first contender's accuracy or log loss is at most `margin` worse than this one's."""

    def check(ours, theirs):
        a, b = printed(ours)[key], printed(theirs)[key]
        return (
            b - a if key == "accuracy" else a - b
        ) <= margin, f"{key.replace('_', ' ')} {b:.4f} to {a:.4f}"

    return check
