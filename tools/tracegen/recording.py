"""What Linux and `perf record` do: move trace from the units, through sinks, into perf.data.

The records follow the source of Linux and perf 7.2 and 6.1. Both perfs read them and decode their
trace, but they have not been compared with a recording from hardware.

- AUXTRACE names thread -1 when whole CPUs are recorded. With `task` it names the first thread,
  whichever ran, and with `per-thread` the thread of its buffer.
- AUX and ITRACE_START records have a CPU. Others have one only for whole CPUs or with `sample-cpu`.
- ITRACE_START is written each time that an event starts. A followed command starts at its exec,
  with no switch record.
- A followed thread's switch stops or starts the event, unless under `task` the CPU goes straight to
  another followed thread.
- Of the CPUs that share a sink, only the last to stop writes an AUX record, with the trace of all.
- perf 7.2 puts build IDs in MMAP2 records, with no table, and has none for `[vdso]`.
- A record of something that is older than the recording has a trailer of zeros.
- By default, a timestamp comes at the first waypoint after every 10 instructions.
- Trace IDs are in version 1 of the metadata, which both perfs read.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .config import Config, trace_id
from .errors import WriterError
from .frames import BARRIER, format_frames
from .packets import Context, Place
from .perfdata import AuxFlag, Clock, Origin, PerfData
from .unit import TraceUnit

START_TIME = 1000
_IDLE = 0, 0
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
        self._running = {cpu: _IDLE for cpu in self.units}
        self._started: set[int] = set()
        self._disabled: set[int] = set()
        self._first_thread = -1
        self._timestamps_due = dict.fromkeys(self.units, 0)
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

    def launch(self, cpu: int, pid: int) -> None:
        """The command that perf runs is about to call exec on this CPU."""
        if not self.config.follows_tasks:
            self.switch(cpu, pid, pid)
            return
        # Its events are enabled by the exec, when it is already running: there is no switch.
        self.perf.comm(Origin(pid, pid), "perf-exec")
        self._run(cpu, pid, pid)
        self._start([cpu])

    def switch(self, cpu: int, pid: int, tid: int) -> None:
        """Records that the CPU now runs this thread."""
        if self.config.follows_tasks:
            self._switch_followed(cpu, pid, tid)
        else:
            previous = self.sideband(cpu)
            self._run(cpu, pid, tid)
            self.perf.switch(previous, True, pid, tid)
            origin = previous._replace(pid=pid, tid=tid)
            self.perf.switch(origin, False, previous.pid, previous.tid)
        if self.units[cpu].active:
            self.units[cpu].switch_thread(tid)
        self.timestamp()

    def _switch_followed(self, cpu: int, pid: int, tid: int) -> None:
        if self._running[cpu] != _IDLE:
            self.perf.switch(self.sideband(cpu), True)
        # Between tasks that inherited the same events, the kernel leaves those running.
        if not tid or self.config.per_thread:
            self._stop(cpu)
        self._run(cpu, pid, tid)
        if tid:
            self._start([cpu])
            self.perf.switch(self.sideband(cpu), False)

    def exit(self, cpu: int) -> None:
        """The thread on this CPU exits. If perf follows it, its events go first."""
        if self.config.follows_tasks:
            self._stop(cpu)
        self.perf.exit(self.sideband(cpu))
        if self.config.follows_tasks:
            self._running[cpu] = _IDLE
        self.timestamp()

    def is_enabled(self, cpu: int) -> bool:
        """Whether the trace event may run on this CPU now."""
        is_followed = not self.config.follows_tasks or self._running[cpu] != _IDLE
        return is_followed and self._ring_owner(cpu) not in self._disabled

    def begin(self, cpu: int, place: Place, context: Context) -> None:
        if not self.is_enabled(cpu):
            raise WriterError(f"the trace event is not enabled on CPU {cpu}")
        self._start(self.units)
        self.units[cpu].begin(place, context)

    def timestamp_if_due(self, cpu: int) -> None:
        """Call it after a waypoint."""
        period = self.config.timestamp_period
        if period and self.now >= self._timestamps_due[cpu]:
            self._timestamps_due[cpu] = self.now + period
            self.units[cpu].timestamp()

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
        """Stops the events that use this CPU's sink, its own last, and so writes an AUX record."""
        if flags:
            self._start([cpu])
        for other in self._sharing_sink(cpu):
            if other != cpu:
                self._stop(other, flags)
        self._stop(cpu, flags)

    def end_all_buffers(self) -> None:
        """Stops every event in the order of the CPUs, as perf does."""
        for cpu in self.units:
            self._stop(cpu)

    def drain(self) -> None:
        """Copies the finished AUX records out, enables their events again, and ends the round."""
        indexes = list(self._rings) if self.config.per_thread else list(self.units)
        for index, owner in enumerate(indexes):
            ring = self._rings[owner]
            if ring.data:
                cpu, tid = (-1, owner) if self.config.per_thread else (owner, self._first_thread)
                self.perf.auxtrace(ring.data, ring.offset, index, cpu, tid)
                ring.offset += len(ring.data)
                ring.data = b""
        self._disabled.clear()
        self.perf.finished_round()

    def _run(self, cpu: int, pid: int, tid: int) -> None:
        self._running[cpu] = pid, tid
        if self.config.follows_tasks and self._first_thread < 0 and tid:
            self._first_thread = tid

    def _start(self, cpus: Iterable[int]) -> None:
        """The CoreSight driver has an ITRACE_START written each time that its event starts."""
        starting = [cpu for cpu in cpus if cpu not in self._started and self.is_enabled(cpu)]
        if starting:
            time = self.sideband(starting[0]).time
            for cpu in starting:
                self.perf.itrace_start(Origin(*self._running[cpu], time, cpu))
            self._started.update(starting)

    def _stop(self, cpu: int, flags: AuxFlag = AuxFlag.NONE) -> None:
        """Only a sink's last user drains it. The others leave their trace there."""
        if cpu not in self._started:
            return
        self._started.remove(cpu)
        self._reset_units([cpu], announces_start=True)
        cpus = self._sharing_sink(cpu)
        if not self._started.isdisjoint(cpus):
            return
        sink = self._sinks.pop(cpus[0], _Sink())
        data, flags = sink.formatted + sink_bytes(self.config, sink.chunks), flags | sink.flags
        if data or flags or not self.config.framed:  # a TRBE's records always have a flag
            ring = self._rings[self._ring_owner(cpu)]
            self.perf.aux(self.sideband(cpu), ring.offset + len(ring.data), len(data), flags)
            ring.data += data
        if flags & AuxFlag.TRUNCATED:  # the kernel disables the event until perf has read it
            self._disabled.add(self._ring_owner(cpu))

    def _ring_owner(self, cpu: int) -> int:
        return self._running[cpu][1] if self.config.per_thread else cpu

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
