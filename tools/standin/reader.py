"""Splits what perf wrote to a pipe into records, for tests that look at them."""

import struct
from typing import NamedTuple

from .records import AUXTRACE

_PIPE_HEADER_SIZE = 16


class Record(NamedTuple):
    kind: int
    misc: int
    body: bytes
    payload: bytes
    """The trace that follows an AUXTRACE record."""

    def word(self, index: int) -> int:
        return int(memoryview(self.body).cast("Q")[index])

    @property
    def cpu(self) -> int:
        """The CPU of an AUXTRACE record, or of a kernel record whose trailer has one."""
        return self.word(4 if self.kind == AUXTRACE else -2) & 0xFFFFFFFF

    @property
    def time(self) -> int:
        """The time of a kernel record whose trailer has a CPU."""
        return self.word(-3)


def read_records(data: bytes) -> list[Record]:
    """Leaves out a last record that is cut short."""
    found, position = [], _PIPE_HEADER_SIZE
    while position + 16 <= len(data) or data[position + 6 : position + 8] == b"\x08\0":
        kind, misc, size = struct.unpack_from("<IHH", data, position)
        body_end = end = position + size
        if kind == AUXTRACE:
            end += struct.unpack_from("<Q", data, position + 8)[0]
        if end > len(data):
            break
        found.append(Record(kind, misc, data[position + 8 : body_end], data[body_end:end]))
        position = end
    return found
