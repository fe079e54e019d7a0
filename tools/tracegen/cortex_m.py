"""A Cortex-M core with its trace unit: it runs firmware, and knows what really happened."""

from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from .config import Config
from .etm3 import Etm3Writer
from .images import Image, assemble
from .instructions import BRANCHES, CALLS, INDIRECT, Instruction, Kind
from .packets import Context, Place
from .snapshot import buffers_of, write_snapshot
from .unit import TraceUnit

FLASH = 0x8000000
CHAINED = Place(0xFFFFFFFE, True)
# As ETMv4 and ETMv3 number them. Each has a handler of its name.
EXCEPTIONS = {
    "usage_fault": (6, 9),
    "svcall": (11, 11),
    "pendsv": (14, 14),
    "systick": (15, 15),
    "irq0": (16, 8),
    "irq40": (0x228, 0x38),
}
_FLAGS = {"usage_fault": {"call", "interrupt"}, "svcall": {"call", "syscall"}}


def firmware(source: str, address: int = FLASH) -> Image:
    architecture = " .arch armv8.1-m.main; .arch_extension mve; .arch_extension pacbti\n"
    return assemble("firmware.elf", architecture + source, "t32", address)


def m_config(protocol: str = "etm4", **changes: Any) -> Config:
    return replace(Config(protocol, "m", timestamps=False, context_id=False), **changes)


class Edge(NamedTuple):
    source: int
    target: int
    flags: frozenset[str]
    """The sample's flags that say what the branch does to the stack."""


class _Frame(NamedTuple):
    resume: int
    is_exception: bool


class Core:
    def __init__(self, config: Config, image: Image, start: str) -> None:
        self.config, self.image = config, image
        self.chains: list[list[int]] = []
        """For each instruction that ran: its address, and those of its frames, innermost first."""
        self.depths: list[int] = []
        self.edges: list[Edge] = []
        self.frames: list[_Frame] = []
        self.pc = image.labels[start]
        self._etm3 = Etm3Writer() if config.protocol == "etm3" else None
        self._etm4 = TraceUnit(config, lambda: 1000 + len(self.chains))
        self._owes_address = False
        self._etm4.begin(self._place, self._context)
        if self._etm3:
            self._etm3.sync(self._place)

    @property
    def instruction(self) -> Instruction:
        return self.image.instructions[self.pc]

    @property
    def depth(self) -> int:
        """How many exceptions are nested."""
        return sum(frame.is_exception for frame in self.frames)

    @property
    def is_leaving_exception(self) -> bool:
        return self.instruction.kind == Kind.RETURN and self.frames[-1].is_exception

    @property
    def has_just_branched(self) -> bool:
        return self.edges[-1][:2] == (self.chains[-1][0], self.pc)

    @property
    def _place(self) -> Place:
        return Place(self.pc, True)

    @property
    def _context(self) -> Context:
        return Context(3 if self.depth else 0, False, 0)

    def _execute(self, passes: bool = True) -> Instruction:
        self.chains.append([self.pc, *(frame.resume for frame in reversed(self.frames))])
        self.depths.append(self.depth)
        if self._etm3:
            self._give_address()
            if len(self.chains) % self.config.sync_period == 0:
                self._etm3.sync(self._place, is_periodic=True)
            self._etm3.atom(passes)
        return self.instruction

    def _give_address(self) -> None:
        if self._etm3 and self._owes_address:
            self._etm3.branch(self._place)
        self._owes_address = False

    def step(self, taken: bool = True, target: int | None = None) -> None:
        if self.is_leaving_exception and taken:
            self.leave_exception()
            return
        instruction = self._execute(taken)
        kind, after = instruction.kind, instruction.next_place
        self.pc = after.address
        if kind == Kind.SVC:
            self.interrupt("svcall")
        elif kind == Kind.ISB or (kind in BRANCHES and not taken):
            self._etm4.waypoint(kind == Kind.ISB, after)
        elif kind in BRANCHES:
            self.pc = instruction.target or target or self.frames.pop().resume
            link = after if kind in CALLS else None
            if link:
                self.frames.append(_Frame(link.address, False))
            flags = {"call"} if link else {"return"} if kind == Kind.RETURN else set()
            self.edges.append(Edge(instruction.address, self.pc, frozenset(flags)))
            self._etm4.waypoint(True, self._place, kind in INDIRECT, link)
            self._owes_address = kind in INDIRECT
            if instruction.text.startswith("bxns"):
                self._etm4.packets.function_return()

    def run_to(self, label: str) -> None:
        """Takes every branch on the way."""
        while self.pc != self.image.labels[label]:
            self.step()

    def interrupt(self, name: str, cancels: bool = False, hides_target: bool = False) -> None:
        """ETMv3 may have traced the next instruction already, or not yet where a branch led."""
        self._etm4.exception(EXCEPTIONS[name][0], self._place)
        if not hides_target:
            self._give_address()
        if self._etm3 and cancels:
            self._give_address()
            self._etm3.atom()
        self._enter(name, cancels)

    def _enter(self, name: str, cancels: bool) -> None:
        self.frames.append(_Frame(self.pc, True))
        source, self.pc = self.pc - 2 * (name == "svcall"), self.image.labels[name]
        flags = _FLAGS.get(name, {"call", "interrupt", "async"})
        self.edges.append(Edge(source, self.pc, frozenset(flags)))
        self._etm4.enter(self._place, self._context)
        self._owes_address = False
        if self._etm3:
            self._etm3.branch(self._place, EXCEPTIONS[name][1], cancels)

    def leave_exception(self, chains_to: str | None = None, cancels: bool = False) -> None:
        source = self._execute().address
        self.pc = self.frames.pop().resume
        after_svc = self.image.instructions.get(self.pc - 2)
        kind = "syscall" if after_svc and after_svc.kind == Kind.SVC else "interrupt"
        self.edges.append(Edge(source, self.pc, frozenset(("return", kind))))
        self._etm4.exception_return()
        if self._etm3:
            self._etm3.exception_exit()
        if chains_to:
            self._etm4.exception(EXCEPTIONS[chains_to][0], CHAINED)
            self._enter(chains_to, cancels)
        else:
            self._etm4.enter(self._place, self._context)
            self._owes_address = True
            self._give_address()

    def new_task(self, label: str) -> list[_Frame]:
        """Frames to put in place of the core's while it is in a handler, as a scheduler does."""
        return [_Frame(self.image.labels[label], True)]

    def finish(self) -> bytes:
        """The trace. The last instruction must have been a branch."""
        self._give_address()
        self._etm4.stop()
        self.trace = self._etm3.take() if self._etm3 else self._etm4.packets.take()
        return self.trace

    def write_snapshot(self, directory: Path) -> Path:
        """Writes a snapshot, with the firmware as a plain dump, and its ELF file beside that."""
        buffers = buffers_of(self.config, [(0, self.finish())])
        write_snapshot(directory, self.config, buffers, {self.image.address: self.image.code})
        (directory / "firmware.elf").write_bytes(self.image.elf.data)
        return directory


# {later} is a label further on in the function, and {callee} a function further on.
_ARMV7 = (
    *("nop", "add.w r0, r1, #1", "ldr r1, [r2]", "wfi", "isb", "b {later}", "bne.w {label}"),
    *("cbz r0, 1f; nop; 1:", "bl {callee}", "bl {callee}", "blx r3", "it eq; bxeq lr", "svc #0"),
)
_ARMV8 = (
    *("wls lr, r0, 1f; 2: nop; le lr, 2b; 1:", "wlstp.8 lr, r1, 1f; 2: nop; letp lr, 2b; 1:"),
    *("dls lr, r0", "dlstp.16 lr, r2", "lctp", "vctp.32 r1", "csel r0, r1, r2, eq", "sg"),
    *("clrm {{r0, lr, apsr}}", "blxns r2", "pacbti ip, lr, sp", "autg ip, lr, sp"),
    *("bf 1f, 2f; nop; 1: b.w 2f; 2: nop", "bfl 1f, {callee}; nop; 1: bl {callee}"),
)


def random_firmware(seed: int, is_armv8: bool) -> Image:
    random, lines = Random(seed), []
    workers = [f"work{index}" for index in range(6)]
    for name in "main", "other_task", *EXCEPTIONS, *workers:
        callees = workers[workers.index(name) + 1 :] if name in workers else workers
        templates = [
            template
            for template in _ARMV7 + _ARMV8 * is_armv8
            if (callees or "bl" not in template)
            and not ("svc" in template and name not in ("main", "other_task"))
            and not ("bxeq" in template and name not in workers)
        ]
        labels = [f"{name}_{index}" for index in range(random.randint(2, 10))]
        lines.append(f"{name}:" + " msr psp, r0" * (name == "pendsv"))
        for index, label in enumerate(labels[:-1]):
            text = random.choice(templates).format(
                label=random.choice(labels),
                later=random.choice(labels[index + 1 :]),
                callee=random.choice(callees or [""]),
            )
            lines.append(f"  {label}: {text}")
        returns = ["bx lr", "pop {r4, pc}", "ldr pc, [sp], #4"]
        returns += ["bxaut ip, lr, sp", "bxns lr"] * (is_armv8 and name in workers)
        is_task = name in ("main", "other_task")
        lines.append(f"  {labels[-1]}: " + (f"b {name}" if is_task else random.choice(returns)))
    return firmware("\n".join(lines))


def random_m_config(seed: int, protocol: str) -> Config:
    random = Random(seed)
    return m_config(
        protocol,
        timestamps=protocol == "etm4" and random.random() < 0.5,
        return_stack=random.random() < 0.4,
        merged_targets=random.random() < 0.5,
        speculation=random.choice((0, 0, 2, 8)),
        sync_period=random.choice((32, 256, 4096)),
    )


def random_run(
    seed: int, config: Config, image: Image, steps: int = 3000, tasks: bool = False
) -> Core:
    """Runs with interrupts that nest and chain. `tasks` adds a scheduler with two tasks."""
    core, random = Core(config, image, "main"), Random(seed)
    waiting = core.new_task("other_task")
    interrupts = ["usage_fault", "systick", "irq0", "irq40"]
    workers = sorted(at for name, at in image.labels.items() if name[:-1] == "work")
    while len(core.chains) < steps or core.depth or not core.has_just_branched:
        instruction, chance, cancels = core.instruction, random.random(), random.random() < 0.5
        if chance < 0.03 and core.depth < 3 and len(core.chains) < steps:
            name = random.choice(interrupts + ["pendsv"] * (tasks and not core.depth))
            core.interrupt(name, cancels, hides_target=not tasks)
        elif core.is_leaving_exception:
            switches = image.labels["pendsv"] <= core.pc < image.labels["systick"]
            if switches:
                core.frames, waiting = waiting, core.frames
            core.leave_exception(random.choice(interrupts) if chance < 0.3 else None, cancels)
        else:
            callees = [at for at in workers if at > core.pc]
            target = random.choice(callees) if instruction.kind == Kind.INDIRECT_CALL else None
            core.step(not instruction.conditional or random.random() < 0.5, target)
    return core
