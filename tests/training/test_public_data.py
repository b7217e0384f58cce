"""Known answers and accuracies, through the command, on public files as they are."""

import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from nncore.store.registry import Registry


@pytest.fixture
def command(tmp_path):
    def run(*words, fails=False):
        line = [sys.executable, "-m", "thetapipe", *map(str, words), "--model", "model"]
        done = subprocess.run(
            [*line, *["--json"] * (words[0] != "models")], cwd=tmp_path, capture_output=True, text=True
        )
        assert bool(done.returncode) == fails, done.stderr
        return done.stderr if fails or words[0] == "models" else json.loads(done.stdout)

    return run


def test_ex4_gives_the_known_answers(public_data, command):
    weights, rows = public_data / "course/ex4weights.mat", public_data / "course/ex4data1.parquet"
    command("models", "import", weights, "--features", "pixels", "--classes", "1,2,3,4,5,6,7,8,9,10")
    for lam, cost in ((0, 0.287629), (1, 0.383770), (3, 0.576051)):
        result = command("evaluate", rows, "--label", "y", "--lambda", lam)
        assert (result["rows"], result["cost"], result["accuracy"]) == (
            5000,
            pytest.approx(cost, abs=1e-6),
            0.9752,
        )


@pytest.mark.parametrize("options", [["--no-scaling"], ["--no-scaling", "--precision", "float64"], []])
def test_ex2_reaches_the_optimum(public_data, command, tmp_path, options):
    result = command(
        "train",
        public_data / "course/ex2data1.txt",
        "--label",
        "column_3",
        "--hidden",
        0,
        "--lambda",
        0,
        *options,
    )
    assert result["history"][0]["cost"] == pytest.approx(0.693147, abs=1e-6)
    assert (result["metrics"]["cost"], result["metrics"]["accuracy"]) == (
        pytest.approx(0.203498, abs=1e-6),
        0.89,
    )
    if options:
        np.testing.assert_allclose(
            Registry(str(tmp_path / "model")).load(1).network.flat, [-25.161, 0.2062, 0.2015], rtol=3e-4
        )


def split_lines(path, folder, is_test, header):
    lines = path.read_text().splitlines(keepends=True)
    for name in ("train", "test"):
        chosen = [line for k, line in enumerate(lines[header:]) if is_test(k) == (name == "test")]
        (folder / f"{name}.csv").write_text("".join(lines[:header] + chosen))


@pytest.mark.parametrize(
    ("file", "label", "least"),
    [
        ("letter/letter-recognition.data", "column_1", 0.96),
        ("telco/telco.csv", "Churn", 0.79),
        ("covertype/covertype.csv", "Cover_Type", 0.85),
    ],
)
def test_tables(public_data, command, tmp_path, file, label, least):
    letter = file.startswith("letter")
    split_lines(public_data / file, tmp_path, lambda k: k >= 16_000 if letter else k % 5 == 4, not letter)
    command("train", "train.csv", "--label", label)
    assert command("evaluate", "test.csv")["accuracy"] >= least


@pytest.mark.parametrize(
    ("train", "test", "options", "least"),
    [
        ("mnist/train.parquet", "mnist/test.parquet", ["--label", "digit", "--steps", 3], 0.975),
        ("newsgroups/train.svm.gz", "newsgroups/test.svm.gz", [], 0.855),
        ("libsvm/agaricus.txt.train", "libsvm/agaricus.txt.test", [], 0.999),
    ],
)
def test_sets_as_filed(public_data, command, train, test, options, least):
    command("train", public_data / train, *options)
    assert command("evaluate", public_data / test)["accuracy"] >= least


def test_reviews(public_data, command, tmp_path):
    table = pq.read_table(public_data / "reviews/reviews.parquet")
    fifth = np.arange(len(table)) % 5 == 4
    pq.write_table(table.filter(~fifth), tmp_path / "train.parquet")
    pq.write_table(table.filter(fifth), tmp_path / "test.parquet")
    command("train", "train.parquet", "--label", "sentiment", "--text", "text")
    assert command("evaluate", "test.parquet")["accuracy"] >= 0.84


def test_adult_trains_and_scores_and_its_test_labels_are_refused(public_data, command):
    command("train", public_data / "adult/adult.data", "--label", "column_15")
    assert command("score", public_data / "adult/adult.test", "--out", "scores")["rows"] == 16_281
    message = command("evaluate", public_data / "adult/adult.test", fails=True)
    assert "'<=50K.', '>50K.'" in message and "'<=50K', '>50K'" in message and "Traceback" not in message
