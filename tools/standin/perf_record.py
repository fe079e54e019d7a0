"""The main loop of `perf record`."""

import os
import random
import select
import signal
import struct
import sys
import time
from types import FrameType
from typing import NoReturn

from . import records
from .clock import Clock
from .control import Control
from .cpu import Cpu
from .errors import Refusal
from .events import Event
from .kernel import Kernel
from .plan import Plan
from .preamble import opened_threads, preamble
from .target import Child, watch_process
from .truth import Command, Truth
from .workload import Workload

_POLL_MILLISECONDS = 10
# perf reads commands only when it has found all rings empty. This perf is so slow that they would
# never be empty, so the simulation catches up only after a write that blocked for this long.
_BLOCKED_SECONDS = 0.002


class PerfRecord:
    def __init__(self, plan: Plan, clock: Clock, truth: Truth) -> None:
        self._plan, self._clock, self._truth = plan, clock, truth
        options = plan.options
        self._control = Control(options.control) if options.control else None
        self._command_log = (plan.directory / "commands").open("w")
        self._child = Child(options.command) if options.command else None
        pid = self._child.pid if self._child else options.pid
        self._process = None if pid is None else watch_process(pid)
        target = None if options.cpu_wide else pid
        self._workload = Workload(plan.settings, clock, target, self._child is not None)
        tids = opened_threads(plan, self._workload)
        self._first_tid = tids[0]
        plan.open(len(tids))
        self._kernel = Kernel(plan, clock, self._workload, truth)
        self._started = time.monotonic()
        self._poller = select.poll()
        for descriptor in self._process, self._control.descriptor if self._control else None:
            if descriptor is not None:
                self._poller.register(descriptor, select.POLLIN)
        self._is_done = self._owes_snapshot = False
        self._signal = self._wakeups = 0

    def run(self) -> int:
        """Returns the exit status, or the negated number of the signal that perf dies of."""
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, self._on_signal)
        try:
            self._start()
            self._loop()
            if self._plan.options.snapshots_at_exit:
                self._begin_snapshot()
                self._finish_snapshot()
            self._say(f"[ perf record: Woken up {self._wakeups} times to write data ]")
            if not self._plan.is_old_perf:
                self._disable()
            self._read_rings()
        finally:
            self._truth.seconds = self._elapsed
            self._truth.traced_seconds = self._kernel.traced_seconds()
        status = self._child.finish() if self._child else 0
        megabytes = 0 if self._plan.is_old_perf else self._truth.bytes_written / (1 << 20)
        self._say(f"[ perf record: Captured and wrote {megabytes:.3f} MB - ]")
        return -self._signal if self._signal and status >= 0 else status

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def _follows_command(self) -> bool:
        return self._child is not None and not self._plan.options.cpu_wide

    def _say(self, message: str) -> None:
        if not self._plan.options.has("quiet"):
            print(message, file=sys.stderr)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._is_done, self._signal = True, number

    def _start(self) -> None:
        plan, options = self._plan, self._plan.options
        first_records = preamble(plan, self._clock, self._workload, self._truth.argv)
        if self._follows_command:
            self._kernel.enable_at_once([event for event in plan.events if event.enable_on_exec])
        self._kernel.run_one_lap()
        self._kernel.enable_at_once([event for event in plan.events if event.immediate])
        self._write(first_records)
        if not self._follows_command and not options.starts_disabled:
            self._enable()
        if self._child and (reason := self._child.release()):
            names = ",".join(event.name for event in plan.events if event.source != "dummy")
            workload = f"the '{options.command[0]}' workload"
            raise Refusal(f"Failed to collect '{names}' for {workload}: {reason}", 255)
        if options.starts_disabled:
            self._say("Events disabled")
        self._write(records.record(records.FINISHED_INIT))

    def _loop(self) -> None:
        has_disabled = False
        while True:
            self._die_if_due()
            has_found = self._read_rings()
            if self._owes_snapshot:
                self._finish_snapshot()
            if not has_found:
                if self._is_done:
                    return
                # perf notices commands only here, when it has found no record in any ring.
                if control_events := self._poll():
                    self._process_control(control_events)
            if self._is_done and not has_disabled and not self._follows_command:
                self._disable()
                has_disabled = True

    def _poll(self) -> int:
        """Sleeps until something wakes perf. The result is the control descriptor's events."""
        while True:
            timeout = 0 if self._kernel.has_woken_perf else _POLL_MILLISECONDS
            ready = dict(self._poller.poll(timeout))
            self._kernel.catch_up()
            self._die_if_due()
            if ready or self._kernel.has_woken_perf or self._is_done:
                break
        self._kernel.has_woken_perf = False
        self._wakeups += 1
        if self._process in ready:
            if self._workload.targets:
                self._kernel.end_process(self._workload.targets[0].pid)
            self._is_done = True
        return ready.get(self._control.descriptor, 0) if self._control else 0

    def _process_control(self, events: int) -> None:
        assert self._control
        if events & select.POLLIN and (command := self._control.read_command()):
            self._truth.commands.append(Command(self._elapsed, command))
            if self._obey(command):
                self._control.acknowledge()
            print(command, file=self._command_log, flush=True)
        # perf goes on recording, and forgets any command that is still in the pipe.
        if events & (select.POLLHUP | select.POLLERR | select.POLLNVAL):
            self._poller.unregister(self._control.descriptor)

    def _obey(self, command: str) -> bool:
        """Returns whether to acknowledge it, as perf does even on failure."""
        for verb, act in ("enable", self._enable), ("disable", self._disable):
            if command == verb:
                act()
                self._say(f"Events {verb}d")
            elif command.startswith(f"{verb} "):
                name = command.removeprefix(f"{verb} ")
                if any(event.name == name for event in self._plan.events):
                    act(name)
                    self._say(f"Event {name} {verb}d")
                else:
                    self._say(f"failed: can't find '{name}' event")
            elif command.startswith(verb):
                self._say("failed: wrong command")
        if command.startswith("evlist"):
            print(*(event.name for event in self._plan.events), sep="\n", file=sys.stderr)
        if command.startswith("snapshot") and self._plan.options.takes_snapshots:
            self._begin_snapshot()
        self._is_done |= command.startswith("stop")
        return command.startswith(("enable", "disable", "evlist", "snapshot", "stop", "ping"))

    def _begin_snapshot(self) -> None:
        assert self._plan.trace
        self._set_enabled([self._plan.trace], False)
        self._owes_snapshot = True

    def _finish_snapshot(self) -> None:
        """No FINISHED_ROUND follows the trace. Tracing comes on even if it was off before."""
        assert self._plan.trace
        self._owes_snapshot = False
        for index, number in enumerate(self._plan.ring_cpus):
            cpu = self._kernel.cpus[number]
            if cpu.ring and cpu.ring.aux_head != cpu.ring.aux_tail:
                self._read_trace(cpu, index)
        self._set_enabled([self._plan.trace], True)

    def _named(self, name: str | None) -> list[Event]:
        """The events of that name, or all for None. A dummy event cannot be chosen by name."""
        events = self._plan.events
        return [e for e in events if name is None or e.name == name and e.source != "dummy"]

    def _enable(self, name: str | None = None) -> None:
        self._set_enabled(self._named(name), True)

    def _disable(self, name: str | None = None) -> None:
        events = [event for event in self._named(name) if not event.disabled]
        self._set_enabled([event for event in events if not event.immediate], False)
        self._set_enabled([event for event in events if event.immediate], False)

    def _set_enabled(self, events: list[Event], is_enabled: bool) -> None:
        call = self._kernel.enable if is_enabled else self._kernel.disable
        self._kernel.catch_up()
        for cpu in self._plan.ring_cpus:
            for event in events:
                if cpu in event.ids:
                    call(event, cpu)
        for event in events:
            event.disabled = not is_enabled
        self._clock.sleep_until(self._kernel.tick)

    def _read_rings(self) -> bool:
        """Reads each ring once. Returns whether it found a record; trace does not count."""
        written, has_found = self._truth.bytes_written, False
        for index, number in enumerate(self._plan.ring_cpus):
            cpu = self._kernel.cpus[number]
            assert cpu.ring
            if data := cpu.ring.take_records():
                self._write(data)
                cpu.ring.release_records(len(data))
                has_found = True
            if cpu.ring.aux_head != cpu.ring.aux_tail and not cpu.ring.overwrites:
                self._read_trace(cpu, index)
        if self._truth.bytes_written != written:
            self._write(records.record(records.FINISHED_ROUND))
        return has_found

    def _read_trace(self, cpu: Cpu, index: int) -> None:
        ring, event = cpu.ring, self._plan.trace
        assert ring and event
        trace, instructions = ring.take_trace()
        payload = trace + bytes(-len(trace) % 8)
        fields = len(payload), ring.aux_tail, random.getrandbits(63), index, self._first_tid
        header = records.record(records.AUXTRACE, struct.pack("<QQQIii4x", *fields, cpu.number))
        death = self._plan.settings.death
        if death and death.mid_record and self._elapsed >= death.after:
            self._write(header + payload[: len(payload) // 2])
            self._die()
        self._write(header + payload)
        self._truth.instructions.update(instructions)
        self._truth.trace_bytes += len(payload)
        ring.aux_tail += len(trace)
        # perf cannot tell whether the kernel disabled the event, so it always enables it.
        if not event.disabled:
            self._kernel.enable(event, cpu.number)

    def _write(self, data: bytes) -> None:
        began = time.monotonic()
        view = memoryview(data)
        while view:
            size = os.write(1, view)
            self._truth.bytes_written += size
            view = view[size:]
        if time.monotonic() - began > _BLOCKED_SECONDS:
            self._kernel.catch_up()

    def _die_if_due(self) -> None:
        death = self._plan.settings.death
        if death and not death.mid_record and self._elapsed >= death.after:
            self._die()

    def _die(self) -> NoReturn:
        death = self._plan.settings.death
        assert death
        raise Refusal(death.message, -death.signal if death.signal else death.status)
