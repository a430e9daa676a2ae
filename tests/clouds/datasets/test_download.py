import hashlib
import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pc_osal.clouds.datasets import modelnet
from pc_osal.clouds.datasets.loading import load_dataset
from pc_osal.datasets.download import Archive, download_archive
from pc_osal.errors import InputError


@pytest.fixture
def server(create_box_off, monkeypatch, empty_cache):
    """A loopback server that mocks the ModelNet10 host."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for split in ("train", "test"):
            archive.writestr(f"ModelNet10/bed/{split}/bed_{split}.off", create_box_off(2, 3, 1))
        archive.writestr("__MACOSX/ModelNet10/bed/train/._bed_train.off", "junk")
    content = buffer.getvalue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests += 1
            body = b"<html>Moved</html>" if host.failure_mode == "html" else content
            self.send_response(404 if host.failure_mode == "missing" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if host.failure_mode == "half" else body)

    with HTTPServer(("127.0.0.1", 0), Handler) as host:
        url = f"http://127.0.0.1:{host.server_port}/ModelNet10.zip"
        host.archive = Archive("ModelNet10", url, hashlib.sha256(content).hexdigest())
        host.requests, host.failure_mode = 0, None
        monkeypatch.setattr(modelnet, "ARCHIVES", {"modelnet10": host.archive})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield host
        host.shutdown()


def test_a_data_set_without_a_root_is_downloaded_once(server):
    for _ in range(2):
        assert load_dataset("modelnet10", progress=True).test.sources == ["bed_test"]
    assert server.requests == 1


def test_concurrent_jobs_download_once(server):
    with ThreadPoolExecutor(3) as executor:
        (directory,) = set(executor.map(download_archive, [server.archive] * 3))
    assert (directory / "ModelNet10/bed/test/bed_test.off").exists()
    assert server.requests == 1


@pytest.mark.parametrize("failure_mode", ["missing", "html", "half"])
def test_failed_download_is_cleaned_up_and_reports_the_remedy(failure_mode, server, empty_cache):
    server.failure_mode = failure_mode
    with pytest.raises(InputError, match=f"Fetch {server.archive.url} by hand .*data.root"):
        load_dataset("modelnet10")
    assert not list((empty_cache / "downloads").iterdir())
    server.failure_mode = None
    assert load_dataset("modelnet10").classes == ["bed"]


def test_partial_files_of_a_killed_download_are_removed(server, empty_cache):
    stale_path = empty_cache / "downloads/.ModelNet10.partial/unpacked/half.off"
    stale_path.parent.mkdir(parents=True)
    stale_path.touch()
    download_archive(server.archive)
    assert not list(empty_cache.rglob("half.off"))
