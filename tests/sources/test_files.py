import os
import re
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer

from nncore import sources
from nncore.errors import UserError


def names(*data, **options):
    return [file.name for file in sources.find([str(place) for place in data], **options)]


def test_a_folder_gives_its_data_files_only(write, tmp_path):
    others = ["README.md", "LICENSE", "_SUCCESS", ".a.csv.crc", "b.csv.part", "~$a.csv", "_temporary/c.csv"]
    for name in ["a.csv", "deep/er/b.parquet", "licenses.csv", *others]:
        write("x", name)
    assert names(tmp_path) == names(tmp_path / "*") == ["a.csv", "deep/er/b.parquet", "licenses.csv"]
    assert names(tmp_path / "_SUCCESS") == ["_SUCCESS"]


def test_no_file_comes_twice(write, tmp_path):
    path = write("x", "real/a[1].csv")
    (tmp_path / "z.csv").symlink_to(path)
    (tmp_path / "real/circle").symlink_to(tmp_path)
    (tmp_path / "broken.csv").symlink_to(tmp_path / "nowhere")
    assert names(tmp_path, path, tmp_path / "*.csv", f"file://{tmp_path}/real") == ["real/a[1].csv"]


def test_names_are_unique(write):
    assert names(write("x", "one/a.csv"), write("x", "only/a.csv")) == ["one/a.csv", "only/a.csv"]


def test_no_match_is_an_error(write, tmp_path):
    write("x", "customers.csv")
    with pytest.raises(UserError, match=r"No data file matches .* Did you mean 'customers\.csv'"):
        names(tmp_path / "custmers.csv")
    assert names(tmp_path / "*.parquet", allow_empty=True) == []
    with pytest.raises(UserError, match="No data file matches"):
        names(tmp_path / "inbox", allow_empty=True)


@pytest.fixture(params=["local", "remote"])
def folder(request, tmp_path):
    """Makes files with these names, and gives the path or URL of their folder."""
    root = str(tmp_path) if request.param == "local" else f"memory:/{tmp_path}"
    system = fsspec.url_to_fs(root, auto_mkdir=True)[0]

    def make(*paths):
        system.pipe({f"{root}/{path}": b"x" for path in paths})
        return root

    yield make
    system.rm(root, recursive=True)


def test_data_is_what_spark_and_dask_write(folder):
    data = ["0.part", "_year=2026/12.part", "_year=2026/a.parquet"]
    root = folder(*data, "_a=1.csv", ".k=1/a.csv", "a.csv.part", "_temporary/0.part")
    assert names(root) == names(f"{root}/*") == data
    assert sources.find([root])[1].partitions == (("_year", "2026"),)


def test_when_every_file_is_skipped_the_message_says_which_and_why(folder):
    with pytest.raises(UserError, match=r"hidden.*'_a\.csv'.*copies in progress: 'b\.csv\.tmp'"):
        names(folder("_a.csv", "b.csv.tmp"))


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x.commit", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_no_way_leads_into_a_lake_table(folder, log, kind):
    root = folder(f"lake/t/{log}", "lake/t/a.parquet", "lake/t/day=1/b.parquet", "lake/plain/c.csv")
    inside = ["t/*.parquet", "t/day=1", "t/day=1/b.parquet", "*/*/b.parquet", "**/b.parquet", "t*", ""] + [
        "t"
    ] * (kind == "Hudi")
    for place in inside:
        with pytest.raises(UserError, match=f"lake/t holds a table in {kind} format"):
            names(f"{root}/lake/{place}")
    assert names(f"{root}/lake/*/*.csv") == ["plain/c.csv"]


def test_a_link_into_a_lake_table_is_refused(write, tmp_path):
    write("x", "t/_delta_log/0.json")
    (tmp_path / "link.csv").symlink_to(write("x", "t/a.csv"))
    with pytest.raises(UserError, match="table in Delta format"):
        names(tmp_path / "link.csv")


def test_names_that_resemble_a_log_are_only_names(folder):
    assert names(folder("metadata/a.csv", "my_delta_log.parquet")) == [
        "metadata/a.csv",
        "my_delta_log.parquet",
    ]


def test_the_working_folder_is_no_pattern(write, tmp_path, monkeypatch):
    for name in ["job[1]/in/mine.csv", "job1/in/other.csv", "job1/absent/other.csv"]:
        write("x", name)
    monkeypatch.chdir(tmp_path / "job[1]")
    assert names("in/*.csv") == names(tmp_path / "job[1]/in/*.csv") == ["mine.csv"]
    with pytest.raises(UserError, match="No data file matches"):
        names("absent", allow_empty=True)


def test_a_name_that_is_not_utf_8(read, write, tmp_path):
    write("x\n1\n", os.fsdecode(b"caf\xe9.csv"))
    [file] = sources.find([str(tmp_path)])
    assert (file.name, read(tmp_path).values, sources.refresh(file)) == (r"caf\xe9.csv", {"x": [1]}, file)


def test_a_url_keeps_its_container_and_account(monkeypatch):
    class Containers(MemoryFileSystem):
        """Like Azure's file system, it keeps the account out of its paths."""

        protocol, store, pseudo_dirs = "abfss", {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return re.sub(r"^abfss://(\w+)@[^/]+", r"/\1", path).rstrip("/")

    monkeypatch.setattr(fsspec, "url_to_fs", lambda url: (Containers(), Containers._strip_protocol(url)))
    root = "abfss://box@account.invalid"
    Containers().pipe_file(f"{root}/x/box.csv", b"x")
    for place in ["", "/x", "/x/", "/x/box*.csv", "/*/*", "/x/box.csv"]:
        [file] = sources.find([root + place])
        assert (file.url, file.secret, sources.refresh(file)) == (f"{root}/x/box.csv", "", file)


def test_files_in_an_archive(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.csv", "x\n1\n")
        archive.writestr("in/b.csv", "x\n2\n")
    for place, values in [("*.csv", [1]), ("in", [2]), ("**/*.csv", [1, 2])]:
        assert read(f"zip://{place}::{tmp_path}/all.zip").values == {"x": values}


def test_refresh_sees_a_change_and_a_removal(write):
    [file] = sources.find([str(path := write("x"))])
    assert sources.refresh(file) == file
    write("longer")
    assert sources.refresh(file).size == 6
    path.unlink()
    assert sources.refresh(file) is None


def test_a_fingerprint_follows_the_content(write):
    def fingerprint(values, name):
        path = write({"x": values}, name, compression="none", use_dictionary=False)
        return sources.fingerprint(sources.find([str(path)])[0])

    values = np.arange(400_000.0)
    first = fingerprint(values, "a.parquet")
    assert first == fingerprint(values, "moved/b.parquet") != fingerprint(values, "store=1/a.parquet")
    values[[300_000, 300_001]] = values[[300_001, 300_000]]
    assert first != fingerprint(values, "a.parquet")


def test_any_fsspec_url(read, write, tmp_path):
    memory, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    memory.pipe({f"{root}/k=1/a.parquet": write({"x": [1]}).read_bytes(), f"{root}/k=2/b.csv": b"x\n2\n"})
    memory.pipe(f"{root}/_SUCCESS", b"")
    for url in [f"memory:/{root}", f"memory:/{root}/k=*"]:
        assert read(url).values == {"x": [1, 2], "k": ["1", "2"]}
        assert names(url) == ["k=1/a.parquet", "k=2/b.csv"]
    [file] = sources.find([f"memory:/{root}/*/*.csv"])
    assert sources.refresh(file) == file
    memory.rm(root, recursive=True)


def test_s3(read, write, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    options = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    try:
        s3, local = fsspec.filesystem("s3"), write({"x": [1]})
        s3.mkdir("inputs")
        assert names("s3://inputs/in/", allow_empty=True) == []
        s3.pipe({"inputs/in/k=1/a.parquet": local.read_bytes(), "inputs/in/k=2/b.csv": b"x\n2\n"})
        for url in ["s3://inputs", "s3://inputs/in/", "s3://inputs/in/*/*"]:
            assert read(url).values == {"x": [1, 2], "k": ["1", "2"]}
        first, second = sources.find(["s3://inputs/in"])
        copy = write(local.read_bytes(), "k=1/copy.parquet")
        assert sources.fingerprint(first) == sources.fingerprint(sources.find([str(copy)])[0])
        s3.pipe(second.url, b"x\n3\n")
        assert (sources.refresh(first) == first, sources.refresh(second) == second) == (True, False)
        s3.pipe("inputs/inputs_1.csv", b"x\n4\n")
        [file] = sources.find(["s3://inputs/inputs_*.csv"])
        assert (file.url, sources.refresh(file)) == ("s3://inputs/inputs_1.csv", file)
        s3.pipe("inputs/in/_delta_log/0.json", b"{}")
        with pytest.raises(UserError, match="table in Delta format"):
            names("s3://inputs/in/k=1")
    finally:
        server.stop()


def test_credentials_stay_out_of_sight(read, write, tmp_path):
    write("x\n1\n")
    write({"x": [1]})
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        try:
            for name in ["data.csv", "data.parquet"]:
                url = f"http://me:hunter2@{host}/{name}?signature=hunter2"
                result, (file,) = read(url), sources.find([url])
                assert result.batches[0].url == file.url
                assert (result.values, file.url, file.name) == ({"x": [1]}, f"http://{host}/{name}", name)
                assert "hunter2" not in repr(file)
            with pytest.raises(UserError) as refusal:
                read(f"http://me:hunter2@{host}/absent.csv?signature=hunter2")
            assert "hunter2" not in str(refusal.value)
        finally:
            server.shutdown()


def test_plain_local_files_load_no_heavy_library(write, tmp_path):
    write("x,c,day\n1.5,a,31/01/2027\nabc,b,\n2,c,\n3,d,\n")
    write({"x": [1], "v": [[1, 2]], "tags": [["a"]]})
    write('{"x": 1}\n{"x": "2"}\n', "data.jsonl")
    script = """
import sys
from nncore.sources import ColumnSpec, Reading, find, pieces, survey
files = find(sys.argv[1:])
found = survey(files, Reading()).columns
specs = [ColumnSpec(n, c.kind, c.width, c.optional, c.spelling) for n, c in found.items()]
print(sum(batch.rows for file in files for piece in pieces(file, Reading()) for batch in piece.read(specs)))
print(*{"pandas", "fsspec", "duckdb", "numba", "scipy", "pyarrow.dataset"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, os.fspath(tmp_path)]).split() == [b"7"]
