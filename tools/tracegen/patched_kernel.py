"""Made-up kernels that rewrite themselves, with Linux's tables of where; and runs of them."""

from collections.abc import Collection
from dataclasses import replace
from random import Random

from .config import Config
from .events import Events
from .images import Image, assemble, assemble_kernel
from .walker import FIRST_TID, Walker

FEATURES = ("feature1", "feature2", "feature3")
KEYS = ("key0", "key1", "key2")
FTRACE = "ftrace"
PROGRAM = "main: svc #0; b.eq main; b main"
_FUNCTIONS = 7


def static_key(key: str, is_on: bool, target: str) -> str:
    """The source of a static key's branch. Any symbol can serve as the key."""
    entry = f".balign 8; .long 7b - ., {target} - .; .quad {key} - ."
    site = f"b {target}" if is_on else "nop"
    return f'7: {site}; .pushsection __jump_table, "a"; {entry}; .popsection'


def alternative(feature: int, is_on: bool, original: str, replacement: str | None) -> str:
    """With no replacement, a function of the kernel's turns the original into a nop."""
    if replacement is None:
        entry = f".long 7b - ., alt_cb_patch_nops - .; .hword {0x8000 | feature}; .byte 4, 0"
    else:
        entry = f".long 7b - ., 8f - .; .hword {feature}; .byte 9f - 8f, 9f - 8f"
    return (
        f"7: {(replacement or 'nop') if is_on else original}; "
        f'.pushsection .altinstructions, "a"; {entry}; .popsection; '
        f".subsection 1; 8: {replacement or ''}; 9: .previous"
    )


def random_code(seed: int, on: Collection[str], keys_are_plain: bool = False) -> str:
    """
    Functions from `f0` on, with the same layout whichever FEATURES, KEYS and FTRACE are on.
    If `keys_are_plain`, each key leads to a call, so that the trace always shows its state.
    """
    random = Random(seed)
    lines = []
    for number in range(_FUNCTIONS):
        traced = FTRACE in on and number % 2
        lines.append(f"f{number}: " + ("mov x9, x30; bl ftrace_caller" if traced else "nop; nop"))
        aside = []
        for index in range(random.randint(3, 6)):
            after, out = f".Lafter{number}_{index}", f".Lout{number}_{index}"
            later = range(number + 1, _FUNCTIONS)
            call = f"bl f{random.choice(later)}" if later else "bl leaf"
            key, feature = random.choice(KEYS), random.randint(1, len(FEATURES))
            has_it = FEATURES[feature - 1] in on
            choices = [
                f"cbz x0, {after}; add x0, x0, 1",
                f"cbz x0, {out}",
                call,
                static_key(key, key in on, out),
                static_key(key, key in on, out),
                alternative(feature, has_it, "nop", f"b {out}"),
                alternative(feature, has_it, f"b {out}", None),
                alternative(feature, has_it, "nop; nop", "isb; add x1, x1, 1"),
                alternative(feature, has_it, "1: add x1, x1, 1; cbnz x2, 1b", "nop; nop"),
                alternative(feature, has_it, "nop; nop", f"cbz x1, .+8; {call}"),
            ]
            lines.append(f"    {random.choice(choices)}; {after}:")
            body = random.choice(["nop", "bl leaf", f"cbz x3, {after}"])
            aside.append(f"    {out}: {'bl leaf' if keys_are_plain else body}; b {after}")
        lines += ["    ret", *aside]
    lines += ["leaf: ret", "ftrace_caller: bl leaf; ret x9", "alt_cb_patch_nops: ret"]
    keys = "; ".join(f"{key}: .quad 0" for key in KEYS)
    return "\n".join([*lines, f'.pushsection .keys, "a"; .balign 8; {keys}; .popsection'])


def random_kernel(seed: int, on: Collection[str] = (), keys_are_plain: bool = False) -> Image:
    """ "booted" in `on` applies the alternative that every CPU gets, as a running kernel has."""
    always = alternative(0, "booted" in on, "b 2f", None)
    entry = f"svc_vector: {always}; 2: bl f0; eret\n"
    return assemble_kernel(entry + random_code(seed, on, keys_are_plain))


class KernelRun:
    """A program that makes system calls, on a kernel whose code can be changed under it."""

    def __init__(self, kernel: Image, config: Config = Config(), seed: int = 0) -> None:
        self._kernel = replace(kernel, instructions=dict(kernel.instructions))
        self._random = Random(seed)
        program = assemble("app", PROGRAM)
        # perf 6.1 puts build IDs in one table, which a test that swaps the kernel can leave out.
        config = replace(config, perf_version="6.1")
        self.walker = Walker(config, [program, self._kernel])
        self.walker.add_process(FIRST_TID, [program])
        self.walker.switch(FIRST_TID)
        self.walker.start(program.address)
        self.play = Events(self.walker).play

    def patch(self, code: Image) -> None:
        """From now on the kernel has this code, at the image's addresses."""
        self._kernel.instructions.update(code.instructions)

    def call(self, times: int = 1, indirect: int | None = None, interrupts: float = 0) -> None:
        """System calls, whose branches go at random. An indirect call goes to `indirect`."""
        for _ in range(times):
            self.play("svc")
            while self.walker.in_kernel:
                instruction = self.walker.instruction
                if self._random.random() < interrupts:
                    self.play("irq; eret")
                self.walker.step(
                    self._random.random() < 0.5 if instruction.conditional else None,
                    indirect if instruction.text.startswith("blr") else None,
                )
            self.play("not-taken; step")
