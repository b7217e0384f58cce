import logging
import threading
import uuid

import pytest

from store.kit import Site


@pytest.fixture(scope="module")
def s3_server():
    """Moto's S3 on loopback. It answers one request at a time, which makes its conditional writes atomic."""
    s3fs = pytest.importorskip("s3fs")
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    app, turn = create_backend_app("s3"), threading.Lock()

    def in_turn(environ, start_response):
        with turn:
            return app(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, in_turn, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir(bucket := uuid.uuid4().hex)
        yield f"s3://{bucket}"
        s3fs.S3FileSystem.clear_instance_cache()
    server.shutdown()


@pytest.fixture
def s3(s3_server):
    return Site(f"{s3_server}/{uuid.uuid4().hex}")


@pytest.fixture
def local(tmp_path):
    (tmp_path / "in").mkdir()
    return Site(tmp_path)


@pytest.fixture(params=["local", "s3"])
def site(request):
    return request.getfixturevalue(request.param)
