"""The layouts of the records that the kernel writes, and that perf imitates at the start."""

import struct
from functools import lru_cache

from .events import Event
from .executable import build_id
from .plan import Plan
from .program import LOOP_TOP, MAPPING_SIZE, callers, load_address, return_offset, root_function
from .workload import Thread

MMAP, LOST, COMM, EXIT, FORK, SAMPLE, MMAP2 = 1, 2, 3, 4, 7, 9, 10
AUX, ITRACE_START, SWITCH, SWITCH_CPU_WIDE, HW_ID = 11, 12, 14, 15, 21
ATTR, FINISHED_ROUND, ID_INDEX, AUXTRACE_INFO, AUXTRACE = 64, 68, 69, 70, 71
THREAD_MAP, CPU_MAP, EVENT_UPDATE, TIME_CONV, FEATURE, FINISHED_INIT = 73, 74, 78, 79, 80, 82

TRUNCATED, OVERWRITE, COLLISION, RAW = 0x1, 0x2, 0x8, 0x100

MISC_KERNEL, MISC_USER = 1, 2
MISC_EXEC = MISC_SWITCH_OUT = 0x2000
MISC_BUILD_ID = MISC_PREEMPTED = 0x4000

_USER_CONTEXT = -512 % (1 << 64)
_VDSO_ADDRESS = 0xFFFF_8000_0000

Contents = tuple[int, bytes, int]
"""A record's type, body and `misc`, without the trailer."""


def record(kind: int, body: bytes = b"", misc: int = 0) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def padded(text: str, alignment: int = 8) -> bytes:
    data = text.encode(errors="surrogateescape")
    return data + bytes(alignment - len(data) % alignment)


def trailer(event: Event, thread: Thread, time: int, cpu: int) -> bytes:
    identifier = event.ids[cpu][thread.followed or 0]
    if event.has_cpu:
        return struct.pack("<iiQQQ", thread.pid, thread.tid, time, cpu, identifier)
    return struct.pack("<iiQQ", thread.pid, thread.tid, time, identifier)


def comm(thread: Thread, name: str, misc: int = 0) -> Contents:
    return COMM, struct.pack("<ii", thread.pid, thread.tid) + padded(name), misc


def task(kind: int, thread: Thread, parent: Thread, time: int, misc: int = 0) -> Contents:
    return kind, struct.pack("<iiiiQ", thread.pid, parent.pid, thread.tid, parent.tid, time), misc


def mmap2(
    ids: tuple[int, int], span: tuple[int, int, int], name: str, build: bytes | None, misc: int
) -> Contents:
    """`span` is the start, size and offset."""
    read_execute, private = 5, 2
    body = struct.pack("<iiQQQ", *ids, *span)
    body += struct.pack("<B3x20s", len(build), build) if build else bytes(24)
    body += struct.pack("<II", read_execute, private) + padded(name)
    return MMAP2, body, misc | (MISC_BUILD_ID if build else 0)


def mappings(thread: Thread, plan: Plan) -> list[Contents]:
    ids, path = (thread.pid, thread.tid), str(plan.directory / "bin" / thread.program)
    build = build_id(thread.program) if plan.build_ids else None
    return [
        mmap2(ids, (load_address(thread.pid), MAPPING_SIZE, 0), path, build, MISC_USER),
        mmap2(ids, (_VDSO_ADDRESS, 0x1000, 0), "[vdso]", None, MISC_USER),
    ]


@lru_cache(maxsize=4096)
def _callchain(pid: int, tid: int, task: int) -> bytes:
    returns = map(return_offset, callers("serve", task, root_function(pid, tid)))
    chain = [_USER_CONTEXT, *(load_address(pid) + offset for offset in (LOOP_TOP, *returns))]
    return struct.pack(f"<{1 + len(chain)}Q", len(chain), *chain)


def sample(event: Event, thread: Thread, time: int, cpu: int) -> bytes:
    """A sample of a thread that is between two laps."""
    identifier, ip = event.ids[cpu][thread.followed or 0], load_address(thread.pid) + LOOP_TOP
    body = struct.pack("<QQiiQ", identifier, ip, thread.pid, thread.tid, time)
    if event.has_cpu:
        body += struct.pack("<Q", cpu)
    if event.frequency:
        body += struct.pack("<Q", 10**9 // event.frequency)
    if event.callchains:
        body += _callchain(thread.pid, thread.tid, thread.task)
    return record(SAMPLE, body, MISC_USER)
