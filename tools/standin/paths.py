"""The trace of each way through the program, built once by stepping through its code."""

import random
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from tracegen.packets import encode_atoms

from .clock import BLOCK_LAPS, LAP_BITS
from .program import CODE, LOOP_TOP, SYMBOLS, return_offset

IRQ, SVC = 14, 2
_CALLS_PER_LAP = 10
_DIFFERENT_LAPS = 5


class Path(NamedTuple):
    trace: bytes
    instructions: int


class Block(NamedTuple):
    """The trace of BLOCK_LAPS laps. The lists count the bytes and instructions before each lap."""

    trace: bytes
    offsets: list[int]
    instructions: list[int]


def _short_address(offset: int) -> bytes:
    """An address packet with the low 17 bits. The other bits are the same for all the code."""
    return bytes((0x95, offset >> 2 & 0x7F | 0x80, offset >> 9))


def exception(number: int, preferred_return: int) -> bytes:
    return bytes((0x06, number << 1 | 1)) + _short_address(preferred_return)


@lru_cache(maxsize=BLOCK_LAPS)
def timestamp(tick: int) -> bytes:
    groups = [tick >> shift & 0x7F | 0x80 for shift in range(0, 56, 7)]
    return bytes((0x02, *groups, tick >> 56))


def _timestamp_in_block(tick: int) -> bytes:
    return bytes((0x02, tick & 0x7F | 0x80, tick >> 7 & 0x7F | 0x80, tick >> 14))


class _Walk:
    """Steps through the code and traces it. The caller decides each branch and indirect call."""

    def __init__(self, function: str, callers: tuple[str, ...] = ()) -> None:
        self.offset = SYMBOLS[function].start
        self._stack = [return_offset(caller) for caller in callers]
        self._trace, self._atoms, self._instructions = b"", "", 0

    def branch(self, taken: bool) -> None:
        self._run_to_next("cbnz")
        self._atoms += "E" if taken else "N"
        self._step(CODE[self.offset].target if taken else self.offset + 4)

    def call(self, function: str) -> None:
        self._run_to_next("blr")
        self._stack.append(self.offset + 4)
        self._jump_indirectly(SYMBOLS[function].start)

    def end_at(self, offset: int) -> Path:
        while self.offset != offset:
            self._run_one()
        return Path(self._trace + encode_atoms(self._atoms), self._instructions)

    def _run_to_next(self, mnemonic: str) -> None:
        while CODE[self.offset].mnemonic != mnemonic:
            self._run_one()

    def _run_one(self) -> None:
        _, mnemonic, target = CODE[self.offset]
        if mnemonic == "ret":
            self._jump_indirectly(self._stack.pop())
        elif mnemonic in ("b", "bl"):
            if mnemonic == "bl":
                self._stack.append(self.offset + 4)
            self._atoms += "E"
            self._step(target)
        else:
            assert mnemonic in ("nop", "svc")
            self._step(self.offset + 4)

    def _jump_indirectly(self, target: int) -> None:
        self._trace += encode_atoms(self._atoms + "E") + _short_address(target)
        self._atoms = ""
        self._step(target)

    def _step(self, successor: int) -> None:
        self._instructions += 1
        self.offset = successor


def _lap(task: int, seed: int) -> Path:
    choices = random.Random(seed)
    walk = _Walk("serve")
    walk.branch(False)
    walk.call(f"handle_{task}")
    for call in range(_CALLS_PER_LAP):
        for _ in range(choices.randint(4, 9)):
            walk.branch(True)
        walk.branch(False)
        walk.branch(call + 1 < _CALLS_PER_LAP)
    return walk.end_at(LOOP_TOP)


@cache
def block(task: int, timestamps: bool) -> Block:
    different = [_lap(task, seed) for seed in range(_DIFFERENT_LAPS)]
    laps = [different[index % _DIFFERENT_LAPS] for index in range(BLOCK_LAPS)]
    traces = [
        lap.trace + (_timestamp_in_block((number << LAP_BITS) - 1) if timestamps else b"")
        for number, lap in enumerate(laps, 1)
    ]
    offsets = [0, *accumulate(map(len, traces))]
    return Block(b"".join(traces), offsets, [0, *accumulate(lap.instructions for lap in laps)])


@cache
def entry(root: str, task: int) -> Path:
    """The path from a thread's first instruction to the top of the loop."""
    walk = _Walk(root)
    walk.call(f"task_{task}")
    return walk.end_at(LOOP_TOP)


def _back_to_main(task: int) -> _Walk:
    walk = _Walk("serve", ("main", f"task_{task}"))
    walk.branch(True)
    return walk


@cache
def change_of_task(old: int, new: int) -> Path:
    walk = _back_to_main(old)
    walk.branch(True)
    walk.call(f"task_{new}")
    return walk.end_at(LOOP_TOP)


@cache
def exit_path(task: int) -> Path:
    """The path from the top of the loop into the system call that ends the thread."""
    walk = _back_to_main(task)
    walk.branch(False)
    after_call = SYMBOLS["main"][-1]
    trace, instructions = walk.end_at(after_call)
    return Path(trace + exception(SVC, after_call), instructions)
