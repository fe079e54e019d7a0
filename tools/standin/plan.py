"""What perf and the drivers make of a command line: which events are opened, where and how."""

import errno
from pathlib import Path

from .errors import Refusal, not_modelled, system_error
from .events import Event, parse_events, read_formats
from .options import PAGE_SIZE, Options
from .settings import Settings
from .sysfs import PMU_DIRECTORY, sink_id

_MAX_FREQUENCY = 100_000
_TRACE_IDS = range(1, 0x70)
_NO_PERMISSION = """\
Error:
{}Access to performance monitoring and observability operations is limited.
Consider adjusting /proc/sys/kernel/perf_event_paranoid setting to open
access to performance monitoring and observability operations for processes
without CAP_PERFMON, CAP_SYS_PTRACE or CAP_SYS_ADMIN Linux capability.
perf_event_paranoid setting is 2:{}"""


def legacy_trace_id(cpu: int) -> int:
    return 0x10 + 2 * cpu


class Plan:
    def __init__(self, options: Options, settings: Settings, directory: Path) -> None:
        self.options, self.settings, self.directory = options, settings, directory
        self.is_old_perf = settings.version == "6.1"
        self._pmu = directory / "sys" / PMU_DIRECTORY
        self.events = parse_events(options, self._pmu, settings.version)
        self.cpus = options.cpus or list(range(settings.cpus))
        if self.cpus[-1] >= settings.cpus:
            raise not_modelled("a CPU that is not online")
        traces = [event for event in self.events if event.source == "cs_etm"]
        samplers = [event for event in self.events if event.source.endswith("-clock")]
        if len(traces) > 1:
            raise system_error("There may be only one cs_etm event", errno.EINVAL)
        if len(samplers) > 1:
            raise not_modelled("several sampling events")
        self.trace = traces[0] if traces else None
        self.sampler = samplers[0] if samplers else None
        if options.takes_snapshots and not self.trace:
            raise not_modelled("snapshots without a trace event")
        options.aux_size = min(options.aux_size, settings.largest_buffer or options.aux_size)
        self.build_ids = options.has("buildid-mmap", not self.is_old_perf)
        self.switch_events = options.has("switch-events", self.trace is not None)
        self.trace_ids: dict[int, int] = {}
        if self.trace:
            self._configure_trace(self.trace)
        self.sideband = self._sideband_event()
        self._place_events()

    @property
    def ring_cpus(self) -> list[int]:
        return self.sideband.cpus

    def trace_config(self, word: str) -> int:
        """A word of the trace event's attribute, such as `config2`."""
        formats = read_formats(self._pmu)
        config = 0
        for term, value in self.trace.terms.items() if self.trace else ():
            if formats[term][0] == word:
                config |= value << formats[term][1]
        return config

    @property
    def timestamps(self) -> bool:
        return bool(self.trace and self.trace.terms["timestamp"])

    @property
    def context_id_registers(self) -> tuple[bool, bool]:
        """Whether CONTEXTIDR_EL1 and CONTEXTIDR_EL2 are asked for."""
        config = self.trace_config("config")
        return bool(config & 1 << 14), bool(config & 1 << 15)

    def open(self, threads: int) -> None:
        """Fails as opening the events and mapping their rings would, or gives out the IDs."""
        if not self.settings.permitted:
            raise self._permission_error()
        if self.sampler and (self.sampler.frequency or 0) > _MAX_FREQUENCY:
            raise Refusal(f"Error:\nInvalid event ({self.sampler.name})", 255)
        if self.trace:
            self._build_paths(self.trace)
        next_id = 100
        for event in self.events:
            for cpu in event.cpus:
                event.ids[cpu] = range(next_id, next_id + threads)
                next_id += threads

    def _configure_trace(self, trace: Event) -> None:
        self.events.remove(trace)
        self.events.insert(0, trace)
        if trace.sink:
            path = self._pmu / "sinks" / trace.sink
            if not path.exists():
                raise self._unknown_sink_error(trace)
            trace.terms.setdefault("sinkid", int(path.read_text(), 16))
        # perf 6.1 overrides a user who turns these off.
        if self.is_old_perf:
            trace.terms["timestamp"] = 1
            if not any(self.context_id_registers):
                trace.terms["contextid"] = 1
        trace.terms.setdefault("timestamp", 1)
        if ("contextid2" if self.settings.kernel_at_el2 else "contextid1") not in trace.terms:
            trace.terms.setdefault("contextid", 1)
        if self.context_id_registers[1] and not self.settings.kernel_at_el2:
            raise not_modelled("contextid2 with the kernel at EL1")

    def _sideband_event(self) -> Event:
        options, event = self.options, self.events[0]
        needs_dummy = options.starts_disabled or options.cpu_wide
        if self.trace or needs_dummy and event.source != "dummy":
            is_user_only = self.trace is not None or not self.is_old_perf
            name = "dummy:u" if is_user_only else "dummy:HG"
            event = Event("dummy", name, is_user_only or options.has("all-user"))
            self.events.append(event)
        event.immediate = options.cpu_wide
        # perf sets this even for a running process, which may never exec.
        event.enable_on_exec = options.starts_disabled and not options.cpu_wide
        return event

    def _place_events(self) -> None:
        options = self.options
        for event in self.events:
            event.cpus = self.cpus
            event.has_cpu = options.cpu_wide or options.has("sample-cpu") or event is self.trace
            if options.command and not options.cpu_wide and not options.starts_disabled:
                event.enable_on_exec = True
        if not self.is_old_perf and (self.trace or self.sampler):
            self.sideband.cpus = list(range(self.settings.cpus))

    def _build_paths(self, trace: Event) -> None:
        settings = self.settings
        sinks = {sink_id(settings.sink_of(cpu)) for cpu in range(settings.cpus)}
        chosen = trace.terms.get("sinkid")
        used: dict[str, set[int]] = {}
        if settings.sink == "trbe" and self.options.aux_size < 2 * PAGE_SIZE:
            raise self._mmap_error()
        for cpu in trace.cpus:
            sink = settings.sink_of(cpu)
            taken = used.setdefault(sink, set())
            free = [number for number in _TRACE_IDS if number not in taken]
            if not free or chosen in sinks and chosen != sink_id(sink):
                raise self._mmap_error()
            is_legacy = settings.kernel_version == "6.1" or legacy_trace_id(cpu) in free
            self.trace_ids[cpu] = legacy_trace_id(cpu) if is_legacy else free[0]
            taken.add(self.trace_ids[cpu])

    def _mmap_error(self) -> Refusal:
        reason = " with 12 ({})" if self.is_old_perf else ": {}"
        message = "failed to mmap" + reason.format("Cannot allocate memory")
        return system_error(message, errno.ENOMEM)

    def _unknown_sink_error(self, trace: Event) -> Refusal:
        subject = f'sink "{trace.sink}" on event {trace.name}'
        if self.is_old_perf:
            return Refusal(f"failed to set {subject} with 2 (No such file or directory)", 255)
        return Refusal(f"Couldn't find {subject}\nMissing kernel or device support?", 255)

    def _permission_error(self) -> Refusal:
        if self.is_old_perf:
            return Refusal(_NO_PERMISSION.format("", ""), 255)
        name, pmu = self.events[0].name, "cs_etm" if self.trace else "software"
        before = f"Failure to open event '{name}' on PMU '{pmu}' which will be removed.\n"
        after = "\nError:\nFailure to open any events for recording."
        return Refusal(_NO_PERMISSION.format(before, after), 255)
