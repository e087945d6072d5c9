"""Test globs and timeouts over HTTP, and remote directories."""

import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import aiohttp
import pytest

from foldloom.errors import DataError, StepFailed
from foldloom.readers.remote import files

pytestmark = pytest.mark.integration

VALUE_BY_PATH = {"2023/a.csv": 1, "2024/q1/b.csv": 2, "2024/_temporary/b.csv": 3, ".old/a.csv": 4}


@pytest.fixture
def server(tmp_path):
    for name, value in VALUE_BY_PATH.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"x\n{value}\n")
    state = SimpleNamespace(statuses={}, stopped=threading.Event())

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path)

        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", "20")
            self.end_headers()

        def do_GET(self):
            if statuses := state.statuses.get(self.path):
                self.send_error(statuses.pop())
            elif self.path == "/slow.csv":
                self.do_HEAD()
                for line in [b"x\n"] + [b"1\n"] * 9:
                    self.wfile.write(line)
                    time.sleep(0.03)
            elif self.path == "/stalled.csv":
                self.do_HEAD()
                state.stopped.wait()
            else:
                super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{http_server.server_port}"
        yield state
        state.stopped.set()
        http_server.shutdown()


def test_listing_is_retried_after_a_server_error(server, read_source):
    server.statuses["/2024/q1/"] = [503]
    assert read_source(path=f"{server.url}/**/*.csv").to_pydict() == {"x": [1, 2]}


def test_missing_subdirectory_fails_the_fetch(server, read_source):
    server.statuses["/2024/q1/"] = [404]
    with pytest.raises(DataError, match="no such file"):
        read_source(path=f"{server.url}/**/*.csv")


def test_a_download_that_makes_progress_has_no_timeout(server, read_source, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    assert read_source(path=f"{server.url}/slow.csv").to_pydict() == {"x": [1] * 9}


def test_a_stalled_download_times_out(server, read_source, monkeypatch):
    monkeypatch.setattr(files, "READ_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(StepFailed, match="Failed after 3 attempts"):
        read_source(path=f"{server.url}/stalled.csv")


@pytest.mark.parametrize("suffix", ["", "/", "/**/*.csv"])
def test_remote_hidden_directories_are_skipped(s3, read_source, suffix):
    s3.put("orders/2023/", b"")
    for name, value in VALUE_BY_PATH.items():
        s3.put(f"orders/{name}", f"x\n{value}\n".encode())
    table = read_source(path=f"s3://shop/orders{suffix}", storage_options=s3.options)
    assert table.to_pydict() == {"x": [1, 2]}
