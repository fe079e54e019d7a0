"""All the CPUs, run lazily and in time order up to the moment that perf asks about."""

import heapq
from collections.abc import Callable

from .clock import LAP_BITS, NEVER, RESUME_TICK, Clock
from .cpu import Cpu
from .driver import TraceDriver
from .events import Event
from .plan import Plan
from .ring import Ring, SnapshotRing
from .sinks import Etr, EtrPort, Trbe
from .truth import Truth
from .workload import Workload

_SYSTEM_CALL_SECONDS = 15e-6


class Kernel:
    def __init__(self, plan: Plan, clock: Clock, workload: Workload, truth: Truth) -> None:
        self._plan, self._clock, self._workload = plan, clock, workload
        self.tick = clock.now()
        self.has_woken_perf = False
        settings = plan.settings
        self.cpus = [Cpu(n, plan, clock, workload, self.tick) for n in range(settings.cpus)]
        self._visits: list[tuple[int, int]] = []
        self._next_visits = [NEVER] * settings.cpus
        etrs: dict[str, Etr] = {}
        for cpu in self.cpus:
            self._schedule(cpu)
            if cpu.number not in plan.ring_cpus:
                continue
            aux_size = plan.options.aux_size
            kind = SnapshotRing if plan.options.takes_snapshots else Ring
            cpu.ring = ring = kind(plan.options.data_size, aux_size, truth, self._wake_perf)
            if cpu.number in plan.trace_ids:
                sink: Trbe | EtrPort = Trbe(ring)
                if settings.sink == "etr":
                    etr = etrs.setdefault(settings.sink_of(cpu.number), Etr(aux_size, truth))
                    sink = EtrPort(ring, etr, plan.trace_ids[cpu.number])
                cpu.driver = TraceDriver(cpu.number, plan, ring, sink, cpu.emit_for_trace, truth)

    def run_one_lap(self) -> None:
        """Waits until every CPU has had a chance to switch."""
        tick = ((self.tick >> LAP_BITS) + 1 << LAP_BITS) + RESUME_TICK
        self._clock.sleep_until(tick)
        self._run_until(tick)

    def catch_up(self) -> None:
        self._run_until(self._clock.now())

    def enable(self, event: Event, cpu: int) -> None:
        self._call(self.cpus[cpu], lambda cpu: cpu.enable(event))

    def enable_at_once(self, events: list[Event]) -> None:
        """Enables events in no time, as when they are opened enabled or an exec enables them."""
        for event in events:
            for cpu in event.cpus:
                self.cpus[cpu].run_until(self.tick)
                self.cpus[cpu].enable(event)
                self._schedule(self.cpus[cpu])

    def disable(self, event: Event, cpu: int) -> None:
        self._call(self.cpus[cpu], lambda cpu: cpu.disable(event))

    def end_process(self, pid: int) -> None:
        self.catch_up()
        for thread in self._workload.remove_waiting(pid):
            self._call(self.cpus[self._plan.settings.busy[0]], lambda c: c.report_exit(thread))
        for cpu in self.cpus:
            if cpu.thread and cpu.thread.pid == pid:
                cpu.thread.must_exit = True
                cpu.slice_end = (self.tick >> LAP_BITS) + 1
                self._schedule(cpu)
        self.run_one_lap()

    def traced_seconds(self) -> float:
        for cpu in self.cpus:
            cpu.run_until(self.tick)
        ticks = sum(cpu.traced_ticks for cpu in self.cpus)
        return self._clock.seconds(ticks / len(self._plan.cpus))

    def _call(self, cpu: Cpu, action: Callable[[Cpu], None]) -> None:
        """Acts on a CPU as a system call would. It takes time, so no two CPUs stop at once."""
        self._run_until(self.tick + max(1, self._clock.ticks(_SYSTEM_CALL_SECONDS)))
        cpu.run_until(self.tick)
        action(cpu)
        self._schedule(cpu)

    def _run_until(self, tick: int) -> None:
        lap = tick >> LAP_BITS
        while self._visits and self._visits[0][0] <= lap:
            due, number = heapq.heappop(self._visits)
            if due == self._next_visits[number]:
                self.cpus[number].visit(due)
                self._schedule(self.cpus[number])
        self.tick = max(self.tick, tick, (lap << LAP_BITS) + RESUME_TICK)

    def _schedule(self, cpu: Cpu) -> None:
        lap = cpu.next_lap_to_visit()
        if lap != self._next_visits[cpu.number]:
            self._next_visits[cpu.number] = lap
            if lap < NEVER >> LAP_BITS:
                heapq.heappush(self._visits, (lap, cpu.number))

    def _wake_perf(self) -> None:
        self.has_woken_perf = True
