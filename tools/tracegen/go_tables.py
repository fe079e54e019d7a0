"""Small programs that have no symbols, but a function table in each of Go's formats."""

import subprocess
from pathlib import Path

from .scenario import Scenario
from .walker import Walker

MAGIC = {"1.2": 0xFB, "1.16": 0xFA, "1.18": 0xF0, "1.20": 0xF1, "1.26": 0xF1}
NAMES = {"first": "main.main", "second": "net/http.(*conn).serve", "third": "main.Map[...]"}
LAYOUTS = ("a64", "a32", "merged")
"""`merged` is a position-independent A64 program, as a C linker lays it out."""


def _table(version: str, section: str, word: str, size: int) -> list[str]:
    is_relative = version not in ("1.2", "1.16")
    field, base = (".long", "first") if is_relative else (word, "0")
    names, records = (".Ltable",) * 2 if version == "1.2" else (".Lnames", ".Lrecords")
    header = [str(len(NAMES))]
    if version != "1.2":
        text = ["0" if version == "1.26" else "first"] if is_relative else []
        header += ["0", *text, ".Lnames - .Ltable", "0", "0", "0", ".Lrecords - .Ltable"]
    lines = [f'.section {section}, "aw"', ".balign 8"]
    lines += [f".Ltable: .byte {MAGIC[version]}, 255, 255, 255"]
    lines += [f".byte 0, 0, 4, {size}", f"{word} {', '.join(header)}", ".Lrecords:"]
    lines += [f"{field} {label} - {base}, .L{label} - {records}" for label in NAMES]
    lines += [f"{field} .Lend - {base}"]
    for label in NAMES:
        lines += [f".L{label}: {field} {label} - {base}", f".long .Lname_{label} - {names}"]
    lines += [".Lnames:", *(f'.Lname_{label}: .asciz "{name}"' for label, name in NAMES.items())]
    if version == "1.26":
        lines += ['.section .go.module, "aw"', ".balign 8", f"{word} .Ltable", f".zero {21 * size}"]
        lines += [f"{word} first"]
    return lines


def write_stripped(version: str, layout: str, directory: Path) -> tuple[Walker, Path]:
    """Writes a recording in which each of the NAMES calls the next. Also returns their file."""
    word = (".long", 4) if layout == "a32" else (".quad", 8)
    if layout == "merged":
        lines = ["library app at=0x500000", f"    .hidden c_code, {', '.join(NAMES)}"]
        table = [*_table(version, ".data.rel.ro", *word), '.section .go.buildinfo, "aw"', ".byte 0"]
    else:
        lines, table = [f"program app {layout}"], _table(version, ".gopclntab", *word)
    for caller, callee in zip(["c_code", *NAMES], NAMES):
        lines += [f"{caller}:", f"    bl {callee}", "    nop"]
    lines += ["third:", "    beq third"]
    lines += [f"    {line}" for line in (".Lend:", *table, ".text")]
    lines += ["events", "    start c_code; not-taken"]
    walker = Scenario("\n".join(lines)).write("ete", directory)
    program = directory / f"symfs{walker.images[0].path}"
    strip = "arm-linux-gnueabihf-strip" if layout == "a32" else "aarch64-linux-gnu-strip"
    subprocess.run([strip, program], check=True)
    return walker, program
