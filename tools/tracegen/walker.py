"""Walks assembled programs as a machine would run them, tracing them and noting the truth."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .config import Config
from .errors import WriterError
from .images import PAGE, Image, describe
from .instructions import BRANCHES, CALLS, INDIRECT, Instruction, Kind
from .packets import Context, Place
from .perfdata import AuxFlag, Origin
from .recording import Chunk, Recording
from .truth import Break, Element, ExceptionEntry, Range
from .unit import EXCEPTION_NUMBERS, TraceUnit

FIRST_TID = 100
_MAX_STEPS = 100_000


class _Interrupted(NamedTuple):
    preferred_return: int
    call_depth: int


@dataclass
class Thread:
    pid: int
    tid: int
    images: list[Image]
    """Shared by the threads of a process."""
    return_addresses: list[int] = field(default_factory=list)
    exceptions: list[_Interrupted] = field(default_factory=list)


@dataclass
class _Cpu:
    thread: Thread
    pc: int | None = None
    paused: bool = False
    since_waypoint: list[Instruction] = field(default_factory=list)


@dataclass
class Excerpt:
    """A piece of trace that decodes by itself against one fixed memory, as a snapshot must."""

    chunks: list[Chunk] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    truth: dict[int, list[Element]] = field(default_factory=lambda: defaultdict(list))
    """By CPU."""

    @property
    def memory(self) -> dict[int, bytes]:
        return {image.address: image.code for image in self.images}


class Walker:
    """Every method acts on the current CPU. Trace begins by itself whenever it may."""

    def __init__(
        self,
        config: Config,
        images: Sequence[Image],
        cpus: Iterable[int] = (0,),
        unannounced: Collection[Image] = (),
    ) -> None:
        """`images` has all that may run, one kernel included. The `unannounced` get no MMAP."""
        self.images = images
        self.recording = Recording(config, cpus)
        self.truth: dict[int, list[Element]] = defaultdict(list)
        """By CPU: everything that the trace units were told."""
        self.excerpts = [Excerpt()]
        self.threads: dict[int, Thread] = {}
        self._config = config
        self._perf = self.recording.perf
        self._unannounced = unannounced
        self._kernel = next(image for image in images if image.role == "kernel")
        self._idle = {cpu: Thread(0, 0, []) for cpu in self.recording.units}
        self._cpus = {cpu: _Cpu(idle) for cpu, idle in self._idle.items()}
        self.cpu_number = next(iter(self._cpus))
        self._perf.kernel_mmap(
            self._kernel.address, len(self._kernel.code), self._kernel.elf.build_id()
        )

    # Where the machine is.

    @property
    def thread(self) -> Thread:
        return self._cpu.thread

    @property
    def instruction(self) -> Instruction:
        """The next instruction to execute."""
        address = self._cpu.pc
        if address is None:
            raise WriterError(f"CPU {self.cpu_number} has not been started")
        return self._instruction_at(address)

    @property
    def in_kernel(self) -> bool:
        return self._cpu.pc in self._kernel.instructions

    @property
    def _cpu(self) -> _Cpu:
        return self._cpus[self.cpu_number]

    @property
    def _unit(self) -> TraceUnit:
        return self.recording.units[self.cpu_number]

    def _image_at(self, address: int) -> Image:
        for image in (self._kernel, *self.thread.images):
            if address in image.instructions:
                return image
        where = describe(self.images, address)
        raise WriterError(f"thread {self.thread.tid} has no instruction at {where}")

    def _instruction_at(self, address: int) -> Instruction:
        return self._image_at(address).instructions[address]

    def _context(self) -> Context:
        level = (2 if self._config.vmid else 1) if self.in_kernel else 0
        return Context(level, self.instruction.isa == "A64", self.thread.tid)

    def _error(self, problem: str) -> WriterError:
        instruction = self.instruction
        where = describe(self.images, instruction.address)
        return WriterError(f"'{instruction.text}' at {where} {problem}")

    # Execution.

    def start(self, address: int) -> None:
        """Puts the CPU at an address. If it was being traced, that is a break."""
        self._unit.stop()
        self._cpu.pc = address

    def step(self, taken: bool | None = None, target: int | None = None) -> None:
        """Executes one instruction. Returns go where they should unless given a `target`."""
        instruction = self.instruction
        if instruction.conditional and taken is None:
            raise self._error("needs `taken` or `not-taken`")
        if taken is False and not instruction.conditional:
            raise self._error("is not conditional")
        self._begin_if_enabled()
        self.recording.now += 1
        self._cpu.since_waypoint.append(instruction)
        if instruction.kind == Kind.PLAIN or (instruction.kind == Kind.SVC and taken is False):
            self._cpu.pc = instruction.next_place.address
        elif instruction.kind == Kind.SVC:
            self._take_exception("svc", instruction.next_place, target)
        elif instruction.kind == Kind.EXCEPTION_RETURN:
            self._return_from_exception(target)
        else:
            self._pass_waypoint(instruction, taken is not False, target)

    def run_until(self, is_there: Callable[[Instruction], bool]) -> None:
        """Executes all that needs no decision, and stops before the first matching instruction."""
        for _ in range(_MAX_STEPS):
            instruction = self.instruction
            if is_there(instruction):
                return
            if instruction.kind in (Kind.SVC, Kind.EXCEPTION_RETURN):
                raise self._error("is in the way: it needs its own event")
            self.step()
        raise self._error("is in a loop that never gets there")

    def exception(self, name: str, vector: int | None = None) -> None:
        """Takes an exception instead of the next instruction."""
        self._begin_if_enabled()
        self._take_exception(name, self.instruction.place, vector)

    def _pass_waypoint(self, instruction: Instruction, taken: bool, target: int | None) -> None:
        branches = taken and instruction.kind in BRANCHES
        successor, link = instruction.next_place, None
        if branches:
            successor = self._instruction_at(self._branch_target(instruction, target)).place
            if instruction.kind in CALLS:
                link = instruction.next_place
                self.thread.return_addresses.append(link.address)
        self._close_range(branches)
        if self._unit.active:
            self._unit.waypoint(taken, successor, instruction.kind in INDIRECT, link)
            self.recording.timestamp_if_due(self.cpu_number)
        self._cpu.pc = successor.address

    def _branch_target(self, instruction: Instruction, target: int | None) -> int:
        if instruction.target is not None:
            return instruction.target
        stack = self.thread.return_addresses
        if instruction.kind == Kind.RETURN and stack:
            target = stack[-1] if target is None else target
            while target in stack and stack[-1] != target:
                stack.pop()
            stack.pop()
        if target is None:
            raise self._error("needs a target")
        return target

    def _take_exception(self, name: str, preferred_return: Place, vector: int | None) -> None:
        number, thread = EXCEPTION_NUMBERS[name], self.thread
        self._close_range(False)
        if self._unit.active:
            self._note(ExceptionEntry(thread.tid, number, preferred_return.address))
            self._unit.exception(number, preferred_return)
        depth = len(thread.return_addresses)
        thread.exceptions.append(_Interrupted(preferred_return.address, depth))
        family = {"svc": "svc", "irq": "irq", "fiq": "irq"}.get(name, "fault")
        self._enter(self._kernel.labels[f"{family}_vector"] if vector is None else vector)

    def _return_from_exception(self, target: int | None) -> None:
        if self.thread.exceptions:
            preferred_return, call_depth = self.thread.exceptions.pop()
            del self.thread.return_addresses[call_depth:]
            target = preferred_return if target is None else target
        if target is None:
            raise self._error("needs a target")
        self._close_range(True)
        if self._unit.active:
            self._unit.exception_return()
        self._enter(target)

    def _enter(self, address: int) -> None:
        self._cpu.pc = address
        if not self._may_trace():
            self._unit.stop()
        elif self._unit.active:
            self._unit.enter(self.instruction.place, self._context())

    # Trace, and the truth about it.

    def _may_trace(self) -> bool:
        filtered = self._config.user_only and self.in_kernel
        return self.recording.is_enabled(self.cpu_number) and not (self._cpu.paused or filtered)

    def _begin_if_enabled(self) -> None:
        if not self._unit.active and self._may_trace():
            self._cpu.since_waypoint.clear()
            self._note(Break())
            self.recording.begin(self.cpu_number, self.instruction.place, self._context())

    def _close_range(self, ends_in_taken_branch: bool) -> None:
        executed, self._cpu.since_waypoint = self._cpu.since_waypoint, []
        if not executed or not self._unit.active:
            return
        first, last = executed[0], executed[-1]
        self._show_in_excerpt(self._image_at(first.address))
        extent = first.address, last.next_place.address, len(executed), last.size
        self._note(Range(self.thread.tid, first.isa, *extent, ends_in_taken_branch))

    def _note(self, element: Element) -> None:
        for truth in self.truth, self.excerpts[-1].truth:
            elements = truth[self.cpu_number]
            if not isinstance(element, Break) or elements[-1:] not in ([], [Break()]):
                elements.append(element)

    def _show_in_excerpt(self, image: Image) -> None:
        if image in self.excerpts[-1].images:
            return
        if any(image.overlaps(shown) for shown in self.excerpts[-1].images):
            self._cut_excerpt()
        self.excerpts[-1].images.append(image)

    def _cut_excerpt(self) -> None:
        self._fill_excerpt()
        self.excerpts.append(Excerpt())
        for unit in self.recording.units.values():
            unit.sync()

    def _fill_excerpt(self) -> None:
        for cpu, unit in self.recording.units.items():
            unit.flush()
            self.recording.collect(cpu)
        self.excerpts[-1].chunks += self.recording.encoded
        self.recording.encoded.clear()

    def pause(self) -> None:
        self._cpu.paused = True
        self._unit.stop()

    def resume(self) -> None:
        self._cpu.paused = False

    def overflow(self) -> None:
        """Loses trace until `resume`."""
        self._begin_if_enabled()
        self._unit.overflow()
        self.pause()

    def sync(self) -> None:
        self._unit.sync()

    def inject(self, data: bytes) -> None:
        """Puts arbitrary bytes in the trace. The excerpts and the truth do not get them."""
        self._begin_if_enabled()
        self.recording.inject(self.cpu_number, data)

    def barrier(self) -> None:
        if not self._config.framed:
            raise WriterError("raw trace has no barriers: add the option `etm4`")
        self.recording.barrier(self.cpu_number)
        self._cut_excerpt()

    def wrap(self) -> None:
        """Overwrites what the sink holds. The excerpts and the truth still have it."""
        self.recording.wrap(self.cpu_number)
        self._cut_excerpt()

    def end_buffers(self, flags: AuxFlag = AuxFlag.NONE) -> None:
        """Ends every AUX record. The flags go on the one that holds this CPU's trace."""
        self.recording.end_buffer(self.cpu_number, flags)
        self.recording.end_all_buffers()

    def set_time(self, nanoseconds: int) -> None:
        if nanoseconds < self.recording.now:
            raise WriterError(f"the time is already {self.recording.now}")
        self.recording.timestamp()
        self.recording.now = nanoseconds
        self.recording.timestamp()

    # Threads and their sideband.

    def select_cpu(self, number: int) -> None:
        if number not in self._cpus:
            raise WriterError(f"there is no CPU {number}")
        self._unit.timestamp()
        self.recording.collect(self.cpu_number)
        self.cpu_number = number
        self._unit.timestamp()

    def switch(self, tid: int) -> None:
        """Changes thread after the kernel's next ISB, or at once on a CPU not yet started."""
        thread = self._idle[self.cpu_number] if tid == 0 else self.threads.get(tid)
        if thread is None:
            raise WriterError(f"there is no thread {tid}")
        if tid and any(cpu.thread is thread for cpu in self._cpus.values()):
            raise WriterError(f"thread {tid} is already running")
        if self._cpu.pc is not None:
            if not self.in_kernel:
                raise self._error("is not in the kernel, where threads switch")
            self.run_until(lambda instruction: instruction.kind == Kind.ISB)
            self.step()
        self._schedule(thread)

    def migrate(self, number: int) -> None:
        """Moves the thread to an idle CPU, where it goes on. The move itself is not traced."""
        thread, pc = self.thread, self._cpu.pc
        if number in self._cpus and self._cpus[number].thread.tid != 0:
            raise WriterError(f"CPU {number} is not idle")
        self._unit.stop()
        self._schedule(self._idle[self.cpu_number])
        self._cpu.pc = None
        self.select_cpu(number)
        self._unit.stop()
        self._schedule(thread)
        self._cpu.pc = pc

    def _schedule(self, thread: Thread) -> None:
        self.recording.switch(self.cpu_number, thread.pid, thread.tid)
        self._cpu.thread = thread

    def add_process(self, pid: int, images: Sequence[Image]) -> None:
        """A process that is older than the recording."""
        self._add_thread(Thread(pid, pid, list(images)))
        self._perf.comm(Origin(pid, pid), images[0].name)
        for image in images:
            self._announce(Origin(pid, pid), image)

    def launch(self, pid: int, images: Sequence[Image]) -> None:
        """A process that the recording sees being executed, on this CPU."""
        self._cpu.thread = self._add_thread(Thread(pid, pid, []))
        self.recording.launch(self.cpu_number, pid)
        self.exec(images)

    def fork(self, pid: int) -> None:
        parent = self.thread
        stacks = list(parent.return_addresses), list(parent.exceptions)
        self._add_thread(Thread(pid, pid, list(parent.images), *stacks))
        self._record(lambda origin: self._perf.fork(origin, pid, pid))

    def new_thread(self, tid: int) -> None:
        """Like clone(2), it first returns from the kernel to where its parent does."""
        parent = self.thread
        exceptions = [e._replace(call_depth=0) for e in parent.exceptions[:1]]
        self._add_thread(Thread(parent.pid, tid, parent.images, [], exceptions))
        self._record(lambda origin: self._perf.fork(origin, origin.pid, tid))

    def exec(self, images: Sequence[Image]) -> None:
        thread = self.thread
        thread.images = []
        if thread.exceptions:
            del thread.return_addresses[: thread.exceptions[0].call_depth]
        thread.exceptions.clear()
        self._record(lambda origin: self._perf.comm(origin, images[0].name, is_exec=True))
        for image in images:
            self.mmap(image)

    def mmap(self, image: Image) -> None:
        mapped = self.thread.images
        mapped[:] = [image, *(other for other in mapped if not other.overlaps(image))]
        self._record(lambda origin: self._announce(origin, image))

    def rename(self, name: str) -> None:
        self._record(lambda origin: self._perf.comm(origin, name))

    def exit(self) -> None:
        self.recording.exit(self.cpu_number)

    def _add_thread(self, thread: Thread) -> Thread:
        self.threads[thread.tid] = thread
        return thread

    def _record(self, write: Callable[[Origin], None]) -> None:
        """Writes sideband between two timestamps, so that its place in the trace is certain."""
        write(self.recording.sideband(self.cpu_number))
        self.recording.timestamp()

    def _announce(self, origin: Origin, image: Image) -> None:
        if image not in self._unannounced:
            offset = image.file_offset - image.address % PAGE
            place = image.pages.start, len(image.pages), offset
            self._perf.mmap2(origin, *place, image.path, image.elf.build_id())

    # Output.

    def finish(self) -> None:
        """Ends the recording."""
        self.end_buffers()
        self.recording.drain()
        self._fill_excerpt()

    def write(self, directory: Path, withheld: Collection[Image] = ()) -> None:
        """Writes a finished recording as `perf.data` and `symfs/`."""
        (directory / "symfs").mkdir(parents=True, exist_ok=True)
        self._perf.write(directory / "perf.data")
        for image in self.images:
            if image not in withheld:
                path = directory / "symfs" / image.path.lstrip("/")
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(image.elf.data)
