"""Turns the blocks that QEMU ran into a user-only recording, and counts them for the truth."""

import hashlib
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple

from .config import Config
from .errors import WriterError
from .guest_files import GuestFiles
from .images import PAGE
from .instructions import BRANCHES, INDIRECT, Kind
from .packets import Context, Place
from .qemu_log import Block, GuestThread
from .recording import Recording
from .unit import EXCEPTION_NUMBERS

PID = 1000
_BLOCKS_PER_TURN = 512
_BYTES_PER_AUX_RECORD = 32 << 10


class _Edge(NamedTuple):
    """A block's execution, given the block that ran next."""

    instructions: int
    branch_line: bytes
    """For the truth: empty unless a branch was taken."""
    atoms: str
    """For the trace: the atom, if any, and after an indirect branch its target: `E:400000;`."""


def _make_edge(block: Block, successor: int) -> _Edge:
    *body, last = block.instructions
    if any(instruction.kind != Kind.PLAIN for instruction in body):
        raise WriterError(f"QEMU's block at {block.start:#x} has a branch in its middle")
    falls_through = successor == last.next_place.address
    taken = last.kind in BRANCHES and not (last.conditional and falls_through)
    is_possible = (last.kind in INDIRECT or successor == last.target) if taken else falls_through
    if not is_possible or last.kind == Kind.SVC:
        raise WriterError(f"'{last.text}' at {last.address:#x} cannot lead to {successor:#x}")
    if last.kind in INDIRECT:
        atoms = f"E:{successor:x};"
    else:
        atoms = "" if last.kind == Kind.PLAIN else "E" if taken or last.kind == Kind.ISB else "N"
    branch_line = b"%x %x\n" % (last.address, successor) if taken else b""
    return _Edge(len(block.instructions), branch_line, atoms)


class _Edges(dict[tuple[Block, Block], _Edge]):
    def __missing__(self, blocks: tuple[Block, Block]) -> _Edge:
        edge = self[blocks] = _make_edge(blocks[0], blocks[1].start)
        return edge


class _AtomGroups(dict[str, tuple[str, Place | None]]):
    """Joined `_Edge.atoms` up to a semicolon, as `TraceUnit.waypoints` takes them."""

    def __missing__(self, text: str) -> tuple[str, Place | None]:
        if len(self) > 1 << 16:
            self.clear()
        atoms, _, target = text.partition(":")
        group = self[text] = atoms, Place(int(target, 16)) if target else None
        return group


@dataclass(eq=False)
class _Thread:
    tid: int
    resume_address: int | None = None
    """Where it goes on; None while it is in the kernel."""
    instructions: int = 0
    branches: int = 0
    digest: Any = field(default_factory=hashlib.sha256)


class Tracer:
    """Plays the kernel's part: puts threads on CPUs, takes their exceptions and drains trace."""

    def __init__(self, files: GuestFiles, name: str, config: Config, cpus: int) -> None:
        self.recording = Recording(config, range(cpus))
        self._files = files
        self._name = name
        self._live: dict[GuestThread, _Thread] = {}
        self._threads: list[_Thread] = []
        # Ordered from the CPU that has gone unused for longest.
        self._running: dict[int, _Thread | None] = dict.fromkeys(range(cpus))
        self._edges = _Edges()
        self._atom_groups = _AtomGroups()
        self._undrained_bytes = 0

    def thread_started(self, thread: GuestThread, parent: GuestThread | None) -> None:
        started = self._live[thread] = _Thread(PID + len(self._threads))
        self._threads.append(started)
        creator = self._live[parent] if parent else self._threads[0]
        if started is creator:
            self._running[0] = started
            self.recording.launch(0, PID)
        origin = self.recording.sideband(self._schedule(creator))
        if started is creator:
            self.recording.perf.comm(origin, self._name.encode()[:15], is_exec=True)
        else:
            self.recording.perf.fork(origin, PID, started.tid)

    def thread_exited(self, thread: GuestThread) -> None:
        exited = self._live.pop(thread)
        cpu = self._schedule(exited)
        self._interrupt(cpu)
        self.recording.exit(cpu)
        self.recording.switch(cpu, 0, 0)
        del self._running[cpu]
        self._running = {cpu: None, **self._running}

    def system_call(self, thread: GuestThread) -> None:
        self._catch_up()
        caller, block = self._live[thread], thread.blocks.pop()
        cpu = self._resume(caller, block.start)
        caller.instructions += len(block.instructions)
        self.recording.now += len(block.instructions)
        self._enter_kernel(cpu, "svc", block.instructions[-1].next_place)
        caller.resume_address = None

    def faulted(self, thread: GuestThread, address: int) -> None:
        last = thread.blocks[-1].instructions[-1]
        # A branch reads no data, so it has run, and its target could not be fetched.
        is_fetch = last.kind in BRANCHES or address == last.next_place.address
        if is_fetch:
            thread.blocks.append(Block(address))
        self._catch_up()
        victim, aborted = self._live[thread], thread.blocks.pop()
        cpu = self._resume(victim, aborted.start)
        self._enter_kernel(cpu, "fault" if is_fetch else "data-fault", Place(aborted.start))
        victim.resume_address = None

    def code_mapped(self, start: int, size: int, offset: int, path: bytes | None) -> None:
        self._catch_up()
        size += -size % PAGE
        name = self._files.map(start, size, offset, path)
        origin = self.recording.sideband(0)._replace(pid=PID, tid=PID)
        build_id = self._files.by_path[name].build_id()
        self.recording.perf.mmap2(origin, start, size, offset, name, build_id)

    def block_translated(self, block: Block) -> None:
        self._files.check_code(block.start, block.code)

    def take_whole_turns(self) -> None:
        """Leaves a partial turn for later, so that where the log's reads end does not show."""
        for guest, thread in self._live.items():
            blocks = guest.blocks
            while len(blocks) > _BLOCKS_PER_TURN:
                self._trace(thread, blocks[: _BLOCKS_PER_TURN + 1])
                del blocks[:_BLOCKS_PER_TURN]

    def finish(self) -> None:
        """Ends the threads that are left. A block that one had only entered does not count."""
        self._catch_up()
        for thread in reversed(list(self._live)):
            self.thread_exited(thread)
        self._drain()

    def truth(self) -> dict[str, Any]:
        threads = [
            {
                "pid": PID,
                "tid": thread.tid,
                "instructions": thread.instructions,
                "branches": thread.branches,
                "branches_sha256": thread.digest.hexdigest(),
            }
            for thread in self._threads
        ]
        return {
            "instructions": sum(thread.instructions for thread in self._threads),
            "branches": sum(thread.branches for thread in self._threads),
            "threads": threads,
        }

    def _catch_up(self) -> None:
        """Traces every block whose successor is known."""
        self.take_whole_turns()
        for guest, thread in self._live.items():
            if len(guest.blocks) > 1:
                self._trace(thread, guest.blocks)
                del guest.blocks[:-1]

    def _trace(self, thread: _Thread, blocks: list[Block]) -> None:
        """Traces all blocks but the last. The loops are left to built-ins, for speed."""
        edges = list(map(self._edges.__getitem__, zip(blocks, blocks[1:])))
        elapsed = [0, *accumulate(map(attrgetter("instructions"), edges))]
        branch_lines = b"".join(map(attrgetter("branch_line"), edges))
        thread.instructions += elapsed[-1]
        thread.branches += branch_lines.count(b"\n")
        thread.digest.update(branch_lines)

        cpu = self._resume(thread, blocks[0].start)
        unit = self.recording.units[cpu]
        unit.timestamp()
        atoms = list(map(attrgetter("atoms"), edges))
        period, start = self.recording.config.timestamp_period or elapsed[-1], 0
        while start < len(edges):
            end = min(bisect_left(elapsed, elapsed[start] + period, start), len(edges))
            self.recording.now += elapsed[end] - elapsed[start]
            texts = "".join(atoms[start:end]).split(";")
            successor = Place(blocks[end].start) if atoms[end - 1] else None
            unit.waypoints(list(map(self._atom_groups.__getitem__, texts)), successor)
            unit.timestamp()
            start = end
        thread.resume_address = blocks[-1].start

        self._undrained_bytes += self.recording.collect(cpu)
        if self._undrained_bytes >= _BYTES_PER_AUX_RECORD:
            self._drain()

    def _resume(self, thread: _Thread, address: int) -> int:
        """Gets the thread traced from this address, and returns its CPU."""
        if thread.resume_address not in (None, address):
            raise WriterError(f"thread {thread.tid} jumps to {address:#x} without a branch")
        cpu = self._schedule(thread)
        if not self.recording.units[cpu].active:
            self.recording.begin(cpu, Place(address), Context(0, True, thread.tid))
        return cpu

    def _schedule(self, thread: _Thread) -> int:
        running = self._running
        cpu = next((cpu for cpu, other in running.items() if other is thread), None)
        if cpu is None:
            cpu = next(iter(running))
            self._interrupt(cpu)
            self.recording.switch(cpu, PID, thread.tid)
        del running[cpu]
        running[cpu] = thread
        return cpu

    def _interrupt(self, cpu: int) -> None:
        thread = self._running[cpu]
        if thread and thread.resume_address is not None and self.recording.units[cpu].active:
            self._enter_kernel(cpu, "irq", Place(thread.resume_address))

    def _enter_kernel(self, cpu: int, exception: str, preferred_return: Place) -> None:
        unit = self.recording.units[cpu]
        unit.exception(EXCEPTION_NUMBERS[exception], preferred_return)
        unit.stop()
        self._undrained_bytes += self.recording.collect(cpu)

    def _drain(self) -> None:
        # The interrupt states where each thread is, so no instruction or branch target is lost.
        for cpu in self._running:
            self._interrupt(cpu)
        if self.recording.config.follows_tasks:
            # When perf follows a task, only a switch to another task stops its events.
            for cpu in self._running:
                self.recording.switch(cpu, 0, 0)
                self._running[cpu] = None
        self.recording.end_all_buffers()
        self.recording.drain()
        self.recording.encoded.clear()
        self._undrained_bytes = 0
