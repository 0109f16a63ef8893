import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import pytest
from PIL import Image


@pytest.fixture
def make(tmp_path):
    """Write 4×4 images, of grey level 10, 20, 30... in the order named, and return their folder."""

    def write(*names):
        for number, name in enumerate(names, 1):
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), 10 * number % 256).save(path, format="PNG")
        return tmp_path

    return write


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on this machine. It gives `files`, but fails once for each entry of `failing`."""

    class Mirror(BaseHTTPRequestHandler):
        files: ClassVar = {}
        asked: ClassVar = []
        failing: ClassVar = []

        def do_GET(self):
            self.asked.append(name := self.path[1:])
            if name in self.failing:
                self.failing.remove(name)
                self.send_error(503)
            elif name not in self.files:
                self.send_error(404)
            else:
                self.send_response(200)
                self.end_headers()
                self.wfile.write(self.files[name])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        Mirror.address = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield Mirror
        httpd.shutdown()
