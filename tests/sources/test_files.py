import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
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


def test_a_delta_table_is_refused(write, tmp_path):
    write("x", "_delta_log/0.json")
    with pytest.raises(UserError, match="Delta table"):
        names(tmp_path)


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
                result = read(f"http://me:hunter2@{host}/{name}?signature=hunter2")
                file = result.batches[0].file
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
from nncore.sources import Want, Reading, find, pieces, survey
files = find(sys.argv[1:])
found = survey(files, Reading()).columns
wants = [Want(n, c.kind, c.width, c.optional, c.spelling) for n, c in found.items()]
print(sum(batch.rows for file in files for piece in pieces(file, Reading()) for batch in piece.read(wants)))
print(*{"pandas", "fsspec", "duckdb", "numba", "scipy", "pyarrow.dataset"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, os.fspath(tmp_path)]).split() == [b"7"]
