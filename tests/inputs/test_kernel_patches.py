"""A kernel that differs from its image: alternatives, static keys, ftrace and KPTI."""

import os
from pathlib import Path
from random import Random

import pytest

from common import SYMFS, missing
from patching import MODULE_ADDRESS, add_module, finish, losses, share_decoded, write_kcore
from tracegen.config import Config
from tracegen.images import KERNEL_ADDRESS, assemble, assemble_kernel, assemble_module
from tracegen.patched_kernel import (
    FEATURES,
    FTRACE,
    KEYS,
    KernelRun,
    alternative,
    random_code,
    random_kernel,
    static_key,
)

SEEDS = range(int(os.environ.get("AUXTRACE_SEEDS", 12)))
CONFIGS = [
    Config(),
    Config("ete", return_stack=True),
    Config("ete", speculation=16, mispredicts=True),
    Config(merged_targets=True, sync_period=256),
    Config(branch_broadcast=True, timestamps=False),
    Config("ete", speculation=8, cycle_counts=True, return_stack=True, sync_period=512),
]
KCORE = "--kcore", "proc/kcore"
BOOTED = {"booted", "feature2"}


@pytest.fixture
def branches(samples):
    def branches(*options, itrace="b"):
        (thread,) = samples("perf.data", *SYMFS, *options, itrace=itrace).values()
        return thread

    return branches


def some_of(names, random):
    return {name for name in names if random.random() < 0.5}


@pytest.mark.parametrize("seed", SEEDS)
def test_an_unpatched_vmlinux_gives_no_false_branch_while_keys_flip(branches, seed):
    random = Random(seed)
    booted = {"booted"} | some_of(FEATURES, random)
    run = KernelRun(random_kernel(seed), CONFIGS[seed % len(CONFIGS)], seed)
    for _ in range(4):
        run.patch(random_kernel(seed, booted | some_of(KEYS, random)))
        run.call(10, interrupts=0.005)
    finish(run, random_kernel(seed))
    native = branches()
    assert share_decoded(native, run) > 0.05
    assert losses(native) <= {"unknown_patch", "elided"}
    assert branches("--decoder", "opencsd", "--workers", "1") == native


@pytest.mark.parametrize("config", CONFIGS[:4])
@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_a_patched_vmlinux_is_exact(branches, config, decoder):
    kernel = random_kernel(3, BOOTED | {"key1", FTRACE})
    run = KernelRun(kernel, config)
    run.call(20, interrupts=0.005)
    finish(run, kernel)
    assert share_decoded(branches("--decoder", decoder), run) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("change", [set(KEYS), {FTRACE}], ids=["keys", "ftrace"])
def test_a_stale_kcore_gives_no_false_branch(branches, seed, change):
    copied = random_kernel(seed, BOOTED, keys_are_plain=True)
    run = KernelRun(copied, seed=seed)
    for on in set(), change, set():
        run.patch(random_kernel(seed, BOOTED | on, keys_are_plain=True))
        run.call(10)
    finish(run)
    write_kcore(copied)
    Path("linked").write_bytes(random_kernel(seed, keys_are_plain=True).elf.data)
    alone = branches(*KCORE)
    assert share_decoded(alone, run) > 0.5
    assert losses(alone) <= {"unknown_patch"}
    assert share_decoded(branches(*KCORE, "-k", "linked"), run) == 1


def twins(is_on):
    """A taken CBZ and the key's branch are one atom each, and lead to one place."""
    key = static_key("_text", is_on, "1f")
    return assemble_kernel(
        f"svc_vector: bl f; eret\nf: {key}; cbz x0, 1f; nop; 1: bl g; ret\ng: ret"
    )


@pytest.fixture
def undecided(run):
    run = KernelRun(twins(True))
    run.call(3)
    finish(run, twins(False))
    return run


def test_what_the_trace_leaves_open_is_a_gap_that_names_kcore(undecided, branches, run):
    samples = branches()
    gaps = [(s["reason"], s["sym"]) for s in samples if s["type"] == "gap" and s["lost"]]
    assert gaps == [("unknown_patch", "f")] * 3
    assert share_decoded(samples, undecided) > 0.5
    status = run("status", "-i", "perf.data", *SYMFS)
    assert "--kcore" in status.stdout and "--kcore" in status.stderr
    write_kcore(twins(True))
    assert share_decoded(branches(*KCORE), undecided) == 1


def test_a_gap_with_no_call_in_it_costs_no_frame(undecided, branches):
    chains = [s["callchain"] for s in branches(itrace="i1ig") if s.get("sym") == "g"]
    assert [[frame["sym"] for frame in chain] for chain in chains] == [
        ["g", "f", "svc_vector", "main"]
    ] * 3


def test_a_later_site_decides_an_earlier_one_of_its_feature(branches):
    def kernel(is_on):
        twin, plain = (alternative(5, is_on, "nop", f"b {label}") for label in ("1f", "2f"))
        return assemble_kernel(f"svc_vector: {twin}; cbz x0, 1f; nop; 1: bl f; eret\n"
                               f"f: {plain}; ret; 2: bl g; ret\ng: ret")  # fmt: skip

    run = KernelRun(kernel(True))
    run.call()
    finish(run, kernel(False))
    assert share_decoded(branches(), run) == 1


def test_forms_that_take_the_same_branches_need_no_decision(branches):
    def kernel(is_on):
        first, second = alternative(5, is_on, "nop", "isb"), alternative(5, is_on, "isb", "nop")
        return assemble_kernel(f"svc_vector: {first}; {second}; eret")

    run = KernelRun(kernel(True))
    run.call(2)
    finish(run, kernel(False))
    assert share_decoded(branches(), run) == 1


def test_a_vmlinux_of_another_build_costs_the_kcore_nothing(branches, decode):
    kernel = random_kernel(1, BOOTED)
    run = KernelRun(kernel)
    run.call(5)
    finish(run, random_kernel(2))
    write_kcore(kernel)
    assert "the memory is not that kernel's" in decode("perf.data", *SYMFS, *KCORE)["stderr"]
    assert share_decoded(branches(*KCORE), run) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_modules_tables_are_used(branches, seed):
    def source(on):
        return random_code(seed, on, keys_are_plain=True)

    def module(on):
        return assemble("m", source(on), address=MODULE_ADDRESS, role="kernel")

    kernel = assemble_kernel("svc_vector: blr x1; eret")
    run = KernelRun(kernel, seed=seed)
    run.patch(module({*FEATURES, *KEYS}))
    run.call(20, indirect=MODULE_ADDRESS)
    add_module(finish(run, kernel), "/m.ko", 8192)
    Path("symfs/m.ko").write_bytes(assemble_module(source(())))
    assert share_decoded(branches(), run) > 0.7
    write_kcore(kernel, {"m": module(FEATURES)})
    assert share_decoded(branches(*KCORE), run) == 1


TRAMPOLINE = """
entry: nop; bl work; {way_out}; br x29
work: ret
.balign 4096
__entry_tramp_text_start: .space 0x1400
tramp_vectors: bl 1f; b .; 1: {erratum}; ret
tramp_exit: nop; eret
__entry_tramp_text_end: nop
"""
TRAMPOLINE_OFFSET, VECTOR, EXIT = 0x1000, 0x1400, 0x1410


def load(value):
    parts = [value >> shift & 0xFFFF for shift in (32, 16, 0)]
    return "movn x29, {}, lsl 32; movk x29, {}, lsl 16; movk x29, {}".format(
        parts[0] ^ 0xFFFF, *parts[1:]
    )


@pytest.fixture(params=[(0xFFFFFBFFFDBF6000, "adds"), (0xFFFFFFFFFF5D3000, "loads")])
def kpti(run, request):
    """A recording, and its kernel in memory. Older kernels add to the alias; newer load the sum."""
    alias, style = request.param
    target = f"{load(alias)}; add x29, x29, x30" if style == "adds" else load(alias + EXIT)

    def source(is_on):
        erratum = alternative(9, is_on, "isb", "nop")
        return TRAMPOLINE.format(way_out=f"msr far_el1, x29; {target}", erratum=erratum)

    kernel = assemble_kernel(source(True))
    run = KernelRun(kernel)
    run.patch(assemble_kernel(source(True), alias - TRAMPOLINE_OFFSET))
    for _ in range(3):
        run.play(f"svc {alias + VECTOR}; return {KERNEL_ADDRESS + 8}; indirect {alias + EXIT}")
        run.play("eret; not-taken")
    finish(run)
    Path("linked").write_bytes(assemble_kernel(source(False)).elf.data)
    write_kcore(kernel, size=TRAMPOLINE_OFFSET)
    return run


def callers_of_work(samples):
    chains = [sample["callchain"] for sample in samples if sample.get("sym") == "work"]
    return [[frame["sym"] for frame in chain] for chain in chains]


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
@pytest.mark.parametrize("memory", [(), KCORE], ids=["vmlinux", "both"])
def test_the_trampoline_is_followed(kpti, branches, memory, decoder):
    options = *memory, "-k", "linked", "--decoder", decoder
    assert share_decoded(branches(*options), kpti) == 1
    assert callers_of_work(branches(*options, itrace="i1ig")) == [["work", "entry", "main"]] * 3


def test_a_missing_trampoline_is_named_and_costs_no_frame(kpti, branches, decode):
    status = decode("perf.data", *SYMFS, *KCORE)
    assert missing(status) == ["[kernel.trampoline]"]
    assert "supply it with --vmlinux" in status["stderr"]
    assert "maps to nothing" not in status["stderr"]
    assert callers_of_work(branches(*KCORE, itrace="i1ig")) == [["work", "entry", "main"]] * 3


def test_the_trace_shows_an_alias_that_the_code_does_not(branches):
    source = """
entry: br x29
__entry_tramp_text_start: bl 1f; b .; 1: ret
tramp_exit: eret
"""
    alias, kernel = 0xFFFF7DFFFE7FA000, assemble_kernel(source)
    run = KernelRun(kernel)
    run.patch(assemble_kernel(source, alias - 8))
    run.play(f"repeat 3: svc {alias}; return entry; indirect {alias + 12}; eret; not-taken")
    finish(run, kernel)
    assert share_decoded(branches(), run) == 1
