"""Spark MLlib on this machine's cores. SPARK_BLAS may name a folder with a native libblas.so.3."""

import json
import os
import sys
import time

import numpy as np
from common import CORES, main
from pyspark.ml import classification, feature, functions
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

# A task has a core to itself, so BLAS must not start threads of its own.
os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "OPENBLAS_NUM_THREADS": "1", "PYSPARK_PYTHON": sys.executable}
if "SPARK_BLAS" in os.environ:
    os.environ["LD_LIBRARY_PATH"] = os.environ["SPARK_BLAS"]
SETTINGS = {
    "spark.master": f"local[{CORES}]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
BLAS = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()


def _network(w, b, w2, b2):
    """MLlib ends in a softmax, which over (0, z) is the logistic unit."""
    flat = np.concatenate([w.ravel(), b, np.c_[0 * w2, w2].ravel(), [0], b2])
    wrapper = classification.MultilayerPerceptronClassificationModel
    java = wrapper._new_java_obj(
        f"org.apache.spark.ml.classification.{wrapper.__name__}", "mlp", Vectors.dense(flat)
    )
    model = wrapper(java)
    model._set(layers=[*w.shape, 2], rawPredictionCol="", predictionCol="")
    return model


def score(data, model, out):
    numbers, categories = json.loads((model / "columns.json").read_text()).values()
    codes, hot = ([f"{name}_{kind}" for name in categories] for kind in ("code", "hot"))
    rows = spark.read.parquet(str(data))
    for (name, values), code in zip(categories.items(), codes, strict=True):
        rows = feature.StringIndexerModel.from_labels(values, name, code).transform(rows)
    rows = feature.OneHotEncoder(inputCols=codes, outputCols=hot, dropLast=False).fit(rows).transform(rows)
    rows = feature.VectorAssembler(inputCols=numbers + hot, outputCol="features").transform(rows)
    rows = _network(**np.load(model / "weights.npz")).transform(rows)
    rows = rows.select("id", functions.vector_to_array("probability", "float32").alias("p"))
    rows.select(
        "id",
        (rows.p[1] >= 0.5).cast("long").alias("prediction"),
        *(rows.p[k].alias(f"probability_{k}") for k in range(2)),
        F.lit(1).alias("model_version"),
    ).write.parquet(str(out), compression="none")
    print(json.dumps({"note": BLAS}))


def lbfgs(data, test, out):
    def read(path):
        pixels = functions.array_to_vector(F.transform("pixels", lambda x: x / 255))
        return spark.read.parquet(str(path)).select(pixels.alias("features"), F.col("digit").alias("label"))

    trainer = classification.MultilayerPerceptronClassifier(
        layers=[784, 256, 10], maxIter=30, tol=1e-15, blockSize=1024, seed=0
    )
    model = trainer.fit(read(data).repartition(CORES))
    model.save(str(out))
    started = time.perf_counter()
    accuracy = model.evaluate(read(test)).accuracy
    print(json.dumps({"accuracy": accuracy, "untimed": time.perf_counter() - started, "note": BLAS}))


main(score, lbfgs)
