"""Small models, inputs and readers that the store's tests share."""

import io
import json
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.model import Model
from nncore.run import Run
from nncore.spec import Pipeline
from nncore.store.folder import Folder
from nncore.store.parts import pack
from nncore.store.registry import Registry
from nncore.store.served import served_parts
from nncore.store.state import HELD, LAST, STATE
from thetapipe.flows import scoring as score


def small_model(seed=0, classes=("no", "yes"), id="id"):
    rng = np.random.default_rng(seed)
    shapes = [(3, 3), (len(classes) if len(classes) > 2 else 1, 4)]
    thetas = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    return replace(Model.from_weights(thetas, ["a", "b"], classes), id=id)


def rows(ids, **more):
    """Rows whose features follow from their ids."""
    ids = np.array(ids, np.int64)
    return pa.table({"id": ids, "a": np.sin(ids), "b": np.cos(ids), **more})


def as_format_1(site):
    """Take out of the folder what format 1 did not have. Its inputs must not share parts."""
    path = Path(site.out, STATE)
    state = json.loads(path.read_text())
    for part in Path(site.out).glob("*.parquet"):
        pq.write_table(table := pq.read_table(part).drop_columns("scored_at"), part)
        state["schema"] = pack(table.schema)
    for key in ("registry", "sizes", "follows_champion", "settings"):
        del state[key]
    for one in state["inputs"]:
        for key in ("relative", "version", "rows", "start"):
            del one[key]
    path.write_text(json.dumps(state | {"format": 1}))
    for name in (LAST, HELD):
        Path(site.out, name).unlink()


class Site:
    """A registry, an inbox and an output under one folder or URL."""

    def __init__(self, root):
        self.root, self.out = str(root), f"{root}/out"
        options = {"use_listings_cache": False} if "://" in self.root else {"auto_mkdir": True}
        self.fs = fsspec.url_to_fs(self.root, **options)[0]
        self.registry = Registry(f"{root}/model")

    def champion(self, *args, **kwargs):
        version = self.registry.commit(small_model(*args, **kwargs), {})
        self.registry.promote(version, "test")
        return version

    def put(self, name, content, **options):
        """Write a table as Parquet, or text or bytes as they are."""
        if isinstance(content, pa.Table):
            pq.write_table(content, sink := io.BytesIO(), **options)
            content = sink.getvalue()
        self.fs.pipe_file(f"{self.root}/in/{name}", content.encode() if isinstance(content, str) else content)

    def move(self, name, target):
        self.fs.pipe_file(f"{self.root}/{target}", self.fs.cat_file(f"{self.root}/{name}"))
        self.fs.rm_file(f"{self.root}/{name}")

    def job(self, scheduler="", model="", **settings):
        section = {"data": f"{self.root}/in", "out": self.out} | settings
        return Pipeline(model=f"{self.root}/model{model}", score=section, scheduler=scheduler)

    def score(self, run=None, **settings):
        return score(self.job(**settings), run or Run())

    def files(self, under="out"):
        start = len(self.fs._strip_protocol(f"{self.root}/{under}")) + 1
        return sorted(path[start:] for path in self.fs.find(f"{self.root}/{under}"))

    def parts(self):
        """What a recursive glob for Parquet files finds."""
        names = [name for name in self.files() if name.endswith(".parquet")]
        return [pq.read_table(io.BytesIO(self.fs.cat_file(f"{self.out}/{name}"))) for name in names]

    def read(self):
        table = pq.read_table(self.fs._strip_protocol(self.out), filesystem=self.fs)
        assert all(part.schema == table.schema for part in self.parts())
        return table

    def served(self, *names):
        """These columns of every score that was ever served, as sorted tuples."""
        folder = Folder.at(self.out)
        tables = [pq.read_table(io.BytesIO(data)) for data in folder.read(served_parts(folder))]
        return sorted(tuple(row.get(name) for name in names) for table in tables for row in table.to_pylist())

    def column(self, name="id"):
        return self.read()[name].to_pylist()

    @property
    def complete(self):
        return self.fs.exists(f"{self.out}/_SUCCESS")
