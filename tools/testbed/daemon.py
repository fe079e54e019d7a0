"""Starts and stops a real auxtraced on a socket of its own."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .varlink import TIMEOUT, Connection, Json

NO_SILENCE_TIMEOUT = "[times]\nsilence = 0\n"
"""A configuration in which the daemon waits for an agent however slowly a test runs."""
NO_TIMEOUTS = NO_SILENCE_TIMEOUT + "stall = 0\n"
"""The same, and it also waits for a subscriber that has stopped reading."""
NO_HISTORY = "[limits]\nhistory = 0\n"

_Result = TypeVar("_Result")


def wait_until(
    condition: Callable[[], _Result],
    what: str,
    meanwhile: Callable[[], object] = lambda: time.sleep(0.002),
) -> _Result:
    """Repeats `meanwhile` until the condition gives something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        meanwhile()
    return result


def assert_accounts_balance(status: Json) -> None:
    """Checks that a capture's status accounts for every byte and every sample."""
    trace = status["bytes"]
    assert trace["received"] == trace["decoded"] + trace["skipped"] + trace["queued"], status
    if status["state"] == "closed":
        assert trace["queued"] == 0, status
    if samples := status.get("samples"):
        assert samples["matched"] == samples["delivered"] + samples["dropped"] + samples["queued"]


class Daemon:
    """A running daemon, which accepts connections by the time that the constructor returns.

    `wrapper` is a command to run it under, which must exec it or pass SIGTERM on. Other keywords
    go to Popen.
    """

    def __init__(
        self,
        program: Path,
        config: str = "",
        flags: Sequence[object] = (),
        wrapper: Sequence[object] = (),
        **options: Any,
    ) -> None:
        # Not under pytest's directories, as a socket's path must be short.
        self.directory = Path(tempfile.mkdtemp(prefix="auxtraced-"))
        self.socket = self.directory / "socket"
        self.config = self.directory / "auxtraced.conf"
        self.config.write_text(config)
        self._connections: list[Connection] = []
        command = [*wrapper, program, "--socket", self.socket, "--config", self.config, *flags]
        with open(self.directory / "log", "wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command], stdin=subprocess.DEVNULL, stderr=log, **options
            )
        try:
            wait_until(self._accepts, "the daemon listens")
        except BaseException:
            self.discard()
            raise

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    @property
    def log(self) -> str:
        """What it has written to stderr so far."""
        return (self.directory / "log").read_text(errors="replace")

    def connect(self) -> Connection:
        """A new connection, which `stop` closes if the caller has not."""
        self._connections.append(Connection(self.socket))
        return self._connections[-1]

    def call(self, method: str, /, **parameters: Any) -> Json:
        """One call on a connection of its own."""
        with Connection(self.socket) as connection:
            return connection.call(method, **parameters)

    def status(self, capture: str) -> Json:
        status: Json
        (status,) = self.call("GetStatus", capture=capture)["captures"]
        return status

    def stop(self) -> None:
        """Checks the accounts, and that SIGTERM ends the daemon cleanly."""
        assert self.process.poll() is None, f"exit status {self.process.returncode}:\n{self.log}"
        self._close_connections()
        for status in self.call("GetStatus")["captures"]:
            assert_accounts_balance(status)
        self.process.terminate()
        assert self.process.wait(TIMEOUT) == 0, self.log
        for complaint in "Sanitizer", "runtime error:", "CRITICAL **", "WARNING **":
            assert complaint not in self.log, self.log

    def finish(self) -> None:
        """Calls `stop`, unless the caller has already waited for `process`, and then `discard`."""
        try:
            if self.process.returncode is None:
                self.stop()
        finally:
            self.discard()

    def discard(self) -> None:
        """Kills the daemon and removes its files, with no checks."""
        self._close_connections()
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _close_connections(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def _accepts(self) -> bool:
        assert self.process.poll() is None, f"exit status {self.process.returncode}:\n{self.log}"
        try:
            Connection(self.socket).close()
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True
