"""The commands that keep running: any of them, and `auxtrace web` with a client for it."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlencode, urlsplit

from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT, Json

_Self = TypeVar("_Self", bound="Running")
LOOPBACK_ONLY = {"no_proxy": "*"}


class Running:
    """A running command. On leaving `with`, SIGTERM must end it with status 0."""

    def __init__(self, *command: object) -> None:
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | LOOPBACK_ONLY,
            text=True,
        )

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.process.returncode is None:
                self.stop()
        finally:
            self.process.kill()
            self.process.wait()
            self._log.close()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def await_log(self, text: str, times: int = 1) -> None:
        def is_there() -> bool:
            assert self.process.poll() is None, self.log
            return self.log.count(text) >= times

        wait_until(is_there, f"it says {text!r}")

    def stop(self) -> str:
        """Returns the rest of its output."""
        self.process.terminate()
        return self.finish()

    def finish(self) -> str:
        """Waits for it to end with status 0, and returns the rest of its output."""
        output, _ = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0, self.log
        return str(output)


class Web(Running):
    def __init__(self, auxtrace: Path, *options: object) -> None:
        super().__init__(auxtrace, "web", "--port", 0, *options)
        assert self.process.stdout
        self.url: str = self.process.stdout.readline().strip()
        assert self.url, self.log
        self.port = urlsplit(self.url).port
        (self.token,) = parse_qs(urlsplit(self.url).query)["token"]

    def request(self, target: str, method: str = "GET", **headers: str) -> HTTPResponse:
        """Makes a request, which has no access token unless the caller adds one."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        connection.request(method, target, headers=headers)
        return connection.getresponse()

    def open(self, path: str, status: int = 200, /, **query: Any) -> HTTPResponse:
        response = self.request(f"{path}?{urlencode({'token': self.token} | query)}")
        assert response.status == status, response.read()
        return response

    def text(self, path: str, status: int = 200, /, **query: Any) -> str:
        return self.open(path, status, **query).read().decode()


def events(response: HTTPResponse) -> Iterator[tuple[str, Json]]:
    """The name and the data of each server-sent event."""
    assert response.headers["Content-Type"] == "text/event-stream"
    fields: dict[str, str] = {}
    for line in response:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = value
            continue
        if "data" in fields:
            yield fields.get("event", "message"), json.loads(fields["data"])
        fields = {}
