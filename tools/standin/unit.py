"""One CPU's trace unit, which traces user mode and puts prebuilt paths together."""

from functools import lru_cache

from tracegen.config import Config
from tracegen.packets import Context, PacketWriter, Place

from . import paths
from .clock import BLOCK_LAPS, LAP_BITS, RESUME_TICK
from .plan import Plan
from .program import LOOP_TOP, SYMBOLS, load_address, root_function
from .sinks import EtrPort, Trbe
from .workload import Thread

_SYNC_PERIOD = 4096
_SYNC = bytes(11) + b"\x80\x01\x01\x00"
_TRACE_ON = b"\x04"
_INTERRUPT = paths.exception(paths.IRQ, LOOP_TOP)
_LONGEST_LEAD_IN = 48


@lru_cache(maxsize=4096)
def _position(address: int, tid: int, at_el1: bool, at_el2: bool) -> bytes:
    packets = PacketWriter(Config(context_id=at_el1, vmid=at_el2))
    packets.address_with_context(Place(address), Context(0, True, tid))
    return packets.take()


class TraceUnit:
    def __init__(self, plan: Plan, sink: Trbe | EtrPort, registers: tuple[bool, bool]) -> None:
        """`registers` says whether CONTEXTIDR_EL1 and CONTEXTIDR_EL2 are traced."""
        self._sink, self._registers = sink, registers
        self._timestamps = plan.timestamps
        self.reset()

    def reset(self) -> None:
        self._since_sync = _SYNC_PERIOD
        self._in_user_mode = False

    def run(self, thread: Thread, task: int, start: int, end: int) -> None:
        """Traces the laps from `start` to `end`, of one block, first changing task if need be."""
        block = paths.block(task, self._timestamps)
        first = start % BLOCK_LAPS
        last = first + end - start
        trace = block.trace[block.offsets[first] : block.offsets[last]]
        instructions = block.instructions[last] - block.instructions[first]
        offset = LOOP_TOP
        if thread.task != task:
            if thread.task is None:
                root = root_function(thread.pid, thread.tid)
                offset, way_in = SYMBOLS[root].start, paths.entry(root, task)
            else:
                way_in = paths.change_of_task(thread.task, task)
            trace, instructions = way_in.trace + trace, way_in.instructions + instructions

        needs_sync = self._since_sync + _LONGEST_LEAD_IN + len(trace) > _SYNC_PERIOD
        lead_in = (_SYNC if needs_sync else b"") + (b"" if self._in_user_mode else _TRACE_ON)
        if lead_in:
            lead_in += _position(load_address(thread.pid) + offset, thread.tid, *self._registers)
        if self._timestamps and (lead_in or first == 0):
            lead_in += paths.timestamp((start << LAP_BITS) + RESUME_TICK)
        self._sink.write(lead_in + trace, thread.tid, instructions, needs_sync)
        self._since_sync = (0 if needs_sync else self._since_sync) + len(lead_in) + len(trace)
        self._in_user_mode = True

    def interrupt(self) -> None:
        if self._in_user_mode:
            self._sink.write(_INTERRUPT, 0, 0, False)
            self._since_sync += len(_INTERRUPT)
            self._in_user_mode = False

    def exit(self, thread: Thread) -> None:
        """Traces a thread's last instructions, if the lap before them was traced."""
        if self._in_user_mode and thread.task is not None:
            trace, instructions = paths.exit_path(thread.task)
            self._sink.write(trace, thread.tid, instructions, False)
            self._since_sync += len(trace)
            self._in_user_mode = False
