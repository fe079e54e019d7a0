"""The code that every simulated thread runs.

    _start or thread_start > main > task_N > serve > handle_N > mix

`serve` loops, and calls the handler with its caller's number, so a callchain with two
different numbers is false. Now and then it returns, and `main` calls another task. Threads
are interrupted at the top of `serve`, which is the same instruction under any task.
"""

from typing import NamedTuple

TASKS = 7
TEXT_OFFSET = 0x1000
"""Where the code is, in the file and from the load address."""
MAPPING_SIZE = 0x2000

_OPCODES = {"nop": 0xD503201F, "ret": 0xD65F03C0, "blr": 0xD63F0020, "svc": 0xD4000001}
_OPCODES |= {"b": 0x14000000, "bl": 0x94000000, "cbnz": 0xB5000000, "udf": 0}


class Instruction(NamedTuple):
    function: str
    mnemonic: str
    target: int


def _source() -> dict[str, list[str]]:
    """A target is a function, or a distance in instructions."""
    functions = {
        "_start": ["nop", "bl main", "udf"],
        "thread_start": ["nop", "bl main", "udf"],
        "main": ["nop", "blr", "cbnz -1", "nop", "svc", "udf"],
        "serve": ["nop", "cbnz +3", "blr", "b -3", "ret"],
        "mix": ["nop", "nop", "nop", "cbnz -2", "ret"],
    }
    for task in range(TASKS):
        functions[f"task_{task}"] = ["nop", "bl serve", "ret"]
        functions[f"handle_{task}"] = ["nop"] * (task + 2) + ["bl mix", f"cbnz -{task + 3}", "ret"]
    return functions


def _link() -> tuple[dict[str, range], dict[int, Instruction]]:
    symbols, code = {}, {}
    offset = TEXT_OFFSET
    for name, lines in _source().items():
        symbols[name] = range(offset, offset + 4 * len(lines), 4)
        offset = symbols[name].stop
    for name, lines in _source().items():
        for offset, line in zip(symbols[name], lines):
            mnemonic, _, to = line.partition(" ")
            target = symbols[to].start if to in symbols else offset + 4 * int(to or 0)
            code[offset] = Instruction(name, mnemonic, target)
    return symbols, code


SYMBOLS, CODE = _link()
LOOP_TOP = SYMBOLS["serve"].start


def machine_code() -> bytes:
    text = b""
    for offset, (_, mnemonic, target) in CODE.items():
        distance = target - offset >> 2
        operand = (distance & 0x7FFFF) << 5 if mnemonic == "cbnz" else distance & 0x3FFFFFF
        text += (_OPCODES[mnemonic] | operand).to_bytes(4, "little")
    return text


def load_address(pid: int) -> int:
    """Each process has its own, aligned beyond the reach of a short address packet."""
    return 0xAA00_0000_0000 + (pid << 17)


def root_function(pid: int, tid: int) -> str:
    return "_start" if pid == tid else "thread_start"


def return_offset(function: str) -> int:
    """The offset just after the function's only call."""
    return next(at + 4 for at in SYMBOLS[function] if CODE[at].mnemonic in ("bl", "blr"))


def callers(function: str, task: int, root: str) -> list[str]:
    """The callers, innermost first. Raises ValueError if that task never runs the function."""
    path = ["mix", f"handle_{task}", "serve", f"task_{task}", "main", root]
    return path[path.index(function) + 1 :]
