import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.fault == "stall":
            server.released.wait(10)
            return
        body = server.files.get(self.path, b"")
        self.send_response(200 if self.path in server.files else server.missing_status)
        if server.fault != "truncated without length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:-9] if server.fault.startswith("truncated") else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("KMX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def file_server(cache_directory, monkeypatch):
    """Yield a loopback server of `files`, by path, that replaces the suite's host and OpenML."""
    with ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.requests, server.released = {}, [], threading.Event()
        server.fault, server.missing_status = "", 404
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("KMX_DATA_MIRROR", raising=False)
        monkeypatch.setattr("kmx.datasets.suite.BASE_URL", server.url)
        monkeypatch.setattr("kmx.datasets.openml.API_URL", f"{server.url}/api")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()
