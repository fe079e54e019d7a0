"""What ETMv3 leaves unsaid around exceptions, on a Cortex-R5 in A32."""

import pytest

from tracegen.config import Config
from tracegen.etm3 import Etm3Writer
from tracegen.images import assemble
from tracegen.packets import Place
from tracegen.snapshot import buffers_of, write_snapshot

IRQ, DATA_ABORT = 14, 12
CODE = """
main:       bl outer
  back:     b main
outer:      bl inner
  between:  blx r3
  last:     bx lr
inner:      nop
  load:     ldr r0, [r1]
  end:      bx lr
vector:     nop
  resume:   subs pc, lr, #4
"""
IMAGE = assemble("firmware.elf", CODE, "a32", 0x2000)
NAMES = {address: name for name, address in IMAGE.labels.items()} | {0: "0"}


@pytest.fixture
def decode(auxtrace, tmp_path):
    """A number is so many atoms, a label an address, and a tuple an exception and its Cancel bit.

    Gives each instruction with its callers, each exception, and each loss.
    """

    def decode(start, *steps):
        packets, config = Etm3Writer(), Config("etm3", "r")
        packets.sync(Place(IMAGE.labels.get(start, 0x9000)))
        for step in steps:
            if isinstance(step, tuple):
                packets.branch(Place(IMAGE.labels["vector"]), *step)
            elif isinstance(step, str):
                packets.branch(Place(IMAGE.labels[step]))
            else:
                for _ in range(step):
                    packets.atom()
        write_snapshot(tmp_path, config, buffers_of(config, [(0, packets.take())]), {})
        (tmp_path / "firmware.elf").write_bytes(IMAGE.elf.data)
        with open(tmp_path / "cpu_0.ini", "a") as ini:
            ini.write("[dump]\nfile=firmware.elf\n")
        seen = []
        for sample in auxtrace.json("samples", "-i", tmp_path, "--itrace=bi1g"):
            if sample["type"] == "instruction":
                seen.append(" ".join(NAMES[int(f["ip"], 16)] for f in sample["callchain"]))
            elif sample["type"] == "gap":
                seen += [sample["reason"]] * sample["lost"]
            elif {"call", "interrupt"} <= set(sample["flags"]):
                seen.append(f"exception at {NAMES[int(sample['ip'], 16)]}")
        return seen

    return decode


CALLS = ["main", "outer back", "inner between back", "load between back", "end between back"]


def handler(*frames):
    return [f"exception at {frames[0]}", *(" ".join((at, *frames)) for at in ("vector", "resume"))]


def test_atoms_in_missing_code_are_one_gap(decode):
    assert decode("elsewhere", 40, "inner", 2) == ["missing_image", "inner", "load"]


def test_atoms_after_a_branch_that_got_no_address_are_still_a_gap(decode):
    assert decode("end", 3, "inner", 1) == ["end", "elided", "inner"]


@pytest.mark.parametrize("target", [[], ["between"]], ids=["unsaid", "said"])
def test_an_interrupt_after_a_return(decode, target):
    seen = decode("main", 5, *target, (IRQ,), 2, "between", 1)
    assert seen == [*CALLS, *handler("between", "back"), "between back"]


def test_an_interrupt_after_a_return_whose_call_was_not_seen(decode):
    assert decode("end", 1, (IRQ,), 2, "between", 1) == ["end", *handler("between"), "between"]


def test_an_interrupt_after_an_indirect_call(decode):
    seen = decode("between", 1, (IRQ,), 2, "inner", 1)
    assert seen == ["between", *handler("inner", "last"), "inner last"]


def test_an_interrupt_straight_after_the_return_from_another(decode):
    seen = decode("main", 3, (IRQ,), 2, (IRQ,), 2, "load", 1)
    assert seen == [*CALLS[:3], *handler("load", "between", "back") * 2, CALLS[3]]


def test_two_interrupts_before_the_target_of_a_return(decode):
    seen = decode("main", 5, (IRQ,), 2, (IRQ,), 2, "between", 1)
    assert seen == [*CALLS, *handler("between", "back") * 2, "between back"]


@pytest.mark.parametrize("ending", [[2, "back", 1], [1]], ids=["another-task", "no-return"])
def test_no_target_is_guessed_for_the_branch_before_an_interrupt(decode, ending):
    assert decode("main", 5, (IRQ,), *ending)[:7] == [*CALLS, "elided", "vector"]


@pytest.mark.parametrize("start, atoms", [("main", 4), ("load", 1)], ids=["several", "one"])
def test_a_cancelled_instruction_does_not_count(decode, start, atoms):
    frames = ("between", "back") if start == "main" else ()
    seen = decode(start, atoms, (DATA_ABORT, True), 2, "load", 1)
    assert seen == [*CALLS[: atoms - 1], *handler("load", *frames), " ".join(("load", *frames))]


def test_a_cancelled_branch_was_not_taken_although_its_target_was_given(decode):
    seen = decode("main", 5, "between", (IRQ, True), 2, "end", 1)
    assert seen == [*CALLS[:4], *handler("end", "between", "back"), CALLS[4]]
