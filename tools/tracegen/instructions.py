"""What an instruction does to the flow, read from a disassembler's text.

No opcode is decoded here, so the writer cannot share an opcode mistake with a decoder.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from .packets import Place


class Kind(Enum):
    PLAIN = auto()
    JUMP = auto()
    CALL = auto()
    INDIRECT_JUMP = auto()
    INDIRECT_CALL = auto()
    RETURN = auto()
    EXCEPTION_RETURN = auto()
    ISB = auto()
    SVC = auto()


DIRECT = frozenset((Kind.JUMP, Kind.CALL))
INDIRECT = frozenset((Kind.INDIRECT_JUMP, Kind.INDIRECT_CALL, Kind.RETURN, Kind.EXCEPTION_RETURN))
BRANCHES = DIRECT | INDIRECT
CALLS = frozenset((Kind.CALL, Kind.INDIRECT_CALL))


class Instruction(NamedTuple):
    address: int
    size: int
    isa: str
    """A64, A32 or T32."""
    text: str
    kind: Kind
    conditional: bool
    target: int | None
    """Where a direct branch leads."""

    @property
    def place(self) -> Place:
        return Place(self.address, self.isa == "T32")

    @property
    def next_place(self) -> Place:
        return Place(self.address + self.size, self.isa == "T32")


_CONDITION = "(?P<condition>eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
_SUFFIX = rf"{_CONDITION}?(\.[nw])?"
_REGISTER = r"(r\d+|sl|fp|ip|sp|lr|pc)$"

# The first pattern that matches "mnemonic operands" wins.
_A64_PATTERNS = [
    (r"b ", Kind.JUMP),
    (r"(?P<condition>bc?\.\w+|[ct]bn?z) ", Kind.JUMP),
    (r"bl ", Kind.CALL),
    (r"br(a[ab]z?)? ", Kind.INDIRECT_JUMP),
    (r"blr(a[ab]z?)? ", Kind.INDIRECT_CALL),
    (r"ret(a[ab])?\b", Kind.RETURN),
    (r"eret(a[ab])?\b", Kind.EXCEPTION_RETURN),
    (r"isb\b", Kind.ISB),
    (r"svc ", Kind.SVC),
]
_AARCH32_PATTERNS = [
    (rf"b{_SUFFIX} ", Kind.JUMP),
    (r"(?P<condition>cbn?z|wls|wlstp\.\d+|le(tp)?(?= lr)) ", Kind.JUMP),
    (r"blxns ", Kind.INDIRECT_CALL),
    (r"bxns lr|bxaut \w+, lr", Kind.RETURN),
    (rf"blx{_SUFFIX} {_REGISTER}", Kind.INDIRECT_CALL),
    (rf"blx?{_SUFFIX} ", Kind.CALL),
    (rf"(bx|mov){_SUFFIX} (pc, )?lr$", Kind.RETURN),
    (rf"pop{_SUFFIX} .*pc}}", Kind.RETURN),
    (rf"ldm(ia|ib|da|db|fd)?{_SUFFIX} sp.*pc}}", Kind.RETURN),
    (rf"ldr{_SUFFIX} pc, \[sp", Kind.RETURN),
    (rf"(bx|tbb|tbh){_SUFFIX} ", Kind.INDIRECT_JUMP),
    (rf"ldm(ia|ib|da|db|fd)?{_SUFFIX} .*pc}}", Kind.INDIRECT_JUMP),
    (
        rf"(ldr|mov|mvn|ad[dc]|sub|sbc|rs[bc]|and|orr|eor|bic|ls[lr]|asr|ror){_SUFFIX} pc,",
        Kind.INDIRECT_JUMP,
    ),
    (r"isb\b", Kind.ISB),
    (rf"svc{_CONDITION}? ", Kind.SVC),
]
_COMMENT = re.compile(r"\s(<|//|@).*")


def read_instruction(address: int, size: int, isa: str, listing: str, bias: int = 0) -> Instruction:
    """Reads objdump's or QEMU's text for an instruction; `bias` is added to both addresses."""
    text = " ".join(_COMMENT.sub("", listing).split())
    for pattern, kind in _A64_PATTERNS if isa == "A64" else _AARCH32_PATTERNS:
        if match := re.match(pattern, text):
            conditional = match.groupdict().get("condition") is not None
            target = int(text.split()[-1].lstrip("#"), 16) + bias if kind in DIRECT else None
            return Instruction(address + bias, size, isa, text, kind, conditional, target)
    return Instruction(address + bias, size, isa, text, Kind.PLAIN, False, None)
