"""A debuginfod server on loopback whose answers a test can hold back."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tracegen.elf import Elf


class FileServer(ThreadingHTTPServer):
    """The answers for the URL paths in `held` wait for `release`; those in `broken` stop short."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.held, self.broken = {}, set(), set()
        self.holds_all = False
        self.requests = []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.release()
        self.shutdown()
        self.server_close()

    def add(self, path, kind="executable"):
        """Serves a file, and returns its URL path."""
        content = Path(path).read_bytes()
        where = f"/buildid/{Elf(content, path).build_id().hex()}/{kind}"
        self.files[where] = content
        return where

    def release(self):
        self.released.set()

    def handle_error(self, *_):
        """A client may have given up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.holds_all or self.path in server.held:
            server.released.wait()
        content = server.files.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if self.path in server.broken else content)

    def log_message(self, *_):
        pass
