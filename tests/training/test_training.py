"""From files to a version and its scores."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from nncore.errors import UserError
from nncore.run import Run
from nncore.spec import Pipeline
from nncore.training.check import check
from samples import blobs, evaluate_job, fitted, score_job, scored, train_job, write


@pytest.mark.parametrize(
    "classes", [[-1, 1], list(range(1, 11)), [10, 20, 30], ["no", "yes"], [False, True], [0.5, 2.0]]
)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_classes_are_found_and_predicted_in_the_labels_type(tmp_path, classes, suffix):
    columns = blobs(400, classes, columns=10, spread=0.3)
    data = write(tmp_path / "rows.parquet", columns)
    if suffix == "csv":
        pa.table(columns).to_pandas().to_csv(data := str(tmp_path / "rows.csv"), index=False)
    train_job(tmp_path, data, members=2)
    _, scores = score_job(tmp_path, data)
    assert scores["prediction"].type == pa.array(classes).type
    assert scores["prediction"].to_pylist() == columns["y"].tolist()
    names = [str(name).lower().removesuffix(".0") for name in classes]
    assert [name for name in scores.column_names if name.startswith("prob")] == [
        f"probability_{n}" for n in names
    ]


def test_one_class_list_over_all_files_and_a_header_alone_is_no_harm(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1.5,p\n2.5,q\n")
    (tmp_path / "b.csv").write_text("x,y\n3.5,r\n")
    without = train_job(tmp_path, str(tmp_path / "*.csv"))
    (tmp_path / "empty.csv").write_text("x,y\n")
    result = train_job(tmp_path, str(tmp_path / "*.csv"))
    assert result["classes"] == ["p", "q", "r"]
    assert result["history"] == without["history"]


def test_a_row_without_a_label_is_left_out_and_counted():
    record = fitted({"x": [0.1, 0.9, 0.5, 0.8], "y": [0, 1, None, 1]}).record
    assert (record["rows"], record["unlabelled"], record["classes"]) == (3, 1, ["0", "1"])


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("x,y\n1,a\n2,a\n", {}, "only one class, 'a'"),
        ("x,churned\n1,a\n2,b\n", {"label": "churnd"}, "no column 'churnd'. Did you mean 'churned'"),
        ("x,y\n1,a\n2,b\n", {"label": ""}, "Name the column to predict"),
        ("x,y\n1,a\n2,b\n", {"ignore": "x"}, "no column that can be a feature"),
        ("x,y\n1,\n2,\n", {}, "no rows to learn from"),
        ("x,y\n", {}, "no rows"),
        ("x,y\n1,a\n2,b\n", {"class_weight": {"c": 2}}, "'c', which is not a class"),
        ("x,y\n1,a\n2,b\n", {"hidden": "100000,100000"}, "the limit is"),
        ("x,y\n1,a\n2,b\n", {"lambda": [1, 2]}, "needs validation rows"),
        ("x,y\n1,a\n2,b\n3,c\n", {"threshold": "f1"}, "is for two classes"),
    ],
)
def test_mistakes_are_named_and_nothing_is_saved(tmp_path, text, settings, message):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        train_job(tmp_path, str(tmp_path / "rows.csv"), **settings)
    assert not list(tmp_path.glob("model/versions/*"))


def test_no_file_matches(tmp_path):
    with pytest.raises(UserError, match=r"No data file matches"):
        train_job(tmp_path, str(tmp_path / "*.csv"))


def test_a_million_classes_are_refused():
    with pytest.raises(UserError, match="more than 10,000 distinct values"):
        fitted({"x": np.ones(10**6), "y": np.arange(10**6)}, task="classification")


def test_columns_are_matched_by_name(tmp_path):
    columns = blobs(columns=12)
    train_job(tmp_path, write(tmp_path / "rows.parquet", columns), steps=2)
    _, expected = score_job(tmp_path, str(tmp_path / "rows.parquet"))
    turned = {"extra": columns["f0"]} | dict(reversed(columns.items()))
    _, scores = score_job(tmp_path, write(tmp_path / "turned.parquet", turned), "again")
    assert scores["probability_1"] == expected["probability_1"]
    del turned["f3"]
    with pytest.raises(UserError, match=r"short.parquet has no column 'f3'"):
        score_job(tmp_path, write(tmp_path / "short.parquet", turned), "never")


def test_unseen_and_missing_categories_are_scored_and_counted(tmp_path):
    train_job(tmp_path, write(tmp_path / "a.parquet", {"colour": ["red", "blue"] * 20, "y": [0, 1] * 20}))
    result, scores = score_job(tmp_path, write(tmp_path / "b.parquet", {"colour": ["green", None, "blue"]}))
    assert (result["unseen"], result["missing"]) == ({"colour": 1}, {"colour": 1})
    green, null, blue = scores["probability_1"].to_pylist()
    assert 0.1 < green < 0.9 and 0.1 < null < 0.9 and blue > 0.9


@pytest.mark.parametrize("codes", [[1, 2, 3], [1.0, 2.0, 3.0]])
def test_codes_that_arrive_as_numbers_are_the_same_categories(codes):
    model = fitted({"code": ["1", "2", "3", "X", "Y"] * 20, "y": [0, 1, 0, 1, 1] * 20}).model
    assert scored(model, {"code": codes}).prediction.to_pylist() == [0, 1, 0]


def test_hive_values_are_features_and_kept_columns(tmp_path):
    for store, label in (("01", "a"), ("1", "b"), ("A2", "c")):
        write(tmp_path / "in" / f"store={store}" / "part.parquet", {"x": np.ones(30), "y": [label] * 30})
    train_job(tmp_path, str(tmp_path / "in"))
    _, scores = score_job(tmp_path, str(tmp_path / "in"), keep="store")
    assert set(zip(*scores.select(["store", "prediction"]).to_pydict().values(), strict=True)) == {
        ("01", "a"),
        ("1", "b"),
        ("A2", "c"),
    }


def test_schemas_that_differ_are_matched_by_name_and_widened(tmp_path):
    write(
        tmp_path / "in/a.parquet", {"x": pa.array([1, 9] * 9, pa.int32()), "c": pa.nulls(18), "y": [0, 1] * 9}
    )
    write(
        tmp_path / "in/b.parquet",
        {"c": ["u", "v"] * 9, "x": [1.5, 8.5] * 9, "more": [0.1, 0.7] * 9, "y": [0, 1] * 9},
    )
    result = train_job(tmp_path, str(tmp_path / "in"))
    assert [column["role"] for column in result["columns"]] == ["number", "category", "label", "number"]
    assert evaluate_job(tmp_path, str(tmp_path / "in"))["accuracy"] == 1


def test_libsvm_takes_width_and_base_from_the_model(tmp_path):
    (tmp_path / "a.svm").write_text("1 0:1 4:1\n0 1:1\n" * 10)
    (tmp_path / "b.svm").write_text("0 1:1\n")
    (tmp_path / "c.svm").write_text("0 9:1\n")
    assert train_job(tmp_path, str(tmp_path / "a.svm"), label="")["layers"][0] == 5
    result, scores = score_job(tmp_path, str(tmp_path / "b.svm"), "b")
    assert (
        scores["prediction"].to_pylist() == [0]
        and scores["probability_0"][0].as_py() > 0.8
        and not result["unseen"]
    )
    assert score_job(tmp_path, str(tmp_path / "c.svm"), "c")[0]["unseen"] == {"features": 1}


def test_a_bad_cell_stops_training_unless_rejects_are_allowed(tmp_path):
    lines = [f"{k % 97},{k % 2}" for k in range(50_000)] + ["2.5,1", ",0", "abc,1"]
    (tmp_path / "rows.csv").write_text("\n".join(["x,y", *lines]))
    with pytest.raises(UserError, match=r"rows.csv, row 50003, column 'x': 'abc'"):
        train_job(tmp_path, str(tmp_path / "rows.csv"))
    result = train_job(tmp_path, str(tmp_path / "rows.csv"), rejects=0.01, steps=1)
    assert (result["rows"], result["rejects"]["count"], result["columns"][0]["role"]) == (50_002, 1, "number")


@pytest.mark.parametrize("classes", [[0, 1], [0, 1, 2]])
def test_metrics_by_chunk_are_scikit_learns(tmp_path, classes):
    columns = blobs(3000, classes, spread=3)
    data = write(tmp_path / "rows.parquet", columns)
    train_job(tmp_path, data, steps=3)
    for k in range(3):
        write(tmp_path / "parts" / f"{k}.parquet", {name: values[k::3] for name, values in columns.items()})
    found, (_, scores), y = (
        evaluate_job(tmp_path, str(tmp_path / "parts")),
        score_job(tmp_path, data),
        columns["y"],
    )
    p, chosen = (
        np.column_stack([scores[f"probability_{k}"] for k in classes]),
        scores["prediction"].to_numpy(),
    )
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, chosen))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, p), abs=1e-5)
    assert found["auc"] == pytest.approx(
        metrics.roc_auc_score(y, p if len(classes) > 2 else p[:, 1], multi_class="ovr"), abs=1e-4
    )
    assert found["precision"] == pytest.approx(metrics.precision_score(y, chosen, average=None))
    assert found["recall"] == pytest.approx(metrics.recall_score(y, chosen, average=None))
    assert found["confusion"] == metrics.confusion_matrix(y, chosen).tolist()


def test_multilabel_targets(tmp_path):
    x = np.random.default_rng(0).normal(size=(2000, 3))
    labels = [[name for name, value in zip("abc", row, strict=True) if value > 0] for row in x]
    data = write(tmp_path / "rows.parquet", {"x": list(x), "y": labels})
    assert train_job(tmp_path, data, threshold="f1", members=2)["layers"][-1] == 3
    assert train_job(tmp_path, data, seed=1, members=2)["gate"]["champion_metrics"]["accuracy"] > 0.9
    _, scores = score_job(tmp_path, data)
    right = np.mean([a == b for a, b in zip(scores["prediction"].to_pylist(), labels, strict=True)])
    assert 0.93 < right == pytest.approx(evaluate_job(tmp_path, data)["accuracy"])


def test_importance_and_learning_curve(tmp_path):
    columns = blobs(2000, spread=2)
    for name in "ab":  # sorted by label, so that a shuffle within a file would show nothing
        write(
            tmp_path / "in" / f"{name}.parquet",
            {key: v[columns["y"] == (name == "b")] for key, v in columns.items()},
        )
    train_job(tmp_path, str(tmp_path / "in"))
    result = evaluate_job(tmp_path, str(tmp_path / "in"), importance=True, learning_curve=True)
    rises = {entry["column"]: entry["increase"] for entry in result["importance"]}
    assert min(rises["f0"], rises["f1"]) > 0.1 > 0.02 > max(rises["f2"], rises["f3"])
    first, *_, last = result["learning_curve"]
    assert first["rows"] < last["rows"] and last["validation"] < first["validation"]


def test_check_gives_the_plan_or_every_problem_and_writes_nothing(tmp_path):
    data = write(tmp_path / "rows.parquet", blobs(classes=list("abc")))
    inbox = write(tmp_path / "inbox.parquet", {"f0": [1.0], "f1": [1.0]})
    job = {"model": str(tmp_path / "model"), "score": {"data": inbox, "out": str(tmp_path / "out")}}
    plan = check(Pipeline(train={"data": data, "label": "y", "hidden": 7}, **job), Run())
    assert (plan["files"], plan["rows"], plan["classes"], plan["layers"][1:]) == (
        1,
        1200,
        list("abc"),
        [7, 3],
    )
    assert len(plan["problems"]) == 2 and "'f2'" in plan["problems"][0] and "'f3'" in plan["problems"][1]
    misspelt = check(Pipeline(train={"data": data, "label": "yy", "ignore": "f11"}, **job), Run())
    assert len(misspelt["problems"]) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["inbox.parquet", "rows.parquet"]
