"""Writes perf.data files that hold CoreSight trace and its sideband."""

import os
import struct
from collections.abc import Iterable
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple

from .config import Config


class Record(IntEnum):
    MMAP = 1
    COMM = 3
    EXIT = 4
    FORK = 7
    MMAP2 = 10
    AUX = 11
    ITRACE_START = 12
    SWITCH = 14
    SWITCH_CPU_WIDE = 15
    FINISHED_ROUND = 68
    AUXTRACE_INFO = 70
    AUXTRACE = 71
    TIME_CONV = 79


class AuxFlag(IntFlag):
    NONE = 0
    TRUNCATED = 0x1
    OVERWRITE = 0x2
    PARTIAL = 0x4
    COLLISION = 0x8
    RAW = 0x100


class Origin(NamedTuple):
    """The trailer of a kernel record: who was running, when and where."""

    pid: int = 0
    tid: int = 0
    time: int = 0
    cpu: int = 0


class Clock(NamedTuple):
    """TIME_CONV. The default is not the identity, so that a skipped conversion shows."""

    shift: int = 21
    mult: int = 1 << 20
    zero: int = 500

    def counter(self, nanoseconds: int) -> int:
        return (nanoseconds - self.zero << self.shift) // self.mult


KERNEL_NAME = "[kernel.kallsyms]"
HOST_NAME, KERNEL_RELEASE = "traced-host", "6.12.0-traced"

_MISC_KERNEL, _MISC_USER = 1, 2
_MISC_EXEC = _MISC_SWITCH_OUT = 0x2000
_MISC_MMAP_BUILD_ID = 0x4000
_MISC_BUILD_ID_SIZE = 0x8000
_CS_ETM_PMU, _SOFTWARE_PMU = 8, 1
_TRACE_EVENT_ID, _SIDEBAND_EVENT_ID = 1, 2
_HEADER_SIZE, _ATTRIBUTE_SIZE = 104, 128


def _padded(data: bytes, alignment: int) -> bytes:
    return data + bytes(-len(data) % alignment)


def _name(text: str | bytes, alignment: int = 8) -> bytes:
    encoded = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    return _padded(encoded + b"\0", alignment)


def _counted_name(text: str) -> bytes:
    name = _name(text, 64)
    return struct.pack("<I", len(name)) + name


class PerfData:
    """Collects records in the order of the calls; `write` adds the header and features."""

    def __init__(self, config: Config, cpus: Iterable[int], clock: Clock = Clock()) -> None:
        self._config = config
        self._cpus = sorted(cpus)
        self._data = bytearray()
        self._auxtrace_positions: list[int] = []
        self._build_ids: dict[str, bytes] = {}
        self.record(Record.TIME_CONV, struct.pack("<5Q2?6x", *clock, 0, 0, True, False))
        self.record(Record.AUXTRACE_INFO, self._auxtrace_info())

    def record(self, kind: int, body: bytes, misc: int = 0) -> None:
        """Any record, exactly as given."""
        self._data += struct.pack("<IHH", kind, misc, 8 + len(body)) + body

    def kernel_record(self, kind: int, body: bytes, origin: Origin, misc: int = 0) -> None:
        """Any record that ends in a `sample_id` trailer."""
        config = self._config
        # perf itself describes what is older than the recording, with zeros for the first event.
        is_from_perf = origin.time == 0 and kind in (Record.MMAP, Record.MMAP2, Record.COMM)
        is_trace = is_from_perf or kind in (Record.AUX, Record.ITRACE_START)
        trailer = struct.pack("<ii", origin.pid, origin.tid)
        if config.sideband_times:
            trailer += struct.pack("<Q", origin.time)
        if config.aux_has_cpu if is_trace else config.sideband_has_cpu:
            trailer += struct.pack("<I4x", origin.cpu)
        trailer += struct.pack("<Q", _TRACE_EVENT_ID if is_trace else _SIDEBAND_EVENT_ID)
        self.record(kind, body + (bytes(len(trailer)) if is_from_perf else trailer), misc)

    def kernel_mmap(self, text_address: int, size: int, build_id: bytes | None = None) -> None:
        kind, misc = Record.MMAP, _MISC_KERNEL
        body = struct.pack("<iiQQQ", -1, 0, text_address, size, text_address)
        identity, flag = self._identify(KERNEL_NAME, build_id)
        if self._config.buildid_mmap:
            kind, misc, body = Record.MMAP2, misc | flag, body + identity + bytes(8)
        self.kernel_record(kind, body + _name(KERNEL_NAME + "_text"), Origin(), misc)

    def mmap2(
        self,
        origin: Origin,
        start: int,
        size: int,
        offset: int,
        path: str | bytes,
        build_id: bytes | None = None,
    ) -> None:
        read_execute, private = 5, 2
        identity, flag = self._identify(os.fsdecode(path), build_id)
        body = struct.pack("<iiQQQ", origin.pid, origin.tid, start, size, offset)
        body += identity + struct.pack("<II", read_execute, private)
        self.kernel_record(Record.MMAP2, body + _name(path), origin, _MISC_USER | flag)

    def _identify(self, path: str, build_id: bytes | None) -> tuple[bytes, int]:
        """Puts a build ID where this perf does. Returns MMAP2's field for it, and its flag."""
        if build_id and not self._config.buildid_mmap:
            self.build_id(path, build_id)
        elif build_id and path != "[vdso]":  # the kernel reads IDs from files only
            return struct.pack("<B3x20s", min(len(build_id), 20), build_id), _MISC_MMAP_BUILD_ID
        return bytes(24), 0

    def comm(self, origin: Origin, name: str | bytes, is_exec: bool = False) -> None:
        body = struct.pack("<ii", origin.pid, origin.tid) + _name(name)
        self.kernel_record(Record.COMM, body, origin, _MISC_EXEC if is_exec else 0)

    def fork(self, parent: Origin, pid: int, tid: int) -> None:
        body = struct.pack("<iiiiQ", pid, parent.pid, tid, parent.tid, parent.time)
        self.kernel_record(Record.FORK, body, parent)

    def exit(self, origin: Origin, parent_pid: int = 1) -> None:
        body = struct.pack("<iiiiQ", origin.pid, parent_pid, origin.tid, parent_pid, origin.time)
        self.kernel_record(Record.EXIT, body, origin)

    def switch(self, origin: Origin, out: bool, other_pid: int = 0, other_tid: int = 0) -> None:
        """One half of a context switch. Only recordings of whole CPUs name the other thread."""
        misc = _MISC_SWITCH_OUT if out else 0
        if self._config.follows_tasks:
            self.kernel_record(Record.SWITCH, b"", origin, misc)
        else:
            body = struct.pack("<ii", other_pid, other_tid)
            self.kernel_record(Record.SWITCH_CPU_WIDE, body, origin, misc)

    def itrace_start(self, origin: Origin) -> None:
        self.kernel_record(Record.ITRACE_START, struct.pack("<ii", origin.pid, origin.tid), origin)

    def aux(self, origin: Origin, offset: int, size: int, flags: AuxFlag = AuxFlag.NONE) -> None:
        if not self._config.framed:
            flags |= AuxFlag.RAW
        self.kernel_record(Record.AUX, struct.pack("<QQQ", offset, size, flags), origin)

    def auxtrace(self, data: bytes, offset: int, index: int, cpu: int = -1, tid: int = -1) -> None:
        payload = _padded(data, 8)
        self._auxtrace_positions.append(len(self._data))
        reference = len(self._auxtrace_positions)
        body = struct.pack("<QQQIii4x", len(payload), offset, reference, index, tid, cpu)
        self.record(Record.AUXTRACE, body)
        self._data += payload

    def finished_round(self) -> None:
        self.record(Record.FINISHED_ROUND, b"")

    def build_id(self, path: str, build_id: bytes) -> None:
        """An entry in the header's table."""
        self._build_ids[path] = build_id

    def write(self, path: Path) -> None:
        events = self._events()
        ids = b"".join(struct.pack("<Q", event_id) for _, event_id, _ in events)
        attributes = b"".join(
            attribute + struct.pack("<QQ", _HEADER_SIZE + 8 * index, 8)
            for index, (_, _, attribute) in enumerate(events)
        )
        attributes_offset = _HEADER_SIZE + len(ids)
        data_offset = attributes_offset + len(attributes)
        features = self._features(data_offset)

        header = struct.pack("<8sQQ", b"PERFILE2", _HEADER_SIZE, _ATTRIBUTE_SIZE + 16)
        header += struct.pack("<QQ", attributes_offset, len(attributes))
        header += struct.pack("<QQ16x", data_offset, len(self._data))
        header += sum(1 << bit for bit in features).to_bytes(32, "little")

        table = b""
        offset = data_offset + len(self._data) + 16 * len(features)
        for section in features.values():
            table += struct.pack("<QQ", offset, len(section))
            offset += len(section)
        with path.open("wb") as file:
            file.writelines((header, ids, attributes, self._data, table, *features.values()))

    def _auxtrace_info(self) -> bytes:
        coresight, version, snapshot_mode, virtual_counter = 3, 1, 0, 1
        magic = 0x4040404040404040 if self._config.protocol == "etm4" else 0x5050505050505050
        words = [coresight, version, _CS_ETM_PMU << 32 | len(self._cpus), snapshot_mode]
        for cpu in self._cpus:
            parameters = [*self._config.registers(cpu).values(), virtual_counter]
            words += [magic, cpu, len(parameters), *parameters]
        return struct.pack(f"<{len(words)}Q", *words)

    def _events(self) -> list[tuple[str, int, bytes]]:
        """The name, ID and attribute of the trace event and of the sideband event."""
        config = self._config
        ip_tid_identifier = 0x10003
        sample_id_all, exclude_kernel_and_hypervisor = 1 << 18, 0x60
        mmap_comm_task_switch = 1 << 8 | 1 << 9 | 1 << 13 | 1 << 23 | 1 << 24 | 1 << 26
        sideband = mmap_comm_task_switch | config.buildid_mmap << 34

        def attribute(pmu: int, event: int, flags: int, has_cpu: bool) -> bytes:
            period, read_id = 1, 4
            sample_type = ip_tid_identifier | config.sideband_times << 2 | has_cpu << 7
            flags |= (not config.per_thread) << 1  # inherit
            flags |= sample_id_all | (exclude_kernel_and_hypervisor if config.user_only else 0)
            fields = pmu, _ATTRIBUTE_SIZE, event, period, sample_type, read_id, flags
            return _padded(struct.pack("<II5Q", *fields), _ATTRIBUTE_SIZE)

        options = config.timestamps << 28 | config.return_stack << 29
        options |= 1 << 15 if config.vmid else config.context_id << 14
        trace_name = "cs_etm//u" if config.user_only else "cs_etm//"
        dummy = 9
        return [
            (trace_name, _TRACE_EVENT_ID, attribute(_CS_ETM_PMU, options, 0, config.aux_has_cpu)),
            (
                "dummy",
                _SIDEBAND_EVENT_ID,
                attribute(_SOFTWARE_PMU, dummy, sideband, config.sideband_has_cpu),
            ),
        ]

    def _features(self, data_offset: int) -> dict[int, bytes]:
        """The sections after the data, by feature bit, in the order of the file."""
        build_ids = b""
        for path, build_id in self._build_ids.items():
            body = struct.pack("<i20sB3x", -1, build_id, min(len(build_id), 20)) + _name(path, 64)
            misc = _MISC_BUILD_ID_SIZE | (_MISC_KERNEL if path == KERNEL_NAME else _MISC_USER)
            build_ids += struct.pack("<IHH", 0, misc, 8 + len(body)) + body

        descriptions = struct.pack("<II", 2, _ATTRIBUTE_SIZE)
        for name, event_id, attribute in self._events():
            descriptions += attribute + struct.pack("<I", 1) + _counted_name(name)
            descriptions += struct.pack("<Q", event_id)

        pmus = struct.pack("<II", 2, _CS_ETM_PMU) + _counted_name("cs_etm")
        pmus += struct.pack("<I", _SOFTWARE_PMU) + _counted_name("software")

        index = struct.pack("<Q", len(self._auxtrace_positions))
        for position in self._auxtrace_positions:
            index += struct.pack("<QQ", data_offset + position, 48)

        cpu_counts = struct.pack("<II", self._cpus[-1] + 1, len(self._cpus))
        architecture = _counted_name("aarch64")
        sections = {2: build_ids, 3: _counted_name(HOST_NAME), 4: _counted_name(KERNEL_RELEASE)}
        sections |= {6: architecture, 7: cpu_counts, 12: descriptions, 16: pmus, 18: index}
        return {bit: section for bit, section in sections.items() if section}
