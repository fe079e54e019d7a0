"""Seeded random programs, and random executions of them, for property tests."""

from dataclasses import replace
from random import Random

from .config import Config
from .events import Events
from .images import Image, assemble, assemble_kernel
from .instructions import INDIRECT, Kind
from .walker import FIRST_TID, Walker

# {label} is in the same function; {function} is anywhere in the same image.
_TEMPLATES = {
    "a64": (
        *("nop", "add x0, x0, #1", "ldr x1, [x2]", "wfi", "isb", "svc #0", "b {label}"),
        *("b.ne {label}", "b.ls {label}", "cbz x0, {label}", "tbnz w1, #3, {label}"),
        *("bl {function}", "bl {function}", "blr x1", "br x16", "ret", "retaa", "blraaz x2"),
    ),
    "a32": (
        *("nop", "addeq r0, r0, #1", "ldr r1, [r2]", "isb", "svc #0", "b {label}", "bne {label}"),
        *("bls {label}", "bl {function}", "blx r3", "blxne r3", "bx r2", "bxeq lr", "mov pc, lr"),
        *("pop {{r4, pc}}", "ldr pc, [r0]", "add pc, pc, r0", "ldmne r0, {{r1, pc}}"),
    ),
    "t32": (
        *("nop", "add.w r0, r1, #1", "ldr r1, [r2]", "isb", "svc #0", "b {label}", "bne {label}"),
        *("bls.w {label}", "cbz r0, 1f; nop; 1:", "bl {function}", "blx r3", "it eq; bxeq lr"),
        *("pop {{r4, pc}}", "pop {{r8, pc}}", "tbb [pc, r0]", "ldr pc, [sp], #4", "mov pc, r1"),
    ),
}


def _random_function(random: Random, name: str, isa: str, functions: list[str]) -> str:
    labels = [f"{name}_{index}" for index in range(random.randint(1, 12))]
    lines = [{"a64": "", "a32": " .balign 4; .arm", "t32": " .thumb"}[isa], f"{name}:"]
    for label in labels:
        template = random.choice(_TEMPLATES[isa])
        text = template.format(label=random.choice(labels), function=random.choice(functions))
        lines.append(f"  {label}: {text}")
    lines.append("  ret" if isa == "a64" else "  bx lr")
    return "\n".join(lines)


def random_images(seed: int) -> list[Image]:
    """A program, two libraries and the default kernel. Every third seed is AArch32."""
    random = Random(seed)
    isas = ("a32", "t32") if seed % 3 == 2 else ("a64",)
    far = 0xF7000000 if seed % 3 == 2 else 0xFFFF80000000
    images = []
    for name, address in ("app", 0x400000), ("near", 0x408000), ("far", far):
        functions = [f"{name}{index}" for index in range(6)]
        parts = [_random_function(random, f, random.choice(isas), functions) for f in functions]
        role = "program" if name == "app" else "library"
        images.append(assemble(name, "\n".join(parts), isas[0], address, role))
    return [*images, assemble_kernel()]


def random_config(seed: int, protocol: str) -> Config:
    random = Random(seed)
    config = Config(
        protocol=protocol,
        timestamps=random.random() < 0.8,
        vmid=random.random() < 0.3,
        return_stack=random.random() < 0.4,
        merged_targets=random.random() < 0.6,
        user_only=random.random() < 0.3,
        sync_period=random.choice((32, 256, 4096)),
    )
    speculation = random.choice((0, 0, 0, 2, 8, 40))
    # OpenCSD 1.3.3 cannot decode mispredicts, or commits in cycle counts.
    return replace(
        config,
        branch_broadcast=not config.return_stack and random.random() < 0.3,
        speculation=speculation,
        cycle_counts=not speculation and random.random() < 0.4,
    )


class _Driver:
    def __init__(self, walker: Walker, random: Random, breaks: bool) -> None:
        self._walker = walker
        self._random = random
        self._breaks = breaks
        user_images = [image for image in walker.images if image.role != "kernel"]
        self._targets = [address for image in user_images for address in image.labels.values()]
        self._taken_share = 0.5
        self._waiting = [FIRST_TID + 2]
        walker.launch(FIRST_TID, user_images)
        walker.new_thread(FIRST_TID + 1)
        walker.new_thread(FIRST_TID + 2)
        walker.start(random.choice(self._targets))
        walker.select_cpu(1)
        walker.switch(FIRST_TID + 1)
        walker.start(random.choice(self._targets))

    def advance(self) -> None:
        walker, random = self._walker, self._random
        chance = random.random()
        if chance < 0.02:
            walker.select_cpu(random.randrange(2))
        elif chance < 0.04:
            walker.exception(random.choice(("irq", "fault", "data-fault", "trap")))
        elif chance < 0.05:
            # Long runs of one outcome are what reach the larger atom formats.
            self._taken_share = random.choice((0.0, 0.5, 0.9, 1.0))
        elif chance < 0.055 and self._breaks:
            Events(walker).play(random.choice(("pause", "overflow", "buffer", "sync")))
        elif chance < 0.1:
            walker.resume()
        elif chance < 0.4 and walker.in_kernel and walker.instruction.kind == Kind.ISB:
            self._waiting.append(walker.thread.tid)
            walker.switch(self._waiting.pop(0))
        else:
            self._step()

    def _step(self) -> None:
        walker, random = self._walker, self._random
        instruction, thread = walker.instruction, walker.thread
        taken = random.random() < self._taken_share if instruction.conditional else None
        if instruction.kind == Kind.EXCEPTION_RETURN:
            # Sometimes leaving for elsewhere gets a thread out of an endless loop.
            nested = len(thread.exceptions) > 1
            goes_back = nested or (bool(thread.exceptions) and random.random() < 0.7)
        else:
            can_return = instruction.kind == Kind.RETURN and bool(thread.return_addresses)
            goes_back = can_return and random.random() < 0.9
        needs_target = instruction.kind in INDIRECT and not goes_back
        walker.step(taken, random.choice(self._targets) if needs_target else None)


def random_execution(seed: int, config: Config, steps: int = 3000, breaks: bool = True) -> Walker:
    """Three threads on two CPUs, with exceptions; `breaks` adds pauses, overflows and AUX ends."""
    walker = Walker(config, random_images(seed), cpus=(0, 1))
    driver = _Driver(walker, Random(seed), breaks)
    for _ in range(steps):
        driver.advance()
    walker.finish()
    return walker
