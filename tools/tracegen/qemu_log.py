"""Reads qemu-user's log as threads that execute blocks and make system calls.

QEMU logs each block once when it translates it, and one short line whenever it runs it. The
short lines are nearly all of the log, so each distinct one is parsed only once.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from .errors import WriterError
from .instructions import Instruction, Kind, read_instruction

LOG_ITEMS = (
    "in_asm,exec,nochain,strace,trace:translate_block,trace:guest_cpu_enter,trace:guest_cpu_exit,"
    "trace:guest_user_syscall,trace:guest_user_syscall_ret,trace:target_mmap,"
    "trace:target_mmap_complete,trace:user_setup_frame,trace:user_setup_rt_frame,"
    "trace:user_queue_signal,trace:user_dump_core_and_abort"
)

_OPENAT, _EXIT, _EXIT_GROUP, _CLONE, _EXECVE, _EXECVEAT = 56, 93, 94, 220, 221, 281
_CLONE_THREAD = 0x10000
_PROT_EXEC, _MAP_ANONYMOUS = 4, 0x20


@dataclass(eq=False)
class Block:
    """A translation block: instructions that run in a row, all or none."""

    start: int
    code: bytes = b""
    instructions: list[Instruction] = field(default_factory=list)


@dataclass(eq=False)
class GuestThread:
    blocks: list[Block] = field(default_factory=list)
    """Those that it has entered, until the listener removes them."""
    opening: bytes | None = None
    is_opening: bool = False
    is_cloning: bool = False
    has_faulted: bool = False
    """Until a handler is entered."""


class Listener(Protocol):
    def thread_started(self, thread: GuestThread, parent: GuestThread | None) -> None:
        """The first thread has no parent."""

    def thread_exited(self, thread: GuestThread) -> None:
        """Follows the system call by which it did."""

    def system_call(self, thread: GuestThread) -> None:
        """The thread's last block has run, up to its svc."""

    def faulted(self, thread: GuestThread, address: int) -> None:
        """The thread's last block, which is one instruction, led to a bad access there."""

    def code_mapped(self, start: int, size: int, offset: int, path: bytes | None) -> None:
        """The path is None for what QEMU loads itself: the program, then its interpreter."""

    def block_translated(self, block: Block) -> None:
        """Comes before the block first runs."""


class LogReader:
    def __init__(self, listener: Listener, is_stepping: bool) -> None:
        self.process_exited = False
        self.died_of_fault = False
        self._is_stepping = is_stepping
        self._signalled: GuestThread | None = None
        self._listener = listener
        self._partial_line = b""
        self._known_lines: dict[bytes, tuple[Callable[[Block], None], Block]] = {}
        self._lines_of: dict[Block, list[bytes]] = {}
        self._blocks: dict[bytes, Block] = {}
        self._translating: Block | None = None
        # QEMU names a thread by a pointer in some lines, and by an index in others.
        self._by_pointer: dict[bytes, GuestThread] = {}
        self._by_index: dict[int, GuestThread] = {}
        self._paths: dict[int, bytes] = {}
        self._mapping: tuple[int, int, bytes | None] | None = None
        # Any of these can follow the unfinished line of a system call that has yet to return.
        handlers: dict[bytes, Callable[..., None]] = {
            rb"^0x(\w+):  (\w{8})  (.*)": self._on_instruction,
            rb"(Trace (\d+): (\w+) \[.*)": self._on_execution,
            rb'^.*?\d+ openat\(.*?,"(.*)",O_': self._on_open,
            rb"guest_user_syscall cpu=(\w+) num=(\w+) arg1=(\w+)": self._on_call,
            rb"guest_user_syscall_ret cpu=(\w+) num=\w+ ret=(\w+)": self._on_return,
            rb"translate_block .*pc:(\w+), tb_code:(\w+)": self._on_translation,
            rb"Stopped execution of TB chain before (\w+)": self._on_cancellation,
            rb"target_mmap .*len=(\w+) prot=(\w+) flags=(\w+) fd=(\S+) offset=(\w+)": self._on_mmap,
            rb"target_mmap_complete retaddr=(\w+)": self._on_mmap_complete,
            rb"guest_cpu_enter cpu=(\w+)": self._on_thread_start,
            rb"guest_cpu_exit cpu=(\w+)": self._on_thread_exit,
            rb"user_queue_signal env=(\w+) signal 11$": self._on_own_signal,
            rb"--- SIGSEGV \{.*si_code=[12], si_addr=(\w+)": self._on_fault,
            rb"user_setup_(?:rt_)?frame env=(\w+)": self._on_signal_handler,
            rb"user_dump_core_and_abort env=(\w+)": self._on_fatal_signal,
        }
        self._handlers = [(re.compile(pattern), handler) for pattern, handler in handlers.items()]

    def feed(self, data: bytes) -> None:
        lines = (self._partial_line + data).split(b"\n")
        self._partial_line = lines.pop()
        recall = self._known_lines.get
        for line in lines:
            known = recall(line)
            if known is not None:
                known[0](known[1])
            else:
                self._parse(line)

    def _parse(self, line: bytes) -> None:
        if not line and self._translating and self._translating.instructions:
            self._listener.block_translated(self._translating)
            self._translating = None
        for pattern, handler in self._handlers:
            if match := pattern.search(line):
                handler(*match.groups())

    def _on_translation(self, start: bytes, host_code: bytes) -> None:
        if replaced := self._blocks.get(host_code):
            for line in self._lines_of.pop(replaced, ()):
                self._known_lines.pop(line, None)
        self._translating = self._blocks[host_code] = Block(int(start, 16))

    def _on_instruction(self, address: bytes, opcode: bytes, text: bytes) -> None:
        block = self._translating
        if block is None or int(address, 16) != block.start + len(block.code):
            raise WriterError(f"QEMU lists an instruction at 0x{address.decode()} out of turn")
        block.code += int(opcode, 16).to_bytes(4, "little")
        block.instructions.append(read_instruction(int(address, 16), 4, "A64", text.decode()))

    def _on_execution(self, line: bytes, index: bytes, host_code: bytes) -> None:
        thread, block = self._by_index.get(int(index)), self._blocks.get(host_code)
        if thread is None or block is None or not block.instructions:
            raise WriterError("this QEMU's log lacks threads or disassembly: 7.2's has both")
        thread.blocks.append(block)
        self._known_lines[line] = thread.blocks.append, block
        self._lines_of.setdefault(block, []).append(line)

    def _on_cancellation(self, host_code: bytes) -> None:
        block = self._blocks.get(host_code)
        threads = [thread for thread in self._by_index.values() if thread.blocks[-1:] == [block]]
        if len(threads) != 1:
            raise WriterError("QEMU stopped one of several threads in the same code: record again")
        threads[0].blocks.pop()

    def _on_thread_start(self, pointer: bytes) -> None:
        parent = next((thread for thread in self._by_index.values() if thread.is_cloning), None)
        index = max(self._by_index, default=-1) + 1
        thread = self._by_pointer[pointer] = self._by_index[index] = GuestThread()
        self._listener.thread_started(thread, parent)

    def _on_thread_exit(self, pointer: bytes) -> None:
        thread = self._by_pointer.pop(pointer)
        self._by_index = {i: other for i, other in self._by_index.items() if other is not thread}
        self._known_lines.clear()  # its index may be given to another
        self._lines_of.clear()
        self._listener.thread_exited(thread)

    def _on_call(self, pointer: bytes, number_text: bytes, argument: bytes) -> None:
        thread, number = self._by_pointer[pointer], int(number_text, 16)
        if not thread.blocks or thread.blocks[-1].instructions[-1].kind != Kind.SVC:
            raise WriterError("QEMU logs a system call by a thread that is not at an svc")
        if number in (_EXECVE, _EXECVEAT):
            raise WriterError("the program calls exec, which cannot be recorded")
        if number == _CLONE and not int(argument, 16) & _CLONE_THREAD:
            raise WriterError("the program forks, which cannot be recorded")
        thread.is_cloning, thread.is_opening = number == _CLONE, number == _OPENAT
        if number == _EXIT_GROUP or (number == _EXIT and len(self._by_index) == 1):
            self.process_exited = True
        self._listener.system_call(thread)

    def _on_open(self, path: bytes) -> None:
        # This line names no thread. A wrong guess is caught when code is held against its file.
        for thread in self._by_index.values():
            if thread.is_opening and thread.opening is None:
                thread.opening = path
                return

    def _on_return(self, pointer: bytes, result: bytes) -> None:
        thread = self._by_pointer[pointer]
        if thread.opening is not None:
            self._paths[int(result, 16)] = thread.opening
        thread.opening, thread.is_opening, thread.is_cloning = None, False, False

    def _on_mmap(self, size: bytes, rights: bytes, flags: bytes, fd: bytes, offset: bytes) -> None:
        is_code = int(rights, 16) & _PROT_EXEC and not int(flags, 16) & _MAP_ANONYMOUS
        path = self._paths.get(int(fd))
        is_known = path is not None or not self._blocks
        self._mapping = (int(size, 16), int(offset, 16), path) if is_code and is_known else None

    def _on_mmap_complete(self, start: bytes) -> None:
        if self._mapping is not None:
            self._listener.code_mapped(int(start, 16), *self._mapping)

    def _owner(self, registers: bytes) -> GuestThread:
        """Lines about signals name a thread by its registers, which lie inside its CPU."""
        starts = {int(pointer, 16): thread for pointer, thread in self._by_pointer.items()}
        return starts[max(start for start in starts if start <= int(registers, 16))]

    def _on_own_signal(self, registers: bytes) -> None:
        if self._signalled is not None:
            raise WriterError("two threads fault at once, which cannot be recorded")
        self._signalled = self._owner(registers)

    def _on_fault(self, address: bytes) -> None:
        thread, self._signalled = self._signalled, None
        if thread is None or not thread.blocks:  # the signal is not from an instruction
            return
        if not self._is_stepping:  # the log does not say how much of the block has run
            raise WriterError("the program faults, which can be recorded only with --faults")
        thread.has_faulted = True
        self._listener.faulted(thread, 0 if address == b"NULL" else int(address, 16))

    def _on_signal_handler(self, registers: bytes) -> None:
        thread = self._owner(registers)
        if not thread.has_faulted:
            raise WriterError("the program handles a signal, which cannot be recorded")
        thread.has_faulted = False

    def _on_fatal_signal(self, registers: bytes) -> None:
        self.died_of_fault = self._owner(registers).has_faulted
