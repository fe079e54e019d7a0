"""The files that a recorded program runs code from, and where they are mapped."""

import os
from pathlib import Path
from typing import NamedTuple

from .elf import AARCH64, Elf
from .errors import WriterError


class _Mapping(NamedTuple):
    addresses: range
    offset: int
    path: str


def _read_elf(path: Path) -> Elf:
    try:
        return Elf(path.read_bytes(), str(path))
    except OSError as error:
        raise WriterError(f"cannot read {path}: {error.strerror}") from None


class GuestFiles:
    def __init__(self, program: Path, sysroot: Path) -> None:
        elf = _read_elf(program)
        if elf.machine != AARCH64:
            raise WriterError(f"{program} is not an AArch64 program")
        self._sysroot = sysroot
        self._mappings: list[_Mapping] = []
        program_path = f"/usr/bin/{program.name}"
        self.by_path = {program_path: elf}
        """The files, by their paths in the recording."""
        self._loaded_by_qemu = [program_path] * len(elf.code_segments())
        if interpreter := elf.interpreter():
            path = self._load(interpreter)
            self._loaded_by_qemu += [path] * len(self.by_path[path].code_segments())

    def _load(self, name: str) -> str:
        # As QEMU does, prefer the sysroot's file and fall back to the host's.
        in_sysroot = self._sysroot / name.lstrip("/")
        elf = _read_elf(in_sysroot if name.startswith("/") and in_sysroot.exists() else Path(name))
        path = "/" + os.path.abspath(name).lstrip("/")
        if self.by_path.setdefault(path, elf).data != elf.data:
            raise WriterError(f"{path} changed while the program ran")
        return path

    def map(self, start: int, size: int, offset: int, name: bytes | None) -> str:
        """Notes a mapping of a named file, or of the next that QEMU loads. Returns its path."""
        path = self._loaded_by_qemu.pop(0) if name is None else self._load(os.fsdecode(name))
        self._mappings.insert(0, _Mapping(range(start, start + size), offset, path))
        return path

    def check_code(self, address: int, code: bytes) -> None:
        """Makes sure that a decoder will read from the files what QEMU executed."""
        for addresses, offset, path in self._mappings:
            if address in addresses:
                if self.by_path[path].data.startswith(code, offset + address - addresses.start):
                    return
                break
        raise WriterError(
            f"the code at {address:#x} is not that of a file: "
            "generated or modified code cannot be recorded"
        )

    def write_symfs(self, directory: Path) -> None:
        for path, elf in self.by_path.items():
            copy = directory / path.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(elf.data)
