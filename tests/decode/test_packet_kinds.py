"""The kinds of packet that the trace writer does not make, through the native decoder."""

import pytest

from support.packets import BEQ_SELF, NOP, RET, SELF, START, SYNC, PacketCapture, a64

ETE = {"protocol": "ete", "TRCDEVARCH": 0x47705A13, "TRCIDR0": 0x2801CEA1}
SPECULATING = {"TRCIDR8": 8}
BEQ_ON_8, B_BACK_8, TSTART = 0x54000040, 0x17FFFFFE, 0xD5233060
LOOP = a64(BEQ_ON_8, NOP, B_BACK_8)
TAKEN, UNTAKEN = [0x1000, 0x1008], [0x1000, 0x1004, 0x1008]


@pytest.fixture
def flow(daemon):
    def run(code, packets, **registers):
        capture = PacketCapture(daemon, **registers)
        capture.map(code)
        return capture.run(bytes.fromhex(f"{START} {packets}"))

    return run


def test_branch_broadcast(flow):
    lap = "f7 95 02 f7 95 00 f6 f7 95 00 "
    assert flow(LOOP, lap * 20, TRCCONFIGR=0x49) == (TAKEN + UNTAKEN) * 20


def test_a_broadcast_address_that_the_code_does_not_lead_to(flow):
    assert flow(LOOP, "f7 95 01 f7", TRCCONFIGR=0x49)[:2] == [0x1000, "wrong_image"]


@pytest.mark.parametrize(
    "packet",
    ["0e 85 01", "0f", "0c 37", "1b", "73", "88 02 05", "09 00 01 02 03 04 05 06 07 08", "70"],
    ids="count unknown-count short-count tiny-count event marker instrumentation ignore".split(),
)
def test_packets_that_leave_the_flow_as_it_is(flow, packet):
    assert flow(LOOP, f"f7 {packet} f7 f6 {packet} f7 " * 10, **ETE) == (TAKEN + UNTAKEN) * 10


def test_cancelled_atoms_never_ran(flow):
    assert flow(LOOP, "f7 f7 f6 2e 01 f7 f7 2d 04", **SPECULATING) == TAKEN * 2


def test_a_mispredict_turns_the_last_atom(flow):
    assert flow(LOOP, "f7 30 f7 2d 02", **SPECULATING) == UNTAKEN


def test_a_discard_drops_what_is_not_committed(flow):
    assert flow(LOOP, "f7 f7 2d 02 f6 f7 00 03", **SPECULATING) == TAKEN


def test_the_oldest_atom_is_committed_when_the_depth_is_passed(flow):
    assert flow(a64(BEQ_SELF), "f7 " * 11, **SPECULATING) == [0x1000] * 3


def test_a_source_address_passes_untaken_branches(flow):
    assert flow(LOOP, "b4 02 f7 f7", **ETE) == UNTAKEN + TAKEN


def test_a_q_element_over_straight_code_is_followed(flow):
    assert flow(a64(NOP, NOP, SELF), "a5 02 02 f7", **ETE) == [0x1000, 0x1004, 0x1008]


def test_a_q_element_over_branches_is_a_gap(flow):
    assert flow(LOOP, "f7 f7 a5 00 09 f6 f7", **ETE) == [*TAKEN, "elided", *UNTAKEN]


def test_a_transaction_that_commits(flow):
    assert flow(a64(TSTART, NOP, SELF), "f7 0a f7 0b", **ETE) == [0x1000, 0x1004, 0x1008]


def test_a_transaction_that_fails_is_a_gap(flow):
    seen = flow(a64(TSTART, BEQ_SELF, SELF), "f7 0a f7 06 31 95 01 95 01 f6 f7", **ETE)
    assert seen == [0x1000, 0x1004, "elided", 0x1004, 0x1008]


def test_zeros_are_not_the_code_that_ran(flow):
    assert flow(a64(NOP, 0, 0, RET), "f7") == [0x1000, "wrong_image"]


@pytest.mark.parametrize(
    "vmid, trcidr2, tid", [("05", 0x488, 7), ("05 00 00 00", 0x1088, 5)], ids=["narrow", "wide"]
)
def test_only_a_wide_vmid_is_a_better_thread_than_the_context_id(daemon, vmid, trcidr2, tid):
    capture = PacketCapture(daemon, TRCCONFIGR=0xC1, TRCIDR2=trcidr2)
    capture.map(a64(BEQ_SELF))
    capture.run(bytes.fromhex(f"{SYNC} 04 85 00 08 00 00 00 00 00 00 f0 {vmid} 07 00 00 00 f7"))
    assert [sample["tid"] for sample in capture.seen] == [tid]
