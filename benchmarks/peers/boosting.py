"""CatBoost and LightGBM as their experts would run them: Polars reads and writes, and training stops early.

CatBoost gets its categories as numeric codes, which is its fastest way. LightGBM gets them as categories.
"""

import json
import time
from datetime import UTC, datetime

import numpy as np
import polars as pl
from common import main

PATIENCE = 50


def _vocabularies(frame):
    return {
        name: frame[name].drop_nulls().unique().sort().to_list()
        for name in frame.select(pl.col(pl.String)).columns
    }


def _matrix(frame, vocabularies):
    codes = [
        pl.col(name).cast(pl.Enum(values), strict=False).to_physical()
        for name, values in vocabularies.items()
    ]
    return frame.drop("id", "y").with_columns(codes).cast(pl.Float32).to_numpy(order="fortran")


def _split(data):
    """The rows to learn from, a tenth to stop by, and the categories' values."""
    frame = pl.read_parquet(data / "*.parquet")
    vocabularies, held = _vocabularies(frame), np.random.default_rng(0).random(len(frame)) < 0.1
    parts = (frame.filter(rows) for rows in (~held, held))
    return (
        *((_matrix(part, vocabularies), part["y"].to_numpy()) for part in parts),
        vocabularies,
        frame.drop("id", "y").columns,
    )


def _score(predict, vocabularies, data, out):
    out.mkdir(exist_ok=True)
    for file in sorted(data.iterdir()):
        frame = pl.read_parquet(file)
        p = pl.Series(predict(_matrix(frame, vocabularies)), dtype=pl.Float32)
        frame.select(
            "id",
            prediction=(p >= 0.5).cast(pl.Int64),
            probability_0=1 - p,
            probability_1=p,
            model_version=pl.lit(1, pl.Int32),
            scored_at=datetime.now(UTC),
        ).write_parquet(out / file.name, compression="uncompressed", statistics=False)


def catboost_train(train, out):
    from catboost import CatBoostClassifier

    rows, held, vocabularies, _ = _split(train)
    model = CatBoostClassifier(early_stopping_rounds=PATIENCE, verbose=False, allow_writing_files=False)
    model.fit(*rows, eval_set=held)
    out.mkdir(exist_ok=True)
    model.save_model(out / "_model.cbm")
    (out / "_vocabularies.json").write_text(json.dumps(vocabularies))


def catboost_score(data, stored, out):
    from catboost import CatBoostClassifier

    model = CatBoostClassifier().load_model(stored / "_model.cbm")
    vocabularies = json.loads((stored / "_vocabularies.json").read_text())
    _score(lambda x: model.predict_proba(x)[:, 1], vocabularies, data, out)


def catboost_night(train, data, out):
    catboost_train(train, out)
    catboost_score(data, out, out)


def _lightgbm(train, callbacks=(), rate=0.1, leaves=31):
    import lightgbm

    rows, held, vocabularies, names = _split(train)
    training = lightgbm.Dataset(*rows, categorical_feature=[names.index(name) for name in vocabularies])
    settings = {"objective": "binary", "learning_rate": rate, "num_leaves": leaves, "verbose": -1}
    stopping = [lightgbm.early_stopping(PATIENCE, verbose=False), *(make(vocabularies) for make in callbacks)]
    return lightgbm.train(
        settings, training, 5000, [training.create_valid(*held)], callbacks=stopping
    ), vocabularies


def lightgbm_night(train, data, out):
    model, vocabularies = _lightgbm(train)
    _score(model.predict, vocabularies, data, out)


def lightgbm_race(train, test, ours, out):
    """Train until the test rows' log loss is thetapipe's, or stops falling. Looking at those rows is off the clock."""
    from lightgbm.callback import EarlyStopException

    goal, frame = json.loads(ours.read_text())["log_loss"], pl.read_parquet(test / "*.parquet")
    signs, z, said = 2.0 * frame["y"].to_numpy() - 1, np.zeros(len(frame)), {"untimed": 0.0}

    def watching(vocabularies):
        x = _matrix(frame, vocabularies)

        def look(step):
            began = time.perf_counter()
            z[:] += step.model.predict(x, start_iteration=step.iteration, num_iteration=1, raw_score=True)
            said.update(log_loss=np.logaddexp(0, -signs * z).mean(), note=f"{step.iteration + 1} trees")
            said["untimed"] += time.perf_counter() - began
            if said["log_loss"] <= goal:
                raise EarlyStopException(step.iteration, step.evaluation_result_list)

        return look

    out.mkdir()
    # On so many rows, larger steps and larger trees reach a given loss sooner.
    _lightgbm(train, [watching], rate=0.3, leaves=127)[0].save_model(out / "model.txt")
    print(json.dumps(said))


main(catboost_train, catboost_score, catboost_night, lightgbm_night, lightgbm_race)
