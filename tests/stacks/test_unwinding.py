"""Samples of a real stack: unwinding them by frame pointer, and completing traced stacks."""

import base64
import random
import struct
import subprocess

import pytest

from testbed.agent import Capture, mmap, open_for, raw_trace
from testbed.paths import ROOT
from testbed.varlink import VarlinkError
from tracegen.elf import Elf
from tracegen.images import resolve
from tracegen.perfdata import Clock
from tracegen.scenario import Scenario

SOURCE = ROOT / "tests/programs/dump_stack.c"
CHAIN = ["dump", "inner", "middle", "outer", "main", "_start"]
GCC32, CLANG32 = "arm-linux-gnueabihf-gcc", "clang --target=armv7a-linux-gnueabihf -fuse-ld=lld"
COMPILERS = {
    "gcc-a64": ("a64", "aarch64-linux-gnu-gcc"),
    "gcc-a64-pac": ("a64", "aarch64-linux-gnu-gcc -mbranch-protection=pac-ret+leaf"),
    "gcc-a32": ("a32", f"{GCC32} -marm"),
    "gcc-apcs": ("a32", f"{GCC32} -marm -mapcs-frame"),
    "clang-a32": ("a32", f"{CLANG32} -marm"),
    "clang-t32": ("t32", f"{CLANG32} -mthumb"),
}


def run(directory, mode, compiler, *flags):
    """The program, and the StackSample that it wrote of itself."""
    program = directory / "program"
    common = ["-O2", "-fno-omit-frame-pointer", "-nostdlib", "-static", "-fno-stack-protector"]
    subprocess.run([*compiler.split(), *common, *flags, SOURCE, "-o", program], check=True)
    qemu = "qemu-aarch64" if mode == "a64" else "qemu-arm"
    output = subprocess.run([qemu, "-cpu", "max", program], capture_output=True, check=True).stdout
    layout = "<5Q" if mode == "a64" else "<5I"
    names = ["pc", "sp", "lr"] + (["x29"] if mode == "a64" else ["r11", "r7"])
    registers = dict(zip(names, map(hex, struct.unpack_from(layout, output))))
    stack = base64.b64encode(output[struct.calcsize(layout) :]).decode()
    return program.read_bytes(), {"mode": mode, "registers": registers, "stack": stack}


def unwind(daemon, program, samples):
    """Each sample's stack, given as that of a thread with no trace."""
    capture = Capture(daemon.connect(), "sampled")
    tids = range(1, len(samples) + 1)
    records = [{"type": "comm", "pid": 1, "tid": tid, "comm": "app"} for tid in tids]
    for segment in Elf(program, "program").code_segments():
        records.append(mmap("/app", segment.address, segment.size, segment.offset) | {"pid": 1})
    capture.call("AddSideband", records=records)
    capture.send("AddImage", program, path="/app")
    samples = [{"position": 5, "pid": 1, "tid": t} | sample for t, sample in zip(tids, samples)]
    capture.call("AddStackSamples", samples=samples)
    capture.close()
    return daemon.call("GetStacks", capture="sampled")["stacks"]


def names(stack):
    return [frame["sym"] for frame in stack["callchain"]]


@pytest.mark.parametrize("shape", ["-DLEAF", "-DCALLER"])
@pytest.mark.parametrize("build", COMPILERS)
def test_each_frame_layout_unwinds_to_main(daemon, tmp_path, build, shape):
    program, sample = run(tmp_path, *COMPILERS[build], shape)
    (stack,) = unwind(daemon, program, [sample])
    assert (names(stack), stack["rooted"], stack["time"]) == (CHAIN, True, 5)


def test_the_return_addresses_were_signed(tmp_path):
    _, sample = run(tmp_path, *COMPILERS["gcc-a64-pac"], "-DCALLER")
    stack = base64.b64decode(sample["stack"])
    words = struct.unpack(f"<{len(stack) // 8}Q", stack)
    assert any(word >> 48 and 0x400000 <= word % 2**48 < 0x410000 for word in words)


@pytest.mark.parametrize("flags", ["-DLEAF", "-DCALLER", "-DCALLER -O0", "-DLEAF -Os"])
def test_gcc_thumb_is_short_and_has_no_false_frame(daemon, tmp_path, flags):
    program, sample = run(tmp_path, "t32", f"{GCC32} -mthumb", *flags.split())
    (stack,) = unwind(daemon, program, [sample])
    assert names(stack) == CHAIN[: len(names(stack))]
    assert "main" not in names(stack) and not stack["rooted"]


@pytest.mark.parametrize("build", ["gcc-a64", "gcc-a32", "clang-t32"])
def test_bad_stack_bytes_end_the_walk(daemon, tmp_path, build):
    program, sample = run(tmp_path, *COMPILERS[build], "-DCALLER")
    stack, noise = base64.b64decode(sample["stack"]), random.Random(1)
    spoilt = [stack[:size] + noise.randbytes(size % 3 * 200) for size in range(0, 200, 4)]
    samples = [sample | {"stack": base64.b64encode(data).decode()} for data in spoilt]
    chains = [names(stack) for stack in unwind(daemon, program, samples)]
    assert all(chain == CHAIN[: len(chain)] for chain in chains)
    assert chains[0] == ["dump"] and chains[-1] == CHAIN


def test_a_malformed_sample_is_refused_by_field(daemon):
    capture = Capture(daemon.connect(), "sampled")
    with pytest.raises(VarlinkError) as refusal:
        capture.call("AddStackSamples", samples=[{"position": 1, "pid": 1, "tid": 1}])
    assert refusal.value.parameters["field"] == "samples[0].registers"


MID_RUN = """
options attached

program app
_start:
    bl main
main:
    bl other
    bl work
    b.eq main
other:
    bl here
    ret
work:
    bl step
    bl here
    ret
step:
    nop
    nop
    ret
here:
    ret

events
    time 5000
    start work
    run step+4; irq; eret
    return; return; return main+8
    not-taken
"""


def traced_with(daemon, callchain, position, has_clock=True):
    """The chain of `here`, which runs after the sampled interrupt, and whether it is rooted."""
    walker = Scenario(MID_RUN).run("ete")
    samples = daemon.connect().subscribe(capture="mid", itrace="i1g", filter={"symbols": ["here"]})
    clock = {name: hex(value) for name, value in Clock()._asdict().items()}
    capture = open_for(daemon.connect(), "mid", walker, clock=clock if has_clock else None)
    addresses = [hex(resolve(walker.images, place)) for place in callchain]
    sample = {"position": position, "pid": 100, "tid": 100, "callchain": addresses}
    capture.call("AddStackSamples", samples=[sample])
    capture.send("AddAux", raw_trace(walker, 0), format="raw", cpu=0, position=9000)
    capture.close()
    (here,) = (sample for sample in samples if sample["type"] == "instruction")
    return names(here), here["rooted"]


WHOLE, SHORT = (["here", "work", "main", "_start"], True), (["here", "work"], False)


@pytest.mark.parametrize("has_clock", [True, False])
@pytest.mark.parametrize(
    "callchain, expected",
    [
        (["step+4", "work+4", "main+8", "_start+4"], WHOLE),
        (["step+4", "main+8", "_start+4"], WHOLE),  # a leaf hides its caller from frame pointers
        (["step+4", "other+4", "main+4", "_start+4"], SHORT),
        (["other", "main+4", "_start+4"], SHORT),
        (["step+4", "work+4", "main+12", "_start+4"], SHORT),  # main+12 follows no call
    ],
)
def test_a_sample_completes_a_stack_only_if_they_agree(daemon, callchain, expected, has_clock):
    assert traced_with(daemon, callchain, 5003, has_clock) == expected


def test_a_sample_from_another_time_completes_nothing(daemon):
    assert traced_with(daemon, ["step+4", "work+4", "main+8", "_start+4"], 8000) == SHORT
