"""What Linux and `perf record` do: move trace from the units, through sinks, into perf.data."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .config import Config, trace_id
from .frames import BARRIER, format_frames
from .packets import Context, Place
from .perfdata import AuxFlag, Clock, Origin, PerfData
from .unit import TraceUnit

START_TIME = 1000
Chunk = tuple[int, bytes]
"""A CPU, and some bytes from its trace unit."""


def sink_bytes(config: Config, chunks: Iterable[Chunk]) -> bytes:
    """What a sink holds after receiving these chunks."""
    if config.framed:
        return format_frames((trace_id(cpu), data) for cpu, data in chunks)
    return b"".join(data for _, data in chunks)


@dataclass
class _Sink:
    """The AUX record being filled."""

    formatted: bytes = b""
    chunks: list[Chunk] = field(default_factory=list)
    flags: AuxFlag = AuxFlag.NONE


@dataclass
class _Ring:
    """The finished AUX records of a CPU or a thread that perf has not copied out yet."""

    offset: int = 0
    data: bytes = b""


class Recording:
    def __init__(self, config: Config, cpus: Iterable[int]) -> None:
        clock = Clock()
        self.config = config
        self.now = START_TIME
        self.units = {cpu: TraceUnit(config, lambda: clock.counter(self.now)) for cpu in cpus}
        self.perf = PerfData(config, self.units, clock)
        self.encoded: list[Chunk] = []
        """Everything that the units wrote, for those who check it; they may clear it."""
        self._running = {cpu: (0, 0) for cpu in self.units}
        self._started: set[int] = set()
        self._sinks: dict[int, _Sink] = defaultdict(_Sink)
        self._rings: dict[int, _Ring] = defaultdict(_Ring)

    def sideband(self, cpu: int) -> Origin:
        """The origin of a sideband record made now, later than all trace so far."""
        self.timestamp()
        self.now += 2
        return Origin(*self._running[cpu], self.now - 1, cpu)

    def timestamp(self) -> None:
        for unit in self.units.values():
            unit.timestamp()

    def switch(self, cpu: int, pid: int, tid: int) -> None:
        """Records that the CPU now runs this thread."""
        previous = self.sideband(cpu)
        if self.config.per_thread and cpu in self._started:
            self.end_buffer(cpu)
        self._running[cpu] = pid, tid
        if previous.tid or not self.config.per_thread:
            self.perf.switch(previous, True, pid, tid)
        if tid or not self.config.per_thread:
            origin = previous._replace(pid=pid, tid=tid)
            self.perf.switch(origin, False, previous.pid, previous.tid)
        if self.units[cpu].active:
            self.units[cpu].switch_thread(tid)
        self.timestamp()

    def begin(self, cpu: int, place: Place, context: Context) -> None:
        if cpu not in self._started:
            self._started.add(cpu)
            self.perf.itrace_start(self.sideband(cpu))
        self.units[cpu].begin(place, context)

    def collect(self, cpu: int) -> int:
        """Moves a unit's bytes to its sink, and returns how many there were."""
        data = self.units[cpu].packets.take()
        if data:
            self._sink(cpu).chunks.append((cpu, data))
            self.encoded.append((cpu, data))
        return len(data)

    def inject(self, cpu: int, data: bytes) -> None:
        """Puts arbitrary bytes in a CPU's stream."""
        self.units[cpu].flush()
        self.collect(cpu)
        self._sink(cpu).chunks.append((cpu, data))

    def barrier(self, cpu: int) -> None:
        """Marks a loss in a framed sink. Trace goes on from a sync point, without Trace On."""
        self._reset_units(self._sharing_sink(cpu), announces_start=False)
        sink = self._sink(cpu)
        sink.formatted += sink_bytes(self.config, sink.chunks) + BARRIER
        sink.chunks.clear()

    def wrap(self, cpu: int) -> None:
        """Loses all that the sink holds, as if newer trace had overwritten it."""
        self._reset_units(self._sharing_sink(cpu), announces_start=False)
        sink = self._sink(cpu)
        sink.chunks.clear()
        sink.formatted = BARRIER if self.config.framed else b""
        sink.flags = AuxFlag.TRUNCATED if self.config.framed else AuxFlag.COLLISION

    def end_buffer(self, cpu: int, flags: AuxFlag = AuxFlag.NONE) -> None:
        """Stops the units that feed this CPU's sink, and writes its AUX record."""
        cpus = self._sharing_sink(cpu)
        self._reset_units(cpus, announces_start=True)
        self._started.difference_update(cpus)
        sink = self._sinks.pop(cpus[0], _Sink())
        data = sink.formatted + sink_bytes(self.config, sink.chunks)
        if data or flags:
            origin = self.sideband(cpu)
            ring = self._rings[origin.tid if self.config.per_thread else cpu]
            self.perf.aux(origin, ring.offset + len(ring.data), len(data), flags | sink.flags)
            ring.data += data

    def end_all_buffers(self) -> None:
        for cpu in self.units:
            self.end_buffer(cpu)

    def drain(self) -> None:
        """Copies the finished AUX records out, and ends the round."""
        indexes = list(self._rings) if self.config.per_thread else list(self.units)
        for owner, ring in self._rings.items():
            if ring.data:
                cpu, tid = (-1, owner) if self.config.per_thread else (owner, -1)
                self.perf.auxtrace(ring.data, ring.offset, indexes.index(owner), cpu, tid)
                ring.offset += len(ring.data)
                ring.data = b""
        self.perf.finished_round()

    def _sharing_sink(self, cpu: int) -> list[int]:
        config = self.config
        shared = config.framed and config.shared_sink and not config.per_thread
        return list(self.units) if shared else [cpu]

    def _sink(self, cpu: int) -> _Sink:
        return self._sinks[self._sharing_sink(cpu)[0]]

    def _reset_units(self, cpus: list[int], announces_start: bool) -> None:
        for cpu in cpus:
            self.units[cpu].reset(announces_start)
            self.collect(cpu)
