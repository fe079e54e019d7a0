"""The trace event on one CPU, as the perf core and the CoreSight drivers run it."""

import struct
from collections.abc import Callable

from . import records
from .clock import BLOCK_LAPS, LAP_BYTES, NEVER
from .plan import Plan
from .ring import Ring, decodable
from .sinks import TRBE_LEAST_ROOM, Drained, EtrPort, Trbe
from .sysfs import sink_id
from .truth import Truth
from .unit import TraceUnit

Emit = Callable[[records.Contents], bool]
"""Writes a record of the trace event, and says whether it fitted."""


class TraceDriver:
    def __init__(
        self, cpu: int, plan: Plan, ring: Ring, sink: Trbe | EtrPort, emit: Emit, truth: Truth
    ) -> None:
        settings = plan.settings
        self._ring, self._sink, self._emit, self._truth = ring, sink, emit, truth
        registers = plan.context_id_registers if settings.context_ids else (False, False)
        self.unit = TraceUnit(plan, sink, registers)
        self.first_lap = NEVER
        """The first lap that is traced since the event started, or NEVER while it is stopped."""
        self._hardware_id: int | None = None
        if settings.kernel_version != "6.1":
            minor_version, sink_hash = 1, sink_id(settings.sink_of(cpu))
            self._hardware_id = minor_version << 56 | sink_hash << 8 | plan.trace_ids[cpu]

    @property
    def is_active(self) -> bool:
        return self.first_lap != NEVER

    def start(self, pid: int, tid: int, lap: int) -> bool:
        """Returns false if the kernel had to disable the event. So do `stop` and `check_limit`."""
        # Other drivers write ITRACE_START only once, but CoreSight's writes it at every start.
        self._emit((records.ITRACE_START, struct.pack("<ii", pid, tid), 0))
        if not self._start_sink(lap):
            return False
        if self._hardware_id is not None:
            self._emit((records.HW_ID, struct.pack("<Q", self._hardware_id), 0))
            self._hardware_id = None
        return True

    def stop(self) -> bool:
        self.unit.interrupt()
        self.first_lap = NEVER
        return self._publish(self._sink.stop())

    def check_limit(self, lap: int) -> bool:
        """A TRBE that is full interrupts, and misses what runs until it has been restarted."""
        if self._sink.room >= TRBE_LEAST_ROOM or not isinstance(self._sink, Trbe):
            return True
        self._truth.collisions += 1
        self._sink.fill()
        self.first_lap = NEVER
        self._publish(self._sink.stop()._replace(flags=records.RAW | records.COLLISION))
        return self._start_sink(lap + 1)

    def next_lap_to_visit(self, lap: int) -> int:
        """How far one step may go: to the block's end, or to where the sink may be full."""
        lap = max(lap, self.first_lap)
        laps_that_fit = 1 + (self._sink.room - TRBE_LEAST_ROOM) // LAP_BYTES
        return lap + max(1, min(BLOCK_LAPS - lap % BLOCK_LAPS, laps_that_fit))

    def _start_sink(self, lap: int) -> bool:
        if not self._ring.aux_room:
            return self._disable()
        if not self._sink.start():
            flags = self._sink.format_flag | records.TRUNCATED
            return self._publish(self._sink.stop()._replace(flags=flags))
        self.unit.reset()
        self.first_lap = lap
        return True

    def _publish(self, drained: Drained) -> bool:
        trace, flags, stretches = drained
        # Linux also writes a TRBE's empty records. The agent must not depend on those.
        if trace or flags & ~records.RAW:
            offset = self._ring.aux_head
            if self._ring.overwrites:  # the record then gives the end of its trace
                offset, flags = offset + len(trace), flags | records.OVERWRITE
            if not self._emit((records.AUX, struct.pack("<QQQ", offset, len(trace), flags), 0)):
                self._truth.lost_instructions += decodable(stretches).total()
                stretches = []
            self._ring.write_trace(trace, stretches)
        return self._disable() if flags & records.TRUNCATED else True

    def _disable(self) -> bool:
        self._truth.truncations += 1
        self._ring.wake()
        return False
