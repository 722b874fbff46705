import re
import socket
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from air_eval.downloads import transfer


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files` with byte ranges. `server.faults[name]` scripts the next answers."""

    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        if name.startswith("moved/"):
            return self.redirect()
        fault = server.faults[name].pop(0) if server.faults[name] else None
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        server.requests.append((name, int(wanted[1]) if wanted else None))
        if isinstance(fault, int) or name not in server.files:
            return self.send_error(fault or 404)
        content = server.files[name]
        if wanted and fault != "no ranges":
            first, last = int(wanted[1]), int(wanted[2] or len(content) - 1)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            content = content[first : last + 1]
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        content = content[: len(content) // 2] if fault == "cut" else content
        server.sent[name] += len(content)
        self.wfile.write(content)

    def do_HEAD(self):
        name = self.path.lstrip("/")
        if name.startswith("moved/"):
            return self.redirect()
        if name not in self.server.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.files[name])))
        self.end_headers()

    def redirect(self):
        self.send_response(302)
        self.send_header("Location", self.path.removeprefix("/moved"))
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def host(monkeypatch):
    """A server on loopback, which is the only address that the test can resolve."""
    resolve = socket.getaddrinfo

    def loopback_only(name, *args, **options):
        assert name == "127.0.0.1", f"a test tried to reach {name}"
        return resolve(name, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "FIRST_WAIT", 0)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests, server.faults, server.sent = {}, [], defaultdict(list), defaultdict(int)
    server.url = f"http://127.0.0.1:{server.server_port}"
    # A client that hangs up on a body it does not want is no fault.
    server.handle_error = lambda *args: None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
