"""Takes a perf.data file apart, and writes it again in the other forms that recordings have."""

import copy
import struct
import subprocess

from tracegen.perfdata import Record

LOST, SAMPLE, KSYMBOL, TEXT_POKE, HW_ID = 2, 9, 17, 20, 21
ATTRIBUTE, TRACING_DATA, BUILD_ID, FEATURE = 64, 66, 67, 80
BUILD_IDS, FIRST_MAPS = 2, 134
HAS_BUILD_ID = 1 << 14


def record(kind, body, misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def kind_of(data):
    return struct.unpack_from("<I", data)[0]


def padded(data):
    return data + bytes(-len(data) % 8)


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def sample_record(origin, rest=b"", event_id=2):
    """A sample of one of the writer's per-CPU events. `rest` is what follows its CPU."""
    head = struct.pack("<QQiiQI4x", event_id, 0, origin.pid, origin.tid, origin.time, origin.cpu)
    return record(SAMPLE, head + rest)


def build_id_entry(path, build_id, mode=2):
    """With no size, as simpleperf and old versions of perf write it."""
    return record(0, struct.pack("<i24s", -1, build_id) + padded(path.encode() + b"\0"), mode)


def renamed(mapping, path):
    """One of the writer's per-CPU MMAP2 records, with another path."""
    return record(Record.MMAP2, mapping[8:72] + padded(path + b"\0") + mapping[-32:], misc=2)


def split_records(data):
    """Each with its payload, if it has one."""
    records, offset = [], 0
    while offset < len(data):
        kind, _, size = struct.unpack_from("<IHH", data, offset)
        if kind == Record.AUXTRACE:
            size += struct.unpack_from("<Q", data, offset + 8)[0]
        end = offset + size
        records.append(data[offset:end])
        offset = end
    return records


class PerfFile:
    def __init__(self, data):
        def section(at):
            offset, size = struct.unpack_from("<QQ", data, at)
            return data[offset:][:size]

        entry_size, table, table_size, start, size = struct.unpack_from("<5Q", data, 16)
        self.events = [
            (data[at:][: entry_size - 16], section(at + entry_size - 16))
            for at in range(table, table + table_size, entry_size)
        ]
        self.records = split_records(section(40))
        mask = int.from_bytes(data[72:104], "little")
        bits = [bit for bit in range(256) if mask >> bit & 1]
        self.features = {bit: section(start + size + 16 * i) for i, bit in enumerate(bits)}
        self.features.pop(18, None)  # the index of the copies, which would go stale

    def index(self, kind):
        return [kind_of(data) for data in self.records].index(kind)

    def changed(self, records):
        other = copy.deepcopy(self)
        other.records = list(records)
        return other

    def mapped(self, kind, change):
        """With each record of one kind replaced by the records that `change` gives for it."""
        lists = (change(data) if kind_of(data) == kind else [data] for data in self.records)
        return self.changed(data for records in lists for data in records)

    def as_file(self):
        ids = b"".join(ids for _, ids in self.events)
        table, offset = b"", 104
        for attribute, event_ids in self.events:
            table += attribute + struct.pack("<QQ", offset, len(event_ids))
            offset += len(event_ids)
        data = b"".join(self.records)
        header = struct.pack("<8sQQ", b"PERFILE2", 104, len(table) // len(self.events))
        header += struct.pack("<4Q16x", offset, len(table), offset + len(table), len(data))
        header += sum(1 << bit for bit in self.features).to_bytes(32, "little")
        sections = [self.features[bit] for bit in sorted(self.features)]
        places, offset = b"", offset + len(table) + len(data) + 16 * len(sections)
        for section in sections:
            places += struct.pack("<QQ", offset, len(section))
            offset += len(section)
        return b"".join([header, ids, table, data, places, *sections])

    def pipe_start(self, build_ids=False):
        """perf puts build IDs in a pipe only when `perf inject -b` does."""
        start = struct.pack("<8sQ", b"PERFILE2", 16)
        start += b"".join(record(ATTRIBUTE, attribute + ids) for attribute, ids in self.events)
        for bit, section in sorted(self.features.items()):
            if bit != BUILD_IDS:
                start += record(FEATURE, padded(struct.pack("<Q", bit) + section))
        for entry in split_records(self.features.get(BUILD_IDS, b"") if build_ids else b""):
            start += struct.pack("<I", BUILD_ID) + entry[4:]
        return start

    def as_pipe(self, build_ids=False):
        return self.pipe_start(build_ids) + b"".join(self.records)

    def rounds(self):
        """The records of each round, joined."""
        rounds = [b""]
        for data in self.records:
            rounds[-1] += data
            if kind_of(data) == Record.FINISHED_ROUND:
                rounds.append(b"")
        return rounds

    def compressed(self, kind, trace_too=False, piece_size=56):
        """By default the pieces are so small that most of the kernel's records straddle two."""
        records, plain = [], b""
        for data in [*self.records, record(Record.FINISHED_ROUND, b"")]:
            if kind_of(data) < ATTRIBUTE:
                plain += data
                continue
            records += compressed_records(plain, kind, piece_size)
            plain = b""
            if trace_too and kind_of(data) == Record.AUXTRACE:
                payload = zstd(data[48:])
                data = data[:8] + struct.pack("<Q", len(payload)) + data[16:48] + payload
            records.append(data)
        other = self.changed(records[:-1])
        other.features[27] = struct.pack("<5I", 0, 1, 1, 1, 1 << 20)
        return other


def compressed_records(data, kind, piece_size=56):
    packed = zstd(data) if data else b""
    pieces = [packed[at:][:piece_size] for at in range(0, len(packed), piece_size)]
    if kind == 83:
        pieces = [padded(struct.pack("<Q", len(piece)) + piece) for piece in pieces]
    return [record(kind, piece) for piece in pieces]
