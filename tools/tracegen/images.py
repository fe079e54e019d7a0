"""Assembles and links programs, libraries and kernels with binutils."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from .elf import Elf
from .errors import WriterError
from .instructions import Instruction, read_instruction

PAGE = 0x1000
PROGRAM_ADDRESS = 0x400000
KERNEL_ADDRESS = 0xFFFF800080000000
VECTORS = ("svc_vector", "irq_vector", "fault_vector")

_LABEL = re.compile(r"(\s*)([A-Za-z_][\w.]*):")
_LISTED_LABEL = re.compile(r"^([0-9a-f]+) .{7} \.text\t[0-9a-f]+ +([A-Za-z_][\w.]*)$", re.M)
_LISTED_INSTRUCTION = re.compile(r" *([0-9a-f]+):\t([0-9a-f ]+)\t([^.].*)")


@dataclass(frozen=True, eq=False)
class Image:
    """An ELF file and where it is loaded. All addresses are those of the running code."""

    name: str
    role: str
    """program, library or kernel."""
    elf: Elf
    address: int
    code: bytes
    file_offset: int
    labels: dict[str, int]
    instructions: dict[int, Instruction]

    @property
    def path(self) -> str:
        """Where the file is in the traced system, and so under the symfs."""
        folder = {"program": "/bin/", "library": "/lib/", "kernel": "/"}[self.role]
        return folder + self.name

    @property
    def pages(self) -> range:
        end = self.address + len(self.code)
        return range(self.address - self.address % PAGE, end + -end % PAGE)

    def overlaps(self, other: "Image") -> bool:
        return self.pages.start < other.pages.stop and other.pages.start < self.pages.stop


def _run(command: Sequence[str], directory: Path) -> str:
    try:
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    except FileNotFoundError:
        package = "binutils-" + command[0].rpartition("-")[0]
        raise WriterError(f"{command[0]} is missing: install {package}") from None
    if result.returncode != 0:
        raise WriterError(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def _declare_functions(source: str) -> tuple[str, list[str], list[str]]:
    """Makes each unindented label a sized function. Also returns those, and the other labels."""
    functions: list[str] = []
    inner_labels = []
    lines = []

    def end_function() -> str:
        return f".size {functions[-1]}, . - {functions[-1]}; " if functions else ""

    for line in source.splitlines():
        match = _LABEL.match(line)
        if match and match[1]:
            inner_labels.append(match[2])
        elif match:
            line = f"{end_function()}.global {match[2]}; .type {match[2]}, %function; {line}"
            functions.append(match[2])
        lines.append(line)
    return "\n".join([*lines, end_function(), ""]), functions, inner_labels


def _read_listing(listing: str, aarch64: bool, bias: int) -> dict[int, Instruction]:
    instructions = {}
    for line in listing.splitlines():
        if match := _LISTED_INSTRUCTION.match(line):
            units = match[2].split()
            isa = "A64" if aarch64 else "A32" if len(units[0]) == 8 else "T32"
            size = len("".join(units)) // 2
            instruction = read_instruction(int(match[1], 16), size, isa, match[3], bias)
            instructions[instruction.address] = instruction
    return instructions


@lru_cache(maxsize=64)
def assemble(
    name: str, source: str, isa: str = "a64", address: int = PROGRAM_ADDRESS, role: str = "program"
) -> Image:
    """Builds an image whose first instruction is at `address`; `isa` is a64, a32 or t32."""
    prefix = "aarch64-linux-gnu-" if isa == "a64" else "arm-linux-gnueabihf-"
    preamble = {
        "a64": ".arch armv8.8-a; ",
        "a32": ".syntax unified; .arch armv8-a; .arm; ",
        "t32": ".syntax unified; .arch armv8-a; .thumb; ",
    }[isa]
    text, functions, inner_labels = _declare_functions(source)
    if not functions:
        raise WriterError(f"{name} has no function: its label must start a line")
    link_address = PAGE + address % PAGE if role == "library" else address
    entry = "_start" if "_start" in functions else functions[0]
    link = ["-shared", "-Bsymbolic"] if role == "library" else ["-e", entry]
    link += ["--build-id", "-z", f"max-page-size={PAGE}", "-T", "layout.ld"]

    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        (directory / "source.s").write_text(preamble + text)
        # The padding is for OpenCSD, which reads four bytes even for a 16-bit instruction.
        sections = ".text : { *(.text) LONG(0) } .note.gnu.build-id : { *(.note.gnu.build-id) }"
        (directory / "layout.ld").write_text(f"SECTIONS {{ . = {link_address:#x}; {sections} }}")
        _run([prefix + "as", "source.s", "-o", "source.o"], directory)
        _run([prefix + "ld", *link, "source.o", "-o", "image"], directory)
        listing = _run([prefix + "objdump", "--syms", "--disassemble", "image"], directory)
        if inner_labels:
            strip = [f"--strip-symbol={label}" for label in inner_labels]
            _run([prefix + "objcopy", *strip, "image"], directory)
        elf = Elf((directory / "image").read_bytes(), name)

    bias = address - link_address
    segment = elf.code_segments()[0]
    skipped = link_address - segment.address
    return Image(
        name=name,
        role=role,
        elf=elf,
        address=address,
        code=elf.contents(segment)[skipped:],
        file_offset=segment.offset + skipped,
        labels={label: int(value, 16) + bias for value, label in _LISTED_LABEL.findall(listing)},
        instructions=_read_listing(listing, isa == "a64", bias),
    )


def assemble_kernel(source: str = "", address: int = KERNEL_ADDRESS) -> Image:
    """Builds `vmlinux`, adding each of the VECTORS that the source does not define."""
    source = f"_text: nop\n{source}\n"
    for vector in VECTORS:
        if not re.search(rf"^{vector}:", source, re.M):
            source += f"{vector}: nop; isb; eret\n"
    return assemble("vmlinux", source, "a64", address, "kernel")


def assemble_module(source: str) -> bytes:
    """A relocatable A64 file, as a kernel module is."""
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        (directory / "source.s").write_text(".arch armv8.8-a; " + _declare_functions(source)[0])
        _run(["aarch64-linux-gnu-as", "source.s", "-o", "module"], directory)
        return (directory / "module").read_bytes()


def resolve(images: Sequence[Image], text: str) -> int:
    """The address of `0x1000`, `label`, `label+4` or `image:label+4`."""
    match = re.fullmatch(r"(?:([^:]+):)?([A-Za-z_][\w.]*)([+-]\w+)?", text)
    try:
        if not match:
            return int(text, 0)
        offset = int(match[3] or "0", 0)
    except ValueError:
        raise WriterError(f"'{text}' is not an address") from None
    owners = [i for i in images if match[2] in i.labels and match[1] in (None, i.name)]
    if not owners:
        raise WriterError(f"no label '{text}'")
    if len(owners) > 1:
        raise WriterError(f"'{text}' is in several images: write IMAGE:{text}")
    return owners[0].labels[match[2]] + offset


def describe(images: Sequence[Image], address: int) -> str:
    """An address as the nearest label before it, or in hexadecimal if no single image has it."""
    owners = [image for image in images if address in image.instructions]
    labels = owners[0].labels.items() if len(owners) == 1 else {}.items()
    before = [(start, label) for label, start in labels if start <= address]
    if not before:
        return hex(address) if address else "0"
    start, label = max(before)
    return label if start == address else f"{label}+{address - start}"
