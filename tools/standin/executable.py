"""Writes the program as a position-independent AArch64 ELF file."""

import hashlib
import struct
from pathlib import Path

from tracegen.elf import AARCH64

from .program import SYMBOLS, TEXT_OFFSET, machine_code

_HEADER_SIZE, _SEGMENT_SIZE, _SECTION_SIZE, _SYMBOL_SIZE = 64, 56, 64, 24
_NOTE_OFFSET = _HEADER_SIZE + 2 * _SEGMENT_SIZE
_SECTIONS = (".note.gnu.build-id", ".text", ".symtab", ".strtab")


def build_id(name: str) -> bytes:
    return hashlib.sha1(name.encode() + machine_code()).digest()


def write_executable(path: Path) -> None:
    text = machine_code()
    note = struct.pack("<III4s", 4, 20, 3, b"GNU") + build_id(path.name)
    strings = "\0".join(("", *_SECTIONS, *SYMBOLS, "")).encode()

    def string(name: str) -> int:
        return strings.index(f"\0{name}\0".encode()) + 1

    global_function, text_section = 0x12, 2
    symbols = bytes(_SYMBOL_SIZE)
    for name, span in SYMBOLS.items():
        fields = string(name), global_function, text_section, span.start, 4 * len(span)
        symbols += struct.pack("<IBxHQQ", *fields)

    text_end = TEXT_OFFSET + len(text)
    symbols_offset = text_end + -text_end % 8
    sections_offset = symbols_offset + len(symbols)
    strings_offset = sections_offset + _SECTION_SIZE * (len(_SECTIONS) + 1)
    # Type, flags, address, offset, size, link, info, alignment and entry size.
    layouts = (
        (7, 2, _NOTE_OFFSET, _NOTE_OFFSET, len(note), 0, 0, 4, 0),
        (1, 6, TEXT_OFFSET, TEXT_OFFSET, len(text), 0, 0, 4, 0),
        (2, 0, 0, symbols_offset, len(symbols), 4, 1, 8, _SYMBOL_SIZE),
        (3, 0, 0, strings_offset, len(strings), 0, 0, 1, 0),
    )
    sections = bytes(_SECTION_SIZE)
    for name, layout in zip(_SECTIONS, layouts):
        sections += struct.pack("<IIQQQQIIQQ", string(name), *layout)

    shared_object, entry = 3, SYMBOLS["_start"].start
    data = struct.pack("<16sHHI", b"\x7fELF\2\1\1", shared_object, AARCH64, 1)
    data += struct.pack("<QQQI", entry, _HEADER_SIZE, sections_offset, 0)
    data += struct.pack("<6H", _HEADER_SIZE, _SEGMENT_SIZE, 2, _SECTION_SIZE, 5, 4)
    data += struct.pack("<II6Q", 1, 5, 0, 0, 0, text_end, text_end, 0x10000)
    data += struct.pack("<II6Q", 4, 4, *[_NOTE_OFFSET] * 3, len(note), len(note), 4)
    data = (data + note).ljust(TEXT_OFFSET, b"\0") + text
    path.write_bytes(data.ljust(symbols_offset, b"\0") + symbols + sections + strings)
