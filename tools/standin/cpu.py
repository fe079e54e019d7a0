"""One CPU: the thread that it runs, and the events that watch it."""

import struct

from . import records
from .clock import LAP_BITS, NEVER, SAMPLE_TICK, SWITCH_IN_TICK, SWITCH_OUT_TICK, Clock
from .driver import TraceDriver
from .events import Event
from .plan import Plan
from .ring import Ring
from .workload import Tasks, Thread, Workload

_IDLE = Thread(0, 0, "swapper")
_INIT = Thread(1, 1, "init")
_SHORTEST_PERIOD = 10_000


class Cpu:
    def __init__(self, number: int, plan: Plan, clock: Clock, workload: Workload, tick: int):
        self.number = number
        self.ring: Ring | None = None
        self.driver: TraceDriver | None = None
        self.thread: Thread | None = None
        self.slice_end = (tick >> LAP_BITS) + 1
        self.traced_ticks = 0
        self._plan, self._clock, self._workload = plan, clock, workload
        self._tasks = Tasks(plan.settings, clock)
        self._is_cpu_wide = plan.options.cpu_wide
        self._tick, self._lap = tick, tick >> LAP_BITS
        self._enabled: set[Event] = set()
        self._truncated: set[int] = set()
        """The threads, or 0 for the CPU, whose trace event the kernel has disabled."""

        self._next_sample = NEVER
        self._sample_period = 0
        if sampler := plan.sampler:
            nanoseconds = 10**9 // sampler.frequency if sampler.frequency else sampler.period
            self._sample_period = clock.ticks(max(nanoseconds, _SHORTEST_PERIOD) / 1e9)
        self._until_sample = self._sample_period

    def next_lap_to_visit(self) -> int:
        lap = min(self.slice_end, -(-self._next_sample >> LAP_BITS))
        if self.thread and self.driver and self.driver.is_active:
            lap = min(lap, self.driver.next_lap_to_visit(self._lap))
        return max(lap, self._lap + 1)

    def visit(self, lap: int) -> None:
        """Takes the sample, makes the switch and handles the full sink that are due at this lap."""
        start = lap << LAP_BITS
        self.run_until(start + SAMPLE_TICK)
        if self._next_sample <= start:
            self._take_sample(start)
        if self.slice_end <= lap:
            self._switch(lap)
        if self.driver and self.driver.is_active:
            self._note_truncation(self.driver.check_limit(lap))

    def run_until(self, tick: int) -> None:
        if self._plan.trace in self._enabled:
            self.traced_ticks += tick - self._tick
        start, end = self._lap, tick >> LAP_BITS
        self._tick, self._lap = tick, end
        thread = self.thread
        if thread is None or start == end:
            return
        first_traced = min(end, max(start, self.driver.first_lap)) if self.driver else end
        if start < first_traced:
            thread.task = self._tasks.at(thread.tid, first_traced - 1)
        if self.driver and first_traced < end:
            task = self._tasks.at(thread.tid, first_traced)
            self.driver.unit.run(thread, task, first_traced, end)
            thread.task = task

    def enable(self, event: Event) -> None:
        if event is self._plan.trace:
            self._truncated.clear()
        elif event not in self._enabled and self._plan.settings.kernel_version == "6.1":
            # In Linux 6.1, enabling a software event stops and restarts the trace event too.
            self._stop_trace()
        self._enabled.add(event)
        self._start_events(self._lap + 1)

    def disable(self, event: Event) -> None:
        self._enabled.discard(event)
        if event is self._plan.trace:
            self._stop_trace()
        elif event is self._plan.sampler:
            self._stop_sampling()

    def report_exit(self, thread: Thread) -> None:
        time = self._clock.perf_time(self._tick)
        self._emit_sideband(records.task(records.EXIT, thread, _INIT, time), thread)

    def emit_for_trace(self, contents: records.Contents) -> bool:
        assert self._plan.trace
        return self._emit(self._plan.trace, contents, self.thread or _IDLE)

    def _is_watched(self, event: Event | None, thread: Thread | None) -> bool:
        is_followed = thread is not None and thread.followed is not None
        return event in self._enabled and (self._is_cpu_wide or is_followed)

    @property
    def _event_owner(self) -> int:
        return self.thread.tid if self.thread and not self._is_cpu_wide else 0

    def _note_truncation(self, is_still_enabled: bool) -> None:
        if not is_still_enabled:
            self._truncated.add(self._event_owner)

    def _start_events(self, lap: int) -> None:
        plan, driver = self._plan, self.driver
        if driver and not driver.is_active and self._is_watched(plan.trace, self.thread):
            if self._event_owner not in self._truncated:
                thread = self.thread or _IDLE
                self._note_truncation(driver.start(thread.pid, thread.tid, lap))
        if self._next_sample == NEVER and self._is_watched(plan.sampler, self.thread):
            self._next_sample = self._tick + self._until_sample

    def _stop_trace(self) -> None:
        if self.driver and self.driver.is_active:
            self._note_truncation(self.driver.stop())

    def _stop_sampling(self) -> None:
        """Remembers what is left of the period, as the kernel's timer does."""
        if self._next_sample != NEVER:
            self._until_sample = max(1, self._next_sample - self._tick)
            self._next_sample = NEVER

    def _take_sample(self, tick: int) -> None:
        period = self._sample_period
        self._next_sample += ((tick - self._next_sample) // period + 1) * period
        event, thread = self._plan.sampler, self.thread
        if not self._plan.settings.takes_samples:
            return
        if event and self.ring and thread and thread.task is not None:
            # The trace of an exit has no room for an interrupt, so the sample is skipped.
            if thread.must_exit and self.slice_end <= self._lap:
                return
            if self.driver:
                self.driver.unit.interrupt()
            origin = event, thread, self._clock.perf_time(self._tick), self.number
            self.ring.write(records.sample(*origin), lambda: records.trailer(*origin))

    def _switch(self, lap: int) -> None:
        leaving = self.thread
        arriving, self.slice_end = self._workload.pick(self.number, leaving, lap)
        if arriving is leaving:
            return
        self.run_until((lap << LAP_BITS) + SWITCH_OUT_TICK)
        self._switch_out(leaving or _IDLE, arriving or _IDLE)
        self.run_until((lap << LAP_BITS) + SWITCH_IN_TICK)
        self.thread = arriving
        self._start_events(lap)
        self._report_switch(arriving or _IDLE, leaving or _IDLE, 0)
        if arriving and arriving.must_exec:
            self._exec(arriving)

    def _switch_out(self, leaving: Thread, arriving: Thread) -> None:
        if self.driver:
            if leaving.must_exit:
                self.driver.unit.exit(leaving)
            self.driver.unit.interrupt()
        if arriving.program == "job":
            self._report_fork(arriving, leaving)
        if self._is_cpu_wide and leaving.must_exit:
            self.report_exit(leaving)
        if self._is_cpu_wide or not leaving.must_exit:
            is_preempted = leaving.program != "ticker" and not leaving.must_exit
            misc = records.MISC_SWITCH_OUT | (records.MISC_PREEMPTED if is_preempted else 0)
            self._report_switch(leaving, arriving, misc)
        if not self._is_cpu_wide:
            self._stop_trace()
            self._stop_sampling()
            if leaving.must_exit:
                self.report_exit(leaving)

    def _exec(self, thread: Thread) -> None:
        thread.must_exec = False
        self._emit_sideband(records.comm(thread, thread.program, records.MISC_EXEC), thread)
        for mapping in records.mappings(thread, self._plan):
            self._emit_sideband(mapping, thread)
        for sibling in thread.threads_to_create:
            self._report_fork(sibling, thread)
            self._workload.wake(self.number, sibling)

    def _report_fork(self, child: Thread, parent: Thread) -> None:
        time = self._clock.perf_time(self._tick)
        self._emit_sideband(records.task(records.FORK, child, parent, time), parent)

    def _report_switch(self, thread: Thread, other: Thread, misc: int) -> None:
        # A command's events are enabled by its exec, after it was switched in.
        if not self._plan.switch_events or thread.must_exec and thread.program != "job":
            return
        if self._is_cpu_wide:
            body = struct.pack("<ii", other.pid, other.tid)
            self._emit_sideband((records.SWITCH_CPU_WIDE, body, misc), thread)
        else:
            self._emit_sideband((records.SWITCH, b"", misc), thread)

    def _emit_sideband(self, contents: records.Contents, thread: Thread) -> None:
        event = self._plan.sideband
        # With -p, the process never calls exec, so `enable_on_exec` stays set. Each child inherits
        # it, and the child's own exec enables the event.
        is_armed = event.enable_on_exec and self._plan.options.pid is not None
        has_run_exec = thread.program == "job" and not thread.must_exec
        is_enabled_by_exec = is_armed and has_run_exec and thread.followed is not None
        if is_enabled_by_exec or self._is_watched(event, thread):
            self._emit(event, contents, thread)

    def _emit(self, event: Event, contents: records.Contents, thread: Thread) -> bool:
        assert self.ring
        kind, body, misc = contents
        trailer = records.trailer(event, thread, self._clock.perf_time(self._tick), self.number)
        return self.ring.write(records.record(kind, body + trailer, misc), lambda: trailer)
