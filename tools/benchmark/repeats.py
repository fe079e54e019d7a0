"""Plays a recording again and again as one perf pipe, as if its program had been run again.

Each repeat comes later than the last, and the threads that exit in the recording get fresh IDs in
it. The trace holds times and IDs too, so it is rewritten along with the sideband.
"""

import itertools
import re
import struct
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from testbed.agent import cut_at_syncs
from testbed.client import Client
from testbed.daemon import Daemon, wait_until
from testbed.varlink import Json
from tracegen import readback
from tracegen.perfdata import AuxFlag, Record

from .recordings import Recording

_HEADER_ATTR, _HEADER_BUILD_ID, _HEADER_FEATURE = 64, 67, 80
_FEATURE_BUILD_IDS, _FEATURE_COPY_INDEX = 2, 18
_SAMPLE_IP_TID_TIME_CPU_IDENTIFIER = 0x10087
_TRAILER_IDS, _TRAILER_TIME, _TRAILER_CPU = -32, -24, -16
_LEADING_IDS: dict[int, int] = {
    Record.MMAP: 2,
    Record.MMAP2: 2,
    Record.COMM: 2,
    Record.FORK: 4,
    Record.EXIT: 4,
    Record.ITRACE_START: 2,
    Record.SWITCH_CPU_WIDE: 2,
}
"""How many process and thread IDs a record's body begins with."""

_SHORT_TIMESTAMP_BITS = 28
"""A repeat's counter differs only above these bits, so short timestamps stay as they are."""
_UP_TO_A_CHANGE = re.compile(
    rb"""
    (?: [\xc0-\xff\x04\x07\x70\x80\x90-\x92]            # atoms, and other packets of one byte
      | [\x06\x95\x96] (?: [\0-\x7f] | [\x80-\xff]. )   # an exception, or a short address
      | [\x9a\x9b].{4} | [\x9d\x9e].{8}                 # long addresses
      | (?: \x81 | [\x82\x83].{4} | [\x85\x86].{8} ) [\0-\x3f]  # a context with no ID
      | \0{11}\x80 | \0\x05                             # a sync, and an overflow
    )*
    (?: \x02 (?P<timestamp> [\x80-\xff]{8}. | [\x80-\xff]{0,7}[\0-\x7f] )
      | (?: \x81 | [\x82\x83].{4} | [\x85\x86].{8} ) [\x80-\xbf] (?P<tid> .{4} )
      | (?P<trace_info> \x01\x01\0 )
      | \Z
    )""",
    re.VERBOSE | re.DOTALL,
)


class Unsuitable(Exception):
    """Says why a recording cannot be repeated."""


class _Piece(NamedTuple):
    """Trace that is the same in each repeat, and then perhaps a value that is not."""

    same: bytes
    counter: int | None = None
    tid: int | None = None


def _pieces(trace: bytes) -> Iterator[_Piece]:
    start = position = counter = 0
    is_first = True
    while position < len(trace):
        if not (match := _UP_TO_A_CHANGE.match(trace, position)):
            raise Unsuitable("its trace has packets that the benchmark does not know")
        position = match.end()
        if match["trace_info"]:
            counter, is_first = 0, True
        elif match["tid"]:
            end = match.start("tid")
            yield _Piece(trace[start:end], tid=int.from_bytes(match["tid"], "little"))
            start = position
        elif groups := match["timestamp"]:
            bits, end = 7 * len(groups), match.start("timestamp")
            low = sum((group & 0x7F) << 7 * index for index, group in enumerate(groups))
            counter = counter >> bits << bits | low
            if is_first or bits > _SHORT_TIMESTAMP_BITS:
                yield _Piece(trace[start:end], counter=counter)
                start, is_first = position, False
    yield _Piece(trace[start:])


def _whole_timestamp(counter: int) -> bytes:
    return bytes([*(counter >> 7 * index & 0x7F | 0x80 for index in range(8)), counter >> 56])


def _record(kind: int, body: bytes, misc: int = 0) -> bytes:
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


class _Entry(NamedTuple):
    """A record of the recording. An AUX record has its trace with it."""

    kind: int
    misc: int
    body: bytes
    trace: list[_Piece] = []

    def field(self, form: str, offset: int) -> int:
        return int(struct.unpack_from(form, self.body, offset)[0])

    @property
    def time(self) -> int:
        """Zero for perf's own records, and for what is older than the recording."""
        return self.field("<Q", _TRAILER_TIME) if self.kind < _HEADER_ATTR else 0

    @property
    def tid(self) -> int | None:
        if self.kind not in _LEADING_IDS:
            return None
        return self.field("<i", 8 if self.kind in (Record.FORK, Record.EXIT) else 4)


def _entries(data: bytes) -> Iterator[_Entry]:
    position = 0
    while position < len(data):
        kind, misc, size = struct.unpack_from("<IHH", data, position)
        start, position = position + 8, position + size
        yield _Entry(kind, misc, data[start:position])
        if kind == Record.AUXTRACE:
            position += struct.unpack_from("<Q", data, start)[0]


def _read(path: Path) -> tuple[bytes, list[_Entry]]:
    """The file's header as a pipe gives it, and its records."""
    data = path.read_bytes()

    def section(at: int) -> bytes:
        offset, size = struct.unpack_from("<QQ", data, at)
        return data[offset:][:size]

    if data[:16] != struct.pack("<8sQ", b"PERFILE2", 104):
        raise Unsuitable("it is not a perf.data file")
    header = struct.pack("<8sQ", b"PERFILE2", 16)
    entry_size, table, table_size, start, size = struct.unpack_from("<5Q", data, 16)
    for at in range(table, table + table_size, entry_size):
        ids = at + entry_size - 16
        if struct.unpack_from("<Q", data, at + 24)[0] != _SAMPLE_IP_TID_TIME_CPU_IDENTIFIER:
            raise Unsuitable("its records are not laid out as by `perf record -a`")
        header += _record(_HEADER_ATTR, data[at:ids] + section(ids))
    mask = int.from_bytes(data[72:104], "little")
    for index, bit in enumerate(bit for bit in range(256) if mask >> bit & 1):
        feature = section(start + size + 16 * index)
        if bit == _FEATURE_BUILD_IDS:
            header += b"".join(_record(_HEADER_BUILD_ID, e.body, e.misc) for e in _entries(feature))
        elif bit != _FEATURE_COPY_INDEX:
            header += _record(_HEADER_FEATURE, struct.pack("<Q", bit) + feature)
    return header, [entry for entry in _entries(section(40)) if entry.kind != Record.AUXTRACE]


class Repeats:
    """For a system-wide recording of raw ETE or ETMv4. Each method gives the pipe's next bytes."""

    def __init__(self, path: Path) -> None:
        self._header, entries = _read(path)
        if any(e.kind == Record.AUX and not e.field("<Q", 16) & AuxFlag.RAW for e in entries):
            raise Unsuitable("its trace is framed")
        self._buffers = [trace for _, trace in readback.buffers(path)]
        clock = next((entry for entry in entries if entry.kind == Record.TIME_CONV), None)
        if not clock or not self._buffers:
            raise Unsuitable("it has no clock, or no trace")
        traces = ([*_pieces(trace)] for trace in self._buffers)
        self._entries = [
            e._replace(trace=next(traces)) if e.kind == Record.AUX else e for e in entries
        ]
        self._exiting = {entry.tid for entry in entries if entry.kind == Record.EXIT}
        self._tid_step = 1 + max(entry.tid or 0 for entry in entries)
        times = [entry.time for entry in entries if entry.time]
        shift, mult = struct.unpack_from("<QQ", clock.body)
        ticks = (2 * (max(times) - min(times)) << shift) // mult
        self._tick_step = (ticks >> _SHORT_TIMESTAMP_BITS) + 1 << _SHORT_TIMESTAMP_BITS
        self._time_step = self._tick_step * mult >> shift
        self._first_time = min(times)
        self._numbers = itertools.count()
        self._offsets: Counter[int] = Counter()

    def whole(self) -> bytes:
        """The recording once more."""
        number = next(self._numbers)
        entries = (e for e in self._entries if number == 0 or self._is_repeated(e))
        return self._play(entries, number, number * self._tid_step)

    def unfinished(self, has_trace: bool) -> bytes:
        """A start for the pipe in which no thread exits, so that `excerpt` can follow."""
        left_out = [Record.EXIT] if has_trace else [Record.EXIT, Record.AUX, Record.ITRACE_START]
        entries = (entry for entry in self._entries if entry.kind not in left_out)
        return self._play(entries, next(self._numbers), 0)

    def excerpt(self, size: int) -> bytes:
        """About this much trace from the middle of the recording, by the same threads."""
        middle = len(self._buffers) // 2
        aux = [entry for entry in self._entries if entry.kind == Record.AUX][middle]
        trace = [*_pieces(next(cut_at_syncs(self._buffers[middle], [size])))]
        return self._play([aux._replace(trace=trace)], next(self._numbers), 0)

    def _is_repeated(self, entry: _Entry) -> bool:
        """Of what is older than the recording, only threads that have since exited start again."""
        return entry.time > 0 or entry.tid in self._exiting or entry.kind == Record.FINISHED_ROUND

    def _play(self, entries: Iterable[_Entry], number: int, tid_shift: int) -> bytes:
        def fresh(tid: int) -> int:
            return tid + tid_shift if tid in self._exiting else tid

        def written(piece: _Piece) -> bytes:
            if piece.counter is not None:
                return piece.same + _whole_timestamp(piece.counter + number * self._tick_step)
            return piece.same + (b"" if piece.tid is None else struct.pack("<I", fresh(piece.tid)))

        stream = [self._header] if number == 0 else []
        for entry in entries:
            body = bytearray(entry.body)
            if number > 0 and entry.kind < _HEADER_ATTR:
                time = (entry.time or self._first_time - 1) + number * self._time_step
                struct.pack_into("<Q", body, _TRAILER_TIME, time)
                leading = range(0, 4 * _LEADING_IDS.get(entry.kind, 0), 4)
                for at in (*leading, _TRAILER_IDS, _TRAILER_IDS + 4):
                    struct.pack_into("<i", body, at, fresh(entry.field("<i", at)))
            if entry.kind == Record.AUX:
                stream += self._buffer(body, b"".join(map(written, entry.trace)))
            else:
                stream.append(_record(entry.kind, body, entry.misc))
        # A record can be a round late, so it takes two to show that nothing more will come.
        return b"".join(stream) + 2 * _record(Record.FINISHED_ROUND, b"")

    def _buffer(self, aux: bytearray, trace: bytes) -> list[bytes]:
        (cpu,) = struct.unpack_from("<i", aux, _TRAILER_CPU)
        offset, padded = self._offsets[cpu], trace + bytes(-len(trace) % 8)
        self._offsets[cpu] += len(padded)
        struct.pack_into("<QQ", aux, 0, offset, len(trace))
        copy = struct.pack("<QQQIii4x", len(padded), offset, 0, cpu, -1, cpu)
        return [_record(Record.AUX, aux), _record(Record.AUXTRACE, copy), padded]


class Pipe(NamedTuple):
    """A running `auxtrace push -`, whose capture is its daemon's only one."""

    daemon: Daemon
    process: "subprocess.Popen[bytes]"

    def write(self, data: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def await_decoded(self, instructions: int) -> Json:
        """Returns the status, once it has at least this many instructions and nothing queued."""

        def decoded() -> Json:
            # With no filter, the daemon would list thousands of threads each time.
            for status in self.daemon.call("GetStatus", filter={"comms": ["none"]})["captures"]:
                if status["instructions"] >= instructions and status["bytes"]["queued"] == 0:
                    return dict(status)
            return {}

        return wait_until(decoded, f"{instructions:,} instructions are decoded")


@contextmanager
def pipe_to(daemon: Daemon, client: Client, recording: Recording) -> Iterator[Pipe]:
    command = [client.program, "push", "-", *recording.arguments[2:], "--socket", daemon.socket]
    words, log = [str(word) for word in command], daemon.directory / "push.log"
    with log.open("wb") as output, suppress(BrokenPipeError):
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=output, stderr=output) as push:
            yield Pipe(daemon, push)
    if push.wait() != 0:
        raise subprocess.CalledProcessError(push.returncode, words, stderr=log.read_bytes())
