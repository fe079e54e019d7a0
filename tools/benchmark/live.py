"""Measures a running daemon: latency, and how time and memory grow with the input."""

import itertools
import json
import select
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from testbed.agent import Capture, cut_at_syncs, mmap, unit
from testbed.daemon import NO_HISTORY, Daemon
from testbed.process import resident_bytes
from testbed.varlink import Connection, Json
from tracegen import readback
from tracegen.config import Config

from .recordings import Recording
from .report import MIB, Report

_BUFFER_BYTES = 64 << 10
_BUFFER_NS = 5_000_000
_FIRST_PID = 1000
_LATENCY_ITRACE = "i1000g16"
_LATENCY_BUFFERS = 300
_QUIET_SECONDS = 0.03
_MANY_STREAMS = 256


class Program:
    """A one-thread recording, taken apart so that any process can run it on any CPU."""

    def __init__(self, recording: Recording) -> None:
        (trace,) = readback.rings(recording.data).values()
        self.buffers = list(cut_at_syncs(trace, itertools.repeat(_BUFFER_BYTES)))
        self.size = len(trace)
        self._directory = recording.data.parent
        self._mappings = readback.mappings(recording.data)
        self.instructions: int = json.loads((self._directory / "truth.json").read_text())[
            "instructions"
        ]

    def open(self, daemon: Daemon, streams: int) -> Capture:
        capture = Capture(daemon.connect(), "bench", ignore_timestamps=True)
        # With no context IDs, each buffer's tid names the thread.
        config = Config("ete", context_id=False)
        units = [unit(config, 0) | {"cpu": cpu, "sink": f"trbe{cpu}"} for cpu in range(streams)]
        capture.call("AddUnits", units=units)
        for path in {mapping.path for mapping in self._mappings}:
            image = self._directory / "symfs" / path.lstrip("/")
            capture.send("AddImage", image.read_bytes(), path=path)
        return capture

    def start(self, capture: Capture, pid: int, position: int) -> None:
        records: list[Json] = [{"type": "comm", "comm": "workload", "exec": True}]
        records += [mmap(m.path, m.start, m.size, m.offset) for m in self._mappings]
        whose = {"pid": pid, "tid": pid, "position": position}
        capture.call("AddSideband", records=[record | whose for record in records])

    def release_buffers(self, daemon: Daemon) -> Iterator[tuple[int, float]]:
        """Sends a buffer at each step. Yields its position, and when its watermark went."""
        capture = self.open(daemon, streams=1)
        self.start(capture, _FIRST_PID, 0)
        whole = self.buffers[:-1][:_LATENCY_BUFFERS]
        for position, buffer in zip(itertools.count(_BUFFER_NS, _BUFFER_NS), whole):
            capture.send("AddAux", buffer, format="raw", cpu=0, tid=_FIRST_PID, position=position)
            marks, moment = {"sideband": position + 1, "trace": position + 1}, time.perf_counter()
            capture.call("SetWatermarks", watermarks=marks)
            yield position, moment


def _arrivals(subscriber: Connection, patience: float) -> list[tuple[float, bytes]]:
    """Reads until the daemon falls quiet. Parsing is left for later, as it would add delay."""
    arrivals: list[tuple[float, bytes]] = []
    while select.select([subscriber.socket], [], [], _QUIET_SECONDS if arrivals else patience)[0]:
        data = subscriber.socket.recv(MIB)
        if not data:
            raise EOFError("the daemon closed the subscription")
        arrivals.append((time.perf_counter(), data))
    return arrivals


def _last_samples(arrivals: Sequence[tuple[float, bytes]]) -> dict[int, float]:
    """When each buffer's last instruction sample came. A sample has its buffer's time."""
    last: dict[int, float] = {}
    pending = b""
    for moment, data in arrivals:
        *messages, pending = (pending + data).split(b"\0")
        for message in messages:
            samples = json.loads(message)["parameters"]["samples"]
            last |= {s["time"]: moment for s in samples if s["type"] == "instruction"}
    return last


class Growth(NamedTuple):
    seconds: float
    peak_bytes: float


class Live(NamedTuple):
    report: Report
    daemon_path: Path
    runs: int

    def latency(self, program: Program) -> None:
        released, arrivals = {}, []
        with Daemon(self.daemon_path) as daemon:
            subscriber = daemon.connect()
            subscriber.subscribe(itrace=_LATENCY_ITRACE)
            for position, moment in program.release_buffers(daemon):
                released[position] = moment
                arrivals += _arrivals(subscriber, patience=1)
        last = _last_samples(arrivals)
        if last.keys() != released.keys():
            raise RuntimeError(f"{len(released)} buffers were released, but {len(last)} came back")
        delays = [1000 * (last[position] - start) for position, start in released.items()]
        percentile = quantiles(delays, n=100, method="inclusive")[-1]
        row = [str(len(delays)), f"{median(delays):.2f} ms"]
        row += [self.report.at_most(percentile, 20, " ms"), f"{max(delays):.2f} ms"]
        title = f"From a 64 KiB buffer's watermark to its last `{_LATENCY_ITRACE}` sample"
        self.report.table(title, ["Buffers", "Median", "99th percentile", "Worst"], [row])

    def scaling(self, program: Program) -> None:
        """Each of the processes runs the program, on one of the streams."""
        few = self._growth(program, streams=2, processes=2, executions=_MANY_STREAMS)
        long = self._growth(program, streams=2, processes=2, executions=10 * _MANY_STREAMS)
        narrow = self._growth(program, 2, processes=_MANY_STREAMS, executions=_MANY_STREAMS)
        wide = self._growth(program, _MANY_STREAMS, _MANY_STREAMS, executions=_MANY_STREAMS)
        per_stream = (wide.peak_bytes - narrow.peak_bytes) / (_MANY_STREAMS - 2)

        def row(name: str, growth: Growth, base: Growth | None = None) -> list[str]:
            cells = [name, f"{growth.seconds:.3f}", f"{growth.peak_bytes / MIB:.1f}"]
            if not base:
                return [*cells, "", ""]
            slower = self.report.at_most(growth.seconds / base.seconds, 11)
            larger = growth.peak_bytes / base.peak_bytes
            # Streams are allowed a cost each, which is stated below.
            judged = f"{larger:.2f}×" if growth is wide else self.report.at_most(larger, 1.5)
            return [*cells, slower, judged]

        size = f"{program.size * _MANY_STREAMS / 1e6:.0f} MB"
        rows = [
            row(f"{size}, 2 streams, 2 processes", few),
            row("Ten times the trace", long, few),
            row(f"{size}, 2 streams, {_MANY_STREAMS} processes", narrow),
            row(f"The same in {_MANY_STREAMS} streams", wide, narrow),
        ]
        self.report.table("One capture", ["Input", "Clock, s", "Peak, MiB", "Time", "Memory"], rows)
        self.report.note(f"Each further stream added {per_stream / 1024:.0f} KiB to the peak.")

    def _growth(self, program: Program, streams: int, processes: int, executions: int) -> Growth:
        runs = [self._feed(program, streams, processes, executions) for _ in range(self.runs)]
        return Growth._make(median(column) for column in zip(*runs))

    def _feed(self, program: Program, streams: int, processes: int, executions: int) -> Growth:
        """In each batch every stream runs one process, and they take turns to send a buffer."""
        positions = itertools.count(1)
        # History would grow with the trace up to its limit, and hide any other growth.
        with Daemon(self.daemon_path, NO_HISTORY) as daemon:
            start = time.perf_counter()
            capture = program.open(daemon, streams)
            for batch in range(0, executions, streams):
                pids = [_FIRST_PID + (batch + cpu) % processes for cpu in range(streams)]
                for pid in pids:
                    program.start(capture, pid, next(positions))
                for buffer, (cpu, pid) in itertools.product(program.buffers, enumerate(pids)):
                    position = next(positions)
                    whose = {"cpu": cpu, "tid": pid, "position": position}
                    marks = {"sideband": position, "trace": position + 1}
                    capture.send("AddAux", buffer, False, format="raw", watermarks=marks, **whose)
            decoded = capture.close()["instructions"]
            growth = Growth(
                time.perf_counter() - start, resident_bytes(daemon.process.pid, peak=True)
            )
        if decoded != program.instructions * executions:
            raise RuntimeError(f"{decoded} of {program.instructions * executions} instructions")
        return growth
