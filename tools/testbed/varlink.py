"""A blocking Varlink client that can pass descriptors. It shares no code with the product."""

import base64
import json
import os
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Json = dict[str, Any]
TIMEOUT = 60
"""Seconds after which a wait is a hang. It is no measure of speed."""


class VarlinkError(Exception):
    """An error reply. `name` is in full, as in "org.auxtrace.InvalidField"."""

    def __init__(self, name: str, parameters: Json) -> None:
        super().__init__(f"{name}: {json.dumps(parameters)}")
        self.name = name
        self.parameters = parameters


class Connection:
    """A connection to the daemon. A method name with no dot in it is one of org.auxtrace."""

    def __init__(self, path: Path | str, timeout: float = TIMEOUT) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self._messages: deque[bytes] = deque()
        self._partial: list[bytes] = []
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.socket.settimeout(timeout)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def send_bytes(self, data: bytes, fds: Sequence[int] = ()) -> None:
        """Sends exactly these bytes, with the descriptors on the first of them."""
        sent = socket.send_fds(self.socket, [data], fds) if fds else 0
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def send(
        self, method: str, parameters: Json | None = None, fds: Sequence[int] = (), **flags: bool
    ) -> None:
        """Makes a call without waiting. The flags are Varlink's, such as `more`."""
        name = method if "." in method else f"org.auxtrace.{method}"
        message: Json = {"method": name, "parameters": parameters or {}, **flags}
        self.send_bytes(json.dumps(message).encode() + b"\0", fds)

    def receive_bytes(self) -> bytes:
        """The next message's text. Raises EOFError if the peer hangs up first."""
        while not self._messages:
            data = self.socket.recv(1 << 18)
            if not data:
                raise EOFError("the daemon closed the connection")
            *ends, rest = data.split(b"\0")
            for end in ends:
                self._messages.append(b"".join((*self._partial, end)))
                self._partial.clear()
            self._partial.append(rest)
        return self._messages.popleft()

    def receive(self) -> Json:
        """The next whole message, which may be an error."""
        message: Json = json.loads(self.receive_bytes().decode())
        return message

    def reply(self) -> Json:
        """The next reply's parameters. Raises VarlinkError for an error."""
        return _parameters(self.receive())

    def call(self, method: str, /, fds: Sequence[int] = (), **parameters: Any) -> Json:
        self.send(method, parameters, fds)
        return self.reply()

    def more(self, method: str, /, **parameters: Any) -> Iterator[Json]:
        """Calls at once, and then yields each reply's parameters, up to the last."""
        self.send(method, parameters, more=True)
        return self._replies()

    def subscribe(self, **parameters: Any) -> Iterator[Json]:
        """Returns when the subscription is in force, and then yields its samples."""
        replies = self.more("Subscribe", **parameters)
        assert next(replies)["samples"] == []
        return (sample for reply in replies for sample in reply["samples"])

    def _replies(self) -> Iterator[Json]:
        continues = True
        while continues:
            message = self.receive()
            continues = message.get("continues", False)
            yield _parameters(message)


def _parameters(message: Json) -> Json:
    parameters: Json = message.get("parameters", {})
    if "error" in message:
        raise VarlinkError(message["error"], parameters)
    return parameters


def inline(data: bytes) -> Json:
    """The interface's Bytes, as base64."""
    return {"data": base64.b64encode(data).decode()}


@contextmanager
def memory_file(data: bytes) -> Iterator[int]:
    """A descriptor for the data, to go with {"fd": 0, "size": len(data)}."""
    with open(os.memfd_create("bytes"), "wb") as file:
        file.write(data)
        file.flush()
        yield file.fileno()
