"""What an interval of `auxtrace forward` costs when little has run, by the size of the profile."""

import json
import os
import select
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, BaseServer, ThreadingUnixStreamServer
from typing import NamedTuple

from testbed.client import Client
from testbed.daemon import Daemon, wait_until
from testbed.paths import PROGRAMS
from testbed.process import resident_bytes

from .recordings import Recording
from .repeats import Pipe, Repeats, pipe_to
from .report import MIB, Report
from .usage import family_cpu_seconds, written_bytes

_EXCERPT_BYTES = 16 << 10
_INTERVAL_SECONDS = 0.5
_CEILING = 2


class _Pyroscope(ThreadingHTTPServer):
    """Takes every push unread, as parsing it would compete with what is measured."""

    requests = received = 0

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Push)


class _Push(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Pyroscope

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        self.server.received += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
        self.server.requests += 1


class _Relay(ThreadingUnixStreamServer):
    """Stands between the forwarder and the daemon, and counts the bytes in both directions."""

    def __init__(self, daemon: Daemon) -> None:
        self.path, self.target = daemon.directory / "relay", daemon.socket
        self.sizes: list[int] = []
        super().__init__(str(self.path), _Relayed)


class _Relayed(BaseRequestHandler):
    server: _Relay

    def handle(self) -> None:
        with socket.socket(socket.AF_UNIX) as daemon, suppress(ConnectionError):
            daemon.connect(str(self.server.target))
            other = {daemon: self.request, self.request: daemon}
            while True:
                source = select.select(other, [], [])[0][0]
                if not (data := source.recv(MIB)):
                    return
                self.server.sizes.append(len(data))
                other[source].sendall(data)


@contextmanager
def _serving(server: BaseServer) -> Iterator[None]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Cost(NamedTuple):
    instructions: float
    daemon_seconds: float
    forwarder_seconds: float
    socket_bytes: float
    pushed_bytes: float
    stored_bytes: float

    @property
    def seconds(self) -> float:
        return self.daemon_seconds + self.forwarder_seconds

    @property
    def moved_bytes(self) -> float:
        return self.socket_bytes + self.pushed_bytes + self.stored_bytes


@contextmanager
def _forwarder(client: Client, relay: Path, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields once it has taken note of what the daemon already holds."""
    command = [client.program, "forward", "--socket", relay, "--state", relay.with_name("state")]
    command += ["--url", f"http://127.0.0.1:{port}", "--interval", str(_INTERVAL_SECONDS)]
    with subprocess.Popen(
        [*map(str, command), "--skip-existing", "--json"],
        env=os.environ | {"no_proxy": "*"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            assert process.stderr
            while b"forwarding" not in (line := process.stderr.readline()):
                if b"reached the daemon's limit" not in line:
                    raise RuntimeError(f"the forwarder said: {line.decode(errors='replace')}")
            yield process
        finally:
            process.kill()


def _mean_cost(client: Client, pipe: Pipe, repeats: Repeats, held: int, runs: int) -> _Cost:
    """`held` is how many instructions the capture has so far."""
    server, relay = _Pyroscope(), _Relay(pipe.daemon)
    decoded, totals = held, []
    with _serving(server), _serving(relay):
        with _forwarder(client, relay.path, server.server_port) as forwarder:
            for _ in range(1 + runs):  # the first only gives a point to count from
                requests = server.requests
                pipe.write(repeats.excerpt(_EXCERPT_BYTES))
                wait_until(lambda: server.requests > requests, "the forwarder pushes")
                seconds = [family_cpu_seconds(p.pid) for p in (pipe.daemon.process, forwarder)]
                sizes = [sum(relay.sizes), server.received, written_bytes(forwarder.pid)]
                decoded = pipe.await_decoded(decoded + 1)["instructions"]
                totals.append([decoded, *seconds, *sizes])
            forwarder.terminate()
            sent = json.loads(forwarder.communicate()[0])["sent"]["instructions"]
    if sent != decoded - held:
        raise RuntimeError(f"the forwarder sent {sent:,} instructions of {decoded - held:,}")
    return _Cost._make((last - first) / runs for first, last in zip(totals[0], totals[-1]))


def measure(report: Report, client: Client, recordings: Sequence[Recording], runs: int) -> None:
    def cost_with(recording: Recording, held: int) -> tuple[_Cost, list[str]]:
        repeats = Repeats(recording.data)
        with Daemon(PROGRAMS / "auxtraced") as daemon, pipe_to(daemon, client, recording) as pipe:
            pipe.write(repeats.unfinished(has_trace=held > 0))
            pipe.await_decoded(held)
            size = resident_bytes(daemon.process.pid) / MIB
            cost = _mean_cost(client, pipe, repeats, held, runs)
        cells = [recording.name, f"{held:,} ({size:.0f} MiB)", f"{cost.instructions:,.0f}"]
        cells += [f"{1000 * cost.daemon_seconds:.1f}", f"{1000 * cost.forwarder_seconds:.1f}"]
        sizes = cost.socket_bytes, cost.pushed_bytes, cost.stored_bytes
        return cost, [*cells, *(f"{size / 1024:,.1f}" for size in sizes)]

    def rows() -> Iterator[list[str]]:
        for recording in recordings:
            small, cells = cost_with(recording, 0)
            yield [*cells, "", ""]
            large, cells = cost_with(recording, recording.status(client)["instructions"])
            growths = large.seconds / small.seconds, large.moved_bytes / small.moved_bytes
            yield [*cells, *(report.at_most(growth, _CEILING) for growth in growths)]

    head = ["Recording", "Instructions held (daemon's size)", "New instructions"]
    head += ["Daemon's CPU, ms", "Forwarder's CPU, ms", "Daemon's socket, KiB", "Pushed, KiB"]
    head += ["Stored, KiB", "CPU, large to small", "Bytes, large to small"]
    report.table("One interval of `auxtrace forward`", head, rows())
