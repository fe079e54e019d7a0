"""A tracer or probe that hooks a return costs no caller. tests/scenarios/stacks has more."""

import subprocess

import pytest

from support.programs import record_under_qemu
from testbed.client import recording
from testbed.paths import ROOT
from tracegen.scenario import Scenario
from tracegen.walker import Walker

KERNEL_PROBE = """
program app
_start:
    svc #0
    b.eq _start

kernel
svc_vector:
    bl probed
    bl here
    eret
probed:
    brk #4
    bl here
    ret
trampoline:
    brk #7
here:
    ret

library slots at=0xffff800090000000 missing
slot:
    nop
    brk #6

events
    start _start
    svc; run probed; TRAP; eret slot; step; TRAP; eret probed+4
    return; return trampoline; TRAP; eret svc_vector+4
    eret; not-taken
"""


def chains(auxtrace, directory, symbol="here"):
    choice = ["--itrace=i1ig64", "--symbols", symbol]
    samples = auxtrace.json("samples", *choice, "-i", *recording(directory))
    return [s for s in samples if s["type"] == "instruction" and s["symoff"] == 0]


def names(auxtrace, directory):
    samples = chains(auxtrace, directory)
    assert all(sample["rooted"] for sample in samples)
    return [" ".join(frame["sym"] for frame in sample["callchain"]) for sample in samples]


@pytest.mark.parametrize(
    "case, first",
    [("return-hook", "here middle outer"), ("user-return-probe", "here outer")],
)
def test_field_cases(auxtrace, traces, case, first):
    assert names(auxtrace, traces / "field" / case) == [f"{first} main _start", "here main _start"]
    calls = auxtrace.json("samples", "--calls", "-i", *recording(traces / "field" / case))
    (outer,) = [call for call in calls if call.get("sym") == "outer"]
    assert (outer["depth"], outer["call_seen"], outer["return_seen"]) == (2, True, True)


@pytest.mark.parametrize("trap", ["trap", "serror"])
def test_a_kernel_probe_whose_instruction_runs_in_missing_code(
    auxtrace, monkeypatch, tmp_path, trap
):
    """Debug exceptions count as asynchronous, for which `serror` stands."""
    in_kernel = property(lambda walker: walker.instruction.address >= 1 << 63)
    monkeypatch.setattr(Walker, "in_kernel", in_kernel)
    Scenario(KERNEL_PROBE.replace("TRAP", trap)).write("ete", tmp_path)
    assert names(auxtrace, tmp_path) == ["here probed svc_vector _start", "here svc_vector _start"]


@pytest.mark.parametrize("flags", [[], ["-s"]])
def test_a_program_that_hooks_its_own_returns(auxtrace, tmp_path, flags):
    program = tmp_path / "hooked"
    build = ["aarch64-linux-gnu-gcc", "-O2", "-rdynamic", *flags, "-o", program]
    subprocess.run([*build, ROOT / "tests/programs/hooked.c"], check=True)
    lines = record_under_qemu(program)
    truth = [line.split() for line in lines.splitlines()]
    samples = chains(auxtrace, tmp_path, "checkpoint")
    assert len(samples) == len(truth) == 18
    assert all(sample["rooted"] for sample in samples)
    # The program does not know the two callers of main's caller.
    assert [[frame["ip"] for frame in s["callchain"][:-2]] for s in samples] == truth
