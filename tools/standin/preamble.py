"""What perf writes to a pipe before any record of the kernel's."""

import struct
from collections.abc import Iterator

from . import records
from .clock import Clock
from .events import SOFTWARE_EVENTS, Event
from .executable import build_id
from .plan import Plan, legacy_trace_id
from .records import Contents, padded, record
from .settings import VERSIONS
from .sysfs import PMU_TYPE, unit_registers
from .workload import Thread, Workload

_KERNEL_TEXT, _KERNEL_SIZE = 0xFFFF_8000_8001_0000, 0x100_0000


def preamble(plan: Plan, clock: Clock, workload: Workload, argv: list[str]) -> bytes:
    # Every record that perf makes up has a blank trailer, as long as the first event's.
    blank = bytes(32 if plan.events[0].has_cpu else 24)

    def imitate(contents: Contents) -> bytes:
        kind, body, misc = contents
        return record(kind, body + blank, misc)

    tids = opened_threads(plan, workload)
    parts = [struct.pack("<8sQ", b"PERFILE2", 16)]
    parts += (record(records.ATTR, _attribute(plan, event) + _ids(event)) for event in plan.events)
    parts += _features(plan, argv)
    conversion = struct.pack("<5Q2?6x", *clock.conversion, True, True)
    parts += (record(records.TIME_CONV, conversion), _id_index(plan, tids))
    if plan.trace:
        parts.append(_auxtrace_info(plan))
    if not all(event.user_only for event in plan.events):
        parts.append(imitate(_kernel_mapping(plan)))
    for event in plan.events:
        name, first_id = 2, event.ids[event.cpus[0]][0]
        parts.append(record(records.EVENT_UPDATE, _words(name, first_id) + padded(event.name)))
    threads = b"".join(struct.pack("<q16x", tid) for tid in tids)
    parts += (record(records.THREAD_MAP, _words(len(tids)) + threads), _cpu_map(plan.ring_cpus))
    parts += map(imitate, _existing_threads(plan, workload))
    return b"".join(parts)


def opened_threads(plan: Plan, workload: Workload) -> list[int]:
    if plan.options.cpu_wide:
        return [-1]
    tids = [thread.tid for thread in workload.targets] or [0]
    return tids[:1] if plan.options.command else tids


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


def _ids(event: Event) -> bytes:
    return _words(*(number for numbers in event.ids.values() for number in numbers))


def _attribute(plan: Plan, event: Event) -> bytes:
    options, is_trace, is_sideband = plan.options, event is plan.trace, event is plan.sideband
    ip_tid_time_identifier, id_and_lost = 0x10007, 0x14
    sample_type = ip_tid_time_identifier | event.callchains << 5 | event.has_cpu << 7
    sample_type |= bool(event.frequency) << 8
    bits = {
        "disabled": (0, not event.immediate),
        "inherit": (1, plan.is_old_perf or not options.cpu_wide),
        "exclude_kernel": (5, event.user_only),
        "exclude_hv": (6, event.user_only),
        "mmap": (8, is_sideband),
        "comm": (9, is_sideband),
        "freq": (10, bool(event.frequency)),
        "enable_on_exec": (12, event.enable_on_exec),
        "task": (13, is_sideband),
        "sample_id_all": (18, True),
        "exclude_callchain_kernel": (21, event.callchains and options.has("user-callchains")),
        "mmap2": (23, is_sideband),
        "comm_exec": (24, is_sideband),
        "context_switch": (26, is_sideband and plan.switch_events),
        "ksymbol": (29, is_sideband),
        "bpf_event": (30, is_sideband and not options.has("no-bpf-event")),
        "build_id": (34, is_sideband and plan.build_ids),
    }
    flags = sum(is_set << bit for bit, is_set in bits.values())
    size = 128 if plan.is_old_perf else 144
    config = plan.trace_config("config") if is_trace else SOFTWARE_EVENTS[event.source]
    data = struct.pack("<II", PMU_TYPE if is_trace else 1, size)
    data += _words(config, event.frequency or event.period, sample_type, id_and_lost, flags, 0, 0)
    return (data + _words(plan.trace_config("config2") if is_trace else 0)).ljust(size, b"\0")


def _features(plan: Plan, argv: list[str]) -> Iterator[bytes]:
    def number(value: int) -> bytes:
        return struct.pack("<I", value)

    def string(text: str) -> bytes:
        return number(len(padded(text, 64))) + padded(text, 64)

    settings = plan.settings
    events = number(len(plan.events)) + number(len(_attribute(plan, plan.sideband)))
    for event in plan.events:
        ids = _ids(event)
        events += _attribute(plan, event) + number(len(ids) // 8) + string(event.name) + ids
    pmus = number(2) + number(PMU_TYPE) + string("cs_etm") + number(1) + string("software")
    end_mark = 32 if plan.is_old_perf else 35
    features = {
        3: string("stand-in"),
        4: string(VERSIONS[settings.kernel_version]),
        5: string(VERSIONS[settings.version]),
        6: string("aarch64"),
        7: number(settings.cpus) * 2,
        11: number(len(argv)) + b"".join(map(string, argv)),
        12: events,
        16: pmus,
        end_mark: b"",
    }
    for feature, data in features.items():
        data += bytes(0 if plan.is_old_perf else -len(data) % 8)
        yield record(records.FEATURE, _words(feature) + data)


def _id_index(plan: Plan, tids: list[int]) -> bytes:
    entries = [
        struct.pack("<QQqq", number, plan.ring_cpus.index(cpu), cpu, tid)
        for event in plan.events
        for cpu, numbers in event.ids.items()
        for number, tid in zip(numbers, tids)
    ]
    most = (0xFFFF - 16) // 32
    groups = [entries[start : start + most] for start in range(0, len(entries), most)]
    return b"".join(record(records.ID_INDEX, _words(len(g)) + b"".join(g)) for g in groups)


def _auxtrace_info(plan: Plan) -> bytes:
    coresight, snapshot_mode, virtual_counter = 3, int(plan.options.takes_snapshots), 1
    magic = 0x5050505050505050 if plan.settings.sink == "trbe" else 0x4040404040404040
    at_el1, at_el2 = plan.context_id_registers
    configuration = at_el1 << 6 | at_el2 << 7 | plan.timestamps << 11 | at_el2 << 15
    version = 1 if plan.is_old_perf else 2
    words = [coresight, version, PMU_TYPE << 32 | len(plan.cpus), snapshot_mode]
    for cpu in plan.cpus:
        trace_id = legacy_trace_id(cpu if plan.is_old_perf else cpu % 48)
        parameters = [configuration, trace_id, *unit_registers(plan.settings).values()]
        parameters += [] if plan.is_old_perf else [virtual_counter]
        words += [magic, cpu, len(parameters), *parameters]
    return record(records.AUXTRACE_INFO, _words(*words))


def _kernel_mapping(plan: Plan) -> Contents:
    name, span = "[kernel.kallsyms]_text", (_KERNEL_TEXT, _KERNEL_SIZE, _KERNEL_TEXT)
    if plan.build_ids:
        return records.mmap2((-1, 0), span, name, build_id("vmlinux"), records.MISC_KERNEL)
    return records.MMAP, struct.pack("<iiQQQ", -1, 0, *span) + padded(name), records.MISC_KERNEL


def _cpu_map(cpus: list[int]) -> bytes:
    as_list, as_range = 0, 2
    if cpus[-1] - cpus[0] + 1 == len(cpus):
        return record(records.CPU_MAP, struct.pack("<4H", as_range, 0, cpus[0], cpus[-1]))
    body = struct.pack(f"<{2 + len(cpus)}H", as_list, len(cpus), *cpus)
    return record(records.CPU_MAP, body + bytes(-len(body) % 8))


def _existing_threads(plan: Plan, workload: Workload) -> Iterator[Contents]:
    for thread in workload.existing:
        if thread.must_exec:
            yield records.comm(thread, "perf-exec")
        elif plan.options.cpu_wide or thread.followed is not None:
            parent = 1 if thread.pid == thread.tid else thread.pid
            parent_thread = Thread(parent, parent, "")
            yield records.task(records.FORK, thread, parent_thread, 0, records.MISC_EXEC)
            yield records.comm(thread, thread.program)
            if thread.pid == thread.tid:
                yield from records.mappings(thread, plan)
