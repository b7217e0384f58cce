"""A score folder as format 2 wrote it, with a joined part and a superseded one. Every later release must open it.

Running this file writes it again, which must not be done once the format is released.
"""

import shutil
from pathlib import Path

import fsspec
import pyarrow.parquet as pq

from nncore.scoring import layout
from nncore.store.folder import Folder
from nncore.store.served import condition
from store.kit import Site

FROZEN, FORMAT_1 = Path(__file__).with_name("format_2") / "scores", Path(__file__).with_name("format_1")


def test_it_opens_with_its_record_and_one_input_of_its_joined_part_can_change(tmp_path):
    site, rows = Site(tmp_path), pq.read_table(FORMAT_1 / "rows.parquet")
    shutil.copytree(FORMAT_1 / "model", tmp_path / "model")
    shutil.copytree(FROZEN, site.out)
    served, found = site.served("id", "scored_at"), condition(Folder.at(site.out))
    assert (len(served), found.rows_by_version, found.last_success.version) == (125, {2: 122}, 2)
    site.put("few.parquet", rows[:1])
    assert (site.score()["rows"], len(site.read())) == (1, 121)
    assert set(served) < set(site.served("id", "scored_at"))


def freeze():
    site, memory = Site("memory://project"), fsspec.filesystem("memory")  # No path of this machine is stored.
    memory.put(str(FORMAT_1 / "model"), "/project/model", recursive=True)
    site.put("rows.parquet", (FORMAT_1 / "rows.parquet").read_bytes())
    layout.PILE = 1
    for count in (3, 2):
        rows = pq.read_table(FORMAT_1 / "rows.parquet")[:count]
        site.put("few.parquet", rows.set_column(0, "id", [range(1000, 1000 + count)]))
        site.score()
    shutil.rmtree(FROZEN)
    memory.rm("/project/out/_thetapipe/lock", recursive=True)
    memory.get("/project/out", str(FROZEN), recursive=True)


if __name__ == "__main__":
    freeze()
