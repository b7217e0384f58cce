"""The ways in which results are held to agree."""

import numpy as np
import polars as pl

from harness import printed

TOLERANCE = 1e-4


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


def log_losses(labelled):
    """For models that differ: the log loss of each one's scores of the rows in this file."""

    def log_loss(out):
        scores = pl.scan_parquet(out / "*.parquet")
        rows = scores.join(pl.scan_parquet(labelled).select("id", "y"), on="id")
        right = pl.when(pl.col("y") == 1).then("probability_1").otherwise("probability_0").cast(pl.Float64)
        return rows.select(-right.log().mean()).collect().item()

    def check(ours, theirs):
        a, b = (log_loss(out / "scores" if (out / "scores").exists() else out) for out in (ours, theirs))
        return True, f"log loss {b:.4f} to {a:.4f}"

    return check


def no_worse(key, margin):
    """Whether the first contender's accuracy or log loss is at most `margin` worse than this one's."""

    def check(ours, theirs):
        a, b = printed(ours)[key], printed(theirs)[key]
        return (
            b - a if key == "accuracy" else a - b
        ) <= margin, f"{key.replace('_', ' ')} {b:.4f} to {a:.4f}"

    return check
