"""The little that the writer needs from a little-endian ELF file's program headers."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from .errors import WriterError

AARCH64 = 183
_LOAD, _INTERPRETER, _NOTE = 1, 3, 4
_GNU_BUILD_ID = 3


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int
    executable: bool


def core_file(memory: Mapping[int, bytes]) -> bytes:
    """A file like /proc/kcore, with an executable segment for each address."""
    header = struct.pack("<4s3B9xHHI", b"\x7fELF", 2, 1, 1, 4, AARCH64, 1)
    header += struct.pack("<3QI6H", 0, 64, 0, 0, 64, 56, len(memory), 0, 0, 0)
    offset = len(header) + 56 * len(memory)
    for address, data in memory.items():
        header += struct.pack("<II6Q", _LOAD, 7, offset, address, 0, len(data), len(data), 4)
        offset += len(data)
    return header + b"".join(memory.values())


class Elf:
    def __init__(self, data: bytes, name: str) -> None:
        if data[:4] != b"\x7fELF":
            raise WriterError(f"{name} is not an ELF file")
        self.data = data
        try:
            self.machine: int = struct.unpack_from("<H", data, 18)[0]
            self._segments = self._read_segments()
        except struct.error:
            raise WriterError(f"{name} is cut short") from None

    def _read_segments(self) -> list[Segment]:
        is_64_bit = self.data[4] == 2
        layout = "<32xQ14xHH" if is_64_bit else "<28xI10xHH"
        table, entry_size, count = struct.unpack_from(layout, self.data)
        segments = []
        for index in range(count):
            at = table + index * entry_size
            if is_64_bit:
                kind, flags, offset, address, size = struct.unpack_from("<IIQQ8xQ", self.data, at)
            else:
                kind, offset, address, size, flags = struct.unpack_from("<III4xI4xI", self.data, at)
            segments.append(Segment(kind, offset, address, size, bool(flags & 1)))
        return segments

    def contents(self, segment: Segment) -> bytes:
        start, end = segment.offset, segment.offset + segment.size
        return self.data[start:end]

    def code_segments(self) -> list[Segment]:
        return [s for s in self._segments if s.type == _LOAD and s.executable]

    def interpreter(self) -> str | None:
        for segment in self._segments:
            if segment.type == _INTERPRETER:
                return self.contents(segment).rstrip(b"\0").decode(errors="surrogateescape")
        return None

    def build_id(self) -> bytes | None:
        for segment in self._segments:
            notes = self.contents(segment) if segment.type == _NOTE else b""
            while len(notes) >= 12:
                name_size, size, kind = struct.unpack_from("<III", notes)
                start = 12 + (name_size + 3 & ~3)
                if kind == _GNU_BUILD_ID and notes[12:start] == b"GNU\0":
                    return notes[start:][:size]
                end = start + (size + 3 & ~3)
                notes = notes[end:]
        return None
