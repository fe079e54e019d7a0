"""Reads back a per-CPU perf.data that the writer made. It is no reader for others' files."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .perfdata import Record


class Mapping(NamedTuple):
    start: int
    size: int
    offset: int
    path: str


def records(path: Path) -> Iterator[tuple[int, bytes]]:
    """The type and body of each record; an AUXTRACE's body includes its trace."""
    data = path.read_bytes()
    position, size = struct.unpack_from("<QQ", data, 40)
    end = position + size
    while position < end:
        kind, size = struct.unpack_from("<I2xH", data, position)
        if kind == Record.AUXTRACE:
            size += struct.unpack_from("<Q", data, position + 8)[0]
        body, position = position + 8, position + size
        yield kind, data[body:position]


def mappings(path: Path) -> list[Mapping]:
    found = []
    for kind, body in records(path):
        if kind == Record.MMAP2:
            start, size, offset = struct.unpack_from("<8x3Q", body)
            found.append(Mapping(start, size, offset, body[64:].partition(b"\0")[0].decode()))
    return found


def buffers(path: Path) -> list[tuple[int, bytes]]:
    """The CPU and the trace of each AUX record, in order."""
    copied: dict[int, bytearray] = defaultdict(bytearray)
    extents = []
    for kind, body in records(path):
        if kind == Record.AUX:
            offset, size, cpu = struct.unpack_from("<QQ24xI", body)
            extents.append((cpu, offset, offset + size))
        elif kind == Record.AUXTRACE:
            offset, cpu = struct.unpack_from("<8xQ16xI", body)
            copied[cpu][offset:] = body[40:]  # over the padding of the copy before
    return [(cpu, bytes(copied[cpu][start:end])) for cpu, start, end in extents]


def rings(path: Path) -> dict[int, bytes]:
    """All that went through each CPU's AUX buffer."""
    contents: dict[int, bytearray] = defaultdict(bytearray)
    for cpu, data in buffers(path):
        contents[cpu] += data
    return {cpu: bytes(ring) for cpu, ring in contents.items()}
