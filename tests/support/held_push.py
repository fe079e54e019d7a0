"""An `auxtrace push` that is held up part way, so that its capture stays open."""

import json
import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from testbed.daemon import Daemon
from testbed.varlink import TIMEOUT, Connection


class HeldPush:
    """Returns once the push has got as far as closing, or has sent `after_bytes` of trace.

    It goes on at `finish`, or on leaving `with`.
    """

    def __init__(
        self,
        auxtrace: Path,
        daemon: Daemon,
        arguments: Sequence[object],
        after_bytes: int = 1 << 62,
    ) -> None:
        self._daemon = Connection(daemon.socket)
        self._bytes_left = after_bytes
        self._is_held, self._may_go_on = threading.Event(), threading.Event()
        path = daemon.directory / f"relay-{id(self)}"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.settimeout(TIMEOUT)
            listener.bind(str(path))
            listener.listen()
            command = [str(word) for word in (auxtrace, "push", *arguments, "--socket", path)]
            self._push = subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            self._client = listener.accept()[0]
        threading.Thread(target=self._relay, daemon=True).start()
        assert self._is_held.wait(TIMEOUT)

    def __enter__(self) -> "HeldPush":
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def finish(self) -> None:
        self._may_go_on.set()
        if self._push.returncode is None:
            errors = self._push.communicate(timeout=TIMEOUT)[1]
            assert self._push.returncode == 0, errors

    def _receive(self) -> tuple[bytes, list[int]]:
        message, descriptors = bytearray(), []
        while not message.endswith(b"\0"):
            piece, more, _, _ = socket.recv_fds(self._client, 1 << 20, 8)
            if not piece:
                break
            message += piece
            descriptors += more
        return bytes(message), descriptors

    def _must_hold(self, message: bytes) -> bool:
        call = json.loads(message[:-1])
        method, parameters = call["method"].rpartition(".")[2], call["parameters"]
        if method.startswith("AddAux") and self._bytes_left > 0:
            buffers = parameters.get("buffers", [parameters])
            self._bytes_left -= sum(buffer["bytes"].get("size", 0) for buffer in buffers)
            return False
        return method == "CloseCapture" or self._bytes_left <= 0

    def _relay(self) -> None:
        with self._client, self._daemon:
            while (received := self._receive())[0]:
                if self._must_hold(received[0]):
                    self._is_held.set()
                    self._may_go_on.wait()
                self._daemon.send_bytes(*received)
                for descriptor in received[1]:
                    os.close(descriptor)
                self._client.sendall(self._daemon.receive_bytes() + b"\0")
