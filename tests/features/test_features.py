"""Profiles, encodings, roles and hashes."""

import json
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nncore.errors import UserError
from nncore.features.buffers import from_numpy, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.encoder import Encoder
from nncore.features.hashing import row_hashes
from nncore.features.profile import Profile
from nncore.features.sketch import Sketch
from nncore.features.split import Split
from nncore.features.text import Documents
from nncore.kernels.text import BITS
from nncore.model import Model
from samples import accuracy, blobs, fitted, heard, scored

NUMBER = ColumnSpec("x", "number")
# Stored splits depend on these.
ROW_HASHES, ID_HASH = [1928883880356363299, 7735574477314141560], [15467719145706256332]


def inputs(block, width):
    """A block as one dense matrix."""
    x = np.zeros((len(block), width))
    x[:, : block.dense.shape[1]] = block.dense
    if s := block.sparse:
        rows = np.repeat(np.arange(len(block)), np.diff(s.start))
        np.add.at(x, (rows, block.dense.shape[1] + s.index[s.span]), s.value[s.span])
    return x


def encoder_of(columns, weights=None):
    rows = len(next(iter(columns.values())))
    return Encoder.fitted(
        Profile.of(columns, list(columns), rows, weights), list(columns), "float32", scaling=True, knots=True
    )


def roles(result):
    return {column["name"]: column["role"] for column in result.record["columns"]}


@given(st.lists(st.one_of(st.none(), st.booleans())), st.integers(0, 20))
def test_buffers_read_slices_with_nulls(values, start):
    assert to_numpy(pa.array(values, pa.bool_())[start:], False).tolist() == [bool(v) for v in values[start:]]
    numbers = [None if v is None else int(v) for v in values]
    assert to_numpy(pa.array(numbers, pa.int16())[start:], 7).tolist() == [
        7 if v is None else v for v in numbers[start:]
    ]
    assert from_numpy(np.array([bool(v) for v in values], bool)).to_pylist() == [bool(v) for v in values]


@pytest.mark.parametrize("values", [[0.1], [1e-12, 2e-12, 4e-12], [1e9, 1e9 + 1, 1e9 + 2]])
def test_statistics_equal_a_float64_pass_and_small_differences_survive(values):
    x = np.random.default_rng(0).choice(values, 3000)
    parts = [Sketch.of(part[:, None], None) for part in np.split(x, [7, 1500])]
    sketch = parts[0] + parts[1] + parts[2]
    assert sketch.mean[0] == pytest.approx(x.mean(), rel=1e-14)
    dense = encoder_of({NUMBER: pa.array(x)}).encode({NUMBER: pa.array(values)})[0].dense[:, 0]
    assert (np.diff(dense) > 0.5).all() if len(values) > 1 else dense[0] == 0


@given(st.integers(1, 40))
def test_merged_quantiles_stay_near_the_true_ones(parts):
    x = np.sort(np.random.default_rng(parts).lognormal(size=40_000))
    sketches = [Sketch.of(part[:, None], None) for part in np.array_split(x, parts)]
    merged = sum(sketches[1:], sketches[0])
    for q in (0.05, 0.5, 0.95):
        assert np.mean(x <= merged.quantile(q)) == pytest.approx(q, abs=0.01)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=150))
def test_knots_share_a_weight_of_one_and_interpolate(values):
    encoder = encoder_of({NUMBER: pa.array(np.random.default_rng(0).normal(size=2000) * 1e5)})
    (knots,) = encoder.features[0].knots
    x = inputs(encoder.encode({NUMBER: pa.array(values)})[0].expanded(), encoder.width)
    np.testing.assert_allclose(x[:, 1:].sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(x[:, 1:] @ knots, x[:, 0].clip(knots[0], knots[-1]), atol=1e-5)


@given(st.lists(st.sampled_from(["f4", "f8", "u1", "i8"]), min_size=1, max_size=8), st.integers(1, 400))
def test_numbers_of_any_types_are_encoded_together_as_they_are_alone(types, seed):
    rng = np.random.default_rng(seed)
    columns = {
        ColumnSpec(f"x{k}", "number"): pa.array(
            rng.uniform(0, 200, 100).astype(kind), mask=rng.random(100) < k % 2 / 4
        )
        for k, kind in enumerate(types)
    }
    encoder = encoder_of(columns)
    together = encoder.encode(columns)
    x = inputs(together[0].expanded(), encoder.width)
    for position, feature in enumerate(encoder.features):
        alone = (own := Encoder((feature,))).encode(columns)
        np.testing.assert_array_equal(
            x[:, encoder.inputs_of(position)], inputs(alone[0].expanded(), own.width)
        )
        assert alone[1].to_json()["columns"].items() <= together[1].to_json()["columns"].items()
        assert alone[1].columns[feature.spec.name].missing == columns[feature.spec].null_count


def test_weights_count_as_repeats_in_statistics_and_defaults():
    columns = blobs(1000) | {
        "c": np.random.default_rng(0).integers(400, size=1000).astype(str).astype(object) + "c"
    }
    weights = np.tile([1, 0, 2, 1], 250)
    repeated = {name: np.repeat(values, weights) for name, values in columns.items()}
    settings = {"optimizer": "lbfgs", "steps": 5, "validation": False, "precision": "float64"}
    one, other = fitted(columns | {"w": weights}, weight="w", **settings), fitted(repeated, **settings)
    assert one.record["layers"] == other.record["layers"]
    assert one.model.target.prior == pytest.approx(other.model.target.prior)
    np.testing.assert_allclose(one.model.network.flat, other.model.network.flat, atol=1e-6)


def test_a_bad_weight_is_a_bad_row():
    with pytest.raises(UserError, match=r"row 2, column 'w': '-1' is not a weight"):
        fitted(blobs(4) | {"w": [1, -1, 1, 1]}, weight="w")


def test_identifiers_are_left_out_and_nothing_else_is():
    rng, rows = np.random.default_rng(0), 600
    columns = blobs(rows)
    columns = {name: values[columns["y"].argsort()] for name, values in columns.items()} | {
        "token": [f"{value:x}-u" for value in rng.integers(2**60, size=rows)],
        "counter": np.arange(rows),
        "prose": [f"the order number {k} came rather late today" for k in range(rows)],
        "day": [str(datetime(2020, 1, 1) + timedelta(days=k))[:10] for k in range(rows)],
        "amount": [f"{value:.5f}" for value in rng.random(rows)],
        "cents": rng.choice(10**7, rows, replace=False),
        "nested": [{"a": 1}] * rows,
    }
    run = heard()
    assert list(roles(fitted(columns, run=run, steps=1)).items())[5:] == [
        ("token", "identifier"),
        ("counter", "identifier"),
        ("prose", "text"),
        ("day", "date"),
        ("amount", "number"),
        ("cents", "number"),
        ("nested", "unusable"),
    ]
    assert all(name in " ".join(run.warnings) for name in ("'token'", "'counter'", "'nested'"))
    assert roles(fitted(columns, roles={"counter": "number"}, steps=1))["counter"] == "number"


def kinds_of_columns(rows, seed):
    rng = np.random.default_rng(seed)
    times = [datetime(2024, 1, 1) + timedelta(hours=int(h)) for h in rng.integers(20_000, size=rows)]
    y = np.array([time.weekday() >= 4 for time in times])
    return {
        "date": times,
        "decimal": [Decimal(int(v)) / 100 for v in y * 500 + rng.integers(400, size=rows)],
        "missing": [None if yes else value for yes, value in zip(y, rng.normal(size=rows), strict=True)],
        "vector": list(rng.normal(size=(rows, 3)) + 4 * y[:, None]),
        "tags": [[f"t{rng.integers(9)}", "yes"][: 1 + yes] for yes in y],
        "many": [f"v{2 * k + yes}" for k, yes in zip(rng.integers(500, size=rows), y, strict=True)],
        "text": [
            f"it was {'not good, just bad' if yes else 'not bad, just good'} on day {rng.integers(10**6)}"
            for yes in y
        ],
        "y": y,
    }


@pytest.mark.parametrize("name", ["date", "decimal", "missing", "vector", "tags", "many", "text"])
def test_each_kind_of_column_can_carry_the_signal(name):
    train, test = ({key: kinds_of_columns(8000, seed)[key] for key in (name, "y")} for seed in (0, 1))
    assert accuracy(fitted(train, steps=6, members=2).model, test) > 0.97


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs", "adam"])
def test_all_kinds_mix_in_a_model_that_survives_json(optimizer):
    columns = kinds_of_columns(3000, 0)
    model = fitted(columns, optimizer=optimizer, steps=8).model
    restored = Model.restore(model.network.thetas, json.loads(json.dumps(model.describe())))
    assert accuracy(model, columns) > 0.97
    assert np.array_equal(scored(restored, columns).probabilities, scored(model, columns).probabilities)
    assert model.encoder.dense_width == 6  # the categories and words stay sparse


def test_spellings_of_one_word_are_one_category_but_codes_keep_their_case():
    spec = ColumnSpec("c", "category")
    column = pa.array(["Male", "Male", "MALE", "a", "A", "01", "1"]).dictionary_encode()
    encoder = encoder_of({spec: column})
    assert sorted(encoder.features[0].values) == ["01", "1", "A", "Male", "a"]
    rows = encoder.encode({spec: pa.array(["male", "Male", "1.0", "1", "01"]).dictionary_encode()})
    codes = rows[0].expanded().sparse.index
    assert codes[0] == codes[1] != codes[2] == codes[3] != codes[4]


def test_the_hash_of_words_never_changes():
    def fnv(word):
        state = 0xCBF29CE484222325
        for byte in word.encode():
            state = (state ^ byte) * 0x100000001B3 % 2**64
        return state

    golden = 0x9E3779B97F4A7C15
    words = [fnv(word) for word in ("café", "x2", "東", "京")]
    pairs = [a * 0x100000001B3 + b * golden for a, b in zip(words, words[1:], strict=False)]  # noqa: RUF007
    expected = {term * golden % 2**64 >> (64 - BITS) for term in words + pairs}
    assert set(np.flatnonzero(Documents.of(pa.array(["“CAFÉ”, x2東京", None, ""]), None).holding)) == expected


@given(st.lists(st.one_of(st.none(), st.text(max_size=40)), min_size=1, max_size=8))
def test_any_text_is_encoded_to_length_one_or_nothing(texts):
    spec = ColumnSpec("t", "text")
    columns = {spec: pa.array(texts, pa.string())}
    encoder = encoder_of(columns)
    lengths = np.linalg.norm(inputs(encoder.encode(columns)[0].expanded(), encoder.width), axis=1)
    assert all(length == pytest.approx(1, abs=1e-5) or length == 0 for length in lengths)


def test_the_hash_of_rows_never_changes_and_ignores_types_and_order():
    colour, id_ = ColumnSpec("Colour", "category"), ColumnSpec("id", "raw")
    one = {NUMBER: pa.array([1, None], pa.int8()), colour: pa.array(["Red", None]).dictionary_encode()}
    other = {colour: pa.array(["red", None]).dictionary_encode(), NUMBER: pa.array([1.0, float("nan")])}
    assert row_hashes(one, 2).tolist() == row_hashes(other, 2).tolist() == ROW_HASHES
    assert (
        row_hashes({id_: pa.array([7])}, 1).tolist()
        == row_hashes({id_: pa.array(["7"])}, 1).tolist()
        == ID_HASH
    )


def test_each_fold_takes_its_share_of_regular_ids():
    id_ = ColumnSpec("id", "raw")
    split, columns = Split((id_,), members=8, share=1 / 8), {id_: pa.array(np.arange(50_000))}
    places = split.places(columns, 50_000)
    folds = split.folds(columns, places)
    assert np.bincount(folds) / 50_000 == pytest.approx([1 / 8] * 8, abs=0.005)
    assert not any(split.trains(places, member)[folds == member].any() for member in range(8))
