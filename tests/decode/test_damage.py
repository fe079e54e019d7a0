"""Trace that has crashed, hung or misled other decoders, written here packet by packet."""

import shutil
import struct
from random import Random

import pytest

from support.packets import (
    B_NEXT,
    BEQ_SELF,
    ERET,
    NOP,
    REGISTERS,
    RET,
    SELF,
    START,
    SYNC,
    AT_0x1000,
    PacketCapture,
    a64,
)
from testbed.agent import A_SYNC, Capture, chunks_of, mmap, unit
from testbed.process import cpu_seconds, resident_bytes
from tracegen.frames import format_frames
from tracegen.random_execution import random_config, random_execution
from tracegen.recording import sink_bytes
from tracegen.truth import instruction_count


@pytest.fixture(params=["auto", "opencsd"])
def decoder(request):
    return request.param


@pytest.fixture
def daemon(start_daemon, decoder):
    return start_daemon(flags=["--decoder", decoder])


@pytest.fixture
def flow(daemon):
    def run(code, trace, **registers):
        capture = PacketCapture(daemon, **registers)
        capture.map(code)
        return capture.run(bytes.fromhex(trace))

    return run


def test_a_mispredict_from_a_unit_that_does_not_speculate(flow):
    assert flow(a64(RET), f"{START} f7 95 01 30 {START} f7") == [0x1000, "damaged", 0x1000]


def test_an_exception_straight_after_eret_with_the_return_stack_on(flow):
    at_0x1004 = "9d 01 08 00 00 00 00 00 00"
    trace = f"{START} f7 07 06 5c {at_0x1004} {at_0x1004} f7"
    seen = flow(a64(ERET, NOP, SELF), f"{trace} {START} f7", TRCCONFIGR=0x1041)
    assert seen == [0x1000, 0x1004, 0x1008, 0x1000]


@pytest.mark.parametrize(
    "packets, registers",
    [
        (f"{START} f7 2d 01 95 01 30", {"TRCIDR8": 4}),
        (f"{A_SYNC.hex()} 01 04 01 06 5c 9d 01 08 00 00 00 00 00 00", {}),
        (f"{START} f7 95 01 06 5c 70 2d 01", {"protocol": "ete", "TRCDEVARCH": 0x47705A13}),
        (f"{START} f7 2e ff ff ff ff 0f 06 5c 95 01", {"TRCIDR8": 4}),
        (f"{START} f7 9d ff ff ff ff ff ff ff ff f7", {}),
    ],
    ids=["mispredict", "excess-depth", "bare-exception", "negative-cancel", "last-address"],
)
def test_what_crashes_opencsd_costs_only_the_way_to_the_next_sync(flow, packets, registers):
    commit = "2d 01" if registers.get("TRCIDR8") else ""
    assert flow(a64(RET, RET), f"{packets} {START} f7 {commit}", **registers)[-1] == 0x1000


THUMB_NOP, THUMB_WIDE_ADD = b"\x00\xbf", b"\x01\xf1\x01\x00"
THUMB_AT_0x1000 = "83 00 10 00 00 a0 01 00 00 00"
IRQ = "06 1d"


@pytest.mark.parametrize(
    "start, resume, tail",
    [("02", "95 01", []), ("02", "95 01", [SELF]), ("00", "9a 02 20 00 00", [SELF, NOP, NOP])],
    ids=["behind", "behind-and-then-a-branch", "past-a-branch"],
)
def test_nothing_ran_on_the_way_to_an_exception_that_is_off_the_path(flow, start, resume, tail):
    there = AT_0x1000.replace("85 00", f"85 {start}")
    code = a64(*[NOP] * 3072, *tail)
    seen = flow(code, f"{SYNC} 04 {there} {IRQ} {resume}")
    assert seen == ["wrong_image"]


def test_an_exception_inside_an_instruction_counts_only_what_is_before_that(flow):
    code = THUMB_NOP * 2 + THUMB_WIDE_ADD + THUMB_NOP * 3000
    seen = flow(code, f"{SYNC} 04 {THUMB_AT_0x1000} {IRQ} 96 03")
    assert seen == [0x1000, 0x1002, "wrong_image"]


def test_an_exception_may_follow_thousands_of_instructions(flow):
    seen = flow(a64(*[NOP] * 3100), f"{START} {IRQ} 9a 00 20 00 00")
    assert seen == list(range(0x1000, 0x4000, 4))


def test_a_reset_says_nothing_of_how_far_the_code_had_got(flow):
    seen = flow(a64(B_NEXT, *[NOP] * 100), f"{START} f7 06 01 95 40")
    assert seen == [0x1000, "elided"]


BL_ON_12, B_BACK_8 = 0x94000003, 0x17FFFFFE
AT_0x1008 = AT_0x1000.replace("85 00", "85 02")


@pytest.mark.parametrize(
    "after_sync",
    [
        f"f7 {AT_0x1008}",
        f"02 05 f7 {AT_0x1008}",
        "f7 81 b0 01 00 00 00 9d 02 08 00 00 00 00 00 00",
        AT_0x1000.replace("85 00", "85 01") + " f7",
    ],
    ids=["atom", "timestamp", "context-apart", "address"],
)
def test_a_return_that_was_left_out_just_before_a_sync_point(flow, after_sync):
    code, lap = a64(BL_ON_12, B_NEXT, B_BACK_8, RET), [0x1000, 0x100C, 0x1004, 0x1008]
    trace = f"{START} f7 f7 {SYNC} {after_sync} f7 {'f7 ' * 40}"
    assert flow(code, trace, TRCCONFIGR=0x1841) == lap * 11


@pytest.mark.parametrize("decoder", ["auto"])
def test_a_sync_point_empties_the_return_stack_all_the_same(flow):
    at_0x100c = AT_0x1000.replace("85 00", "85 03")
    code = a64(BL_ON_12, SELF, SELF, RET)
    seen = flow(code, f"{START} f7 f7 {SYNC} {at_0x100c} f7 f7", TRCCONFIGR=0x1041)
    assert seen == [0x1000, 0x100C, 0x100C, "damaged"]


def test_a_bad_header_between_good_packets(flow):
    trace = f"{START} f7 84 de ad be ef {START} f7"
    assert flow(a64(NOP, SELF), trace) == [0x1000, 0x1004, "damaged", 0x1000, 0x1004]


def test_a_search_for_a_timestamp_that_ends_in_damage_does_not_spin(daemon, flow):
    """Searching anew from each Trace On would parse ten billion packets."""
    piece = f"{SYNC} {'04' * 60_000} 08 "
    assert flow(a64(RET), f"{piece * 6} {START} f7", TRCCONFIGR=0x841) == ["damaged", 0x1000]
    assert cpu_seconds(daemon.process.pid) < 10


def test_a_commit_of_more_than_is_pending(flow):
    seen = flow(a64(SELF), f"{START} f7 2d 01 2d 09 {START} f7 2d 01", TRCIDR8=16)
    assert seen == [0x1000, "damaged", 0x1000]


def test_an_error_costs_only_its_own_stream_and_names_it(daemon):
    capture = PacketCapture(daemon, cpus=2, TRCIDR8=16, TRCCONFIGR=1)
    capture.map(a64(SELF))
    start, one, too_many = (bytes.fromhex(text) for text in (START, "f7 2d 01", "2d 09"))
    pieces = [(1, start + one), (2, start + one), (1, too_many + one), (2, one), (1, start + one)]
    capture.run(format_frames(pieces), "framed")
    assert capture.status["gaps"]["damaged"] == 1
    assert 0 in {s["cpu"] for s in capture.seen if s.get("reason") == "damaged"}
    assert [stream["instructions"] for stream in capture.status["streams"]] == [2, 2]


def test_an_unconditional_branch_cannot_be_untaken(flow, decoder):
    seen = flow(a64(NOP, SELF, NOP, SELF), f"{START} f6 f7 {START} f7")
    # OpenCSD's own reading goes on after the gap.
    wrong = [0x1008, 0x100C] if decoder == "opencsd" else []
    assert seen == [0x1000, 0x1004, "wrong_image", *wrong, 0x1000, 0x1004]


def test_a_branch_to_the_next_instruction_can_be_untaken(flow):
    assert flow(a64(B_NEXT, SELF), f"{START} f6 f7") == [0x1000, 0x1004]


def test_a_branch_in_an_it_block_can_be_untaken(flow):
    it_eq, bx_lr, b_self = 0xBF08, 0x4770, 0xE7FE
    code = struct.pack("<4H", it_eq, bx_lr, b_self, b_self)
    assert flow(code, f"{SYNC} 04 {THUMB_AT_0x1000} f6 f7") == [0x1000, 0x1002, 0x1004]


@pytest.mark.parametrize("opcode", [0x5500001F, 0x74000040], ids=["retaasppc", "cbgt"])
def test_the_newest_branches_end_a_range(flow, decoder, opcode):
    seen = flow(a64(opcode, NOP, NOP, SELF), f"{START} f7")
    if decoder == "opencsd":  # Debian 12's version, 1.3.3, walks past it
        assert seen == [0x1000, 0x1004, 0x1008, 0x100C, "unsupported"]
    else:
        assert seen == [0x1000]


COUNTING = {"TRCIDR0": 0x08000EA1, "TRCIDR8": 16, "TRCCONFIGR": 0x51}


@pytest.mark.parametrize("end", ["", "00 03"], ids=["end", "discard"])
def test_cycle_counts_commit_speculative_atoms(flow, decoder, end):
    commit_two = "14"
    seen = flow(a64(BEQ_SELF), f"{START} f7 f7 {commit_two} f7 {end}", **COUNTING)
    if decoder == "opencsd":  # Debian 12's version, 1.3.3, ignores the commit
        assert seen == ["unsupported"]
    else:
        assert seen == [0x1000] * 2


@pytest.mark.parametrize("decoder", ["auto"])
@pytest.mark.parametrize("commit_two", ["14", "0c 17", "0e 02 85 01", "0f 02"])
def test_cycle_counts_commit_on_a_cortex_r(daemon, commit_two):
    capture = Capture(daemon.connect(), "r", timed=False)
    registers = {name: hex(value) for name, value in (REGISTERS | COUNTING).items()}
    fields = {"protocol": "etm4", "profile": "r", "trace_id": 1, "registers": registers}
    capture.call("AddUnits", units=[fields])
    capture.send("AddImage", struct.pack("<I", 0x0AFFFFFE), path="beq", format="raw")
    capture.call("AddSideband", records=[mmap("beq", 0x1000, 4, 0)])
    trace = f"{SYNC} 04 82 00 08 00 00 00 f7 f7 {commit_two} f7"
    capture.send("AddAux", bytes.fromhex(trace), format="raw")
    status = capture.close()
    assert (status["streams"][0]["decoder"], status["branches"]) == ("native", 2)
    assert "unsupported" not in status["gaps"]


@pytest.mark.parametrize(
    "packets, committed",
    [("f7 f7 2d 03", 1), ("f7 f7 2d 02", 0), ("f7 2d 02 f7 2d 01 2e 01", 1), ("f7 " * 17, 1)],
)
def test_a_commit_goes_first_to_what_was_pending_before_the_sync(flow, packets, committed):
    two_pending = f"{A_SYNC.hex()} 01 04 02"
    seen = flow(a64(BEQ_SELF), f"{two_pending} {AT_0x1000} {packets}", TRCIDR8=16)
    assert seen == [0x1000] * committed


def test_a_context_applies_to_the_atom_committed_with_it(daemon):
    capture = PacketCapture(daemon, TRCIDR8=16)
    capture.map(a64(SELF, SELF), pid=1, tid=1)
    capture.map(a64(NOP, SELF), pid=2, tid=2)
    seen = capture.run(bytes.fromhex(f"{START} f7 81 b0 02 00 00 00 f7 2d 02"))
    assert seen.count(0x1000) == 2
    assert [s["tid"] for s in capture.seen if s.get("ip") == "0x1004"] == [2]


def test_each_trace_id_has_its_own_code(daemon):
    capture = PacketCapture(daemon, cpus=2, TRCCONFIGR=1)
    capture.map(a64(SELF), cpu=0)
    capture.map(a64(NOP, NOP, 0x17FFFFFE), cpu=1)
    start = bytes.fromhex(f"{START} f7")
    capture.run(format_frames([(2, start), (1, start), (2, b"\xf7")]), "framed")
    assert [stream["instructions"] for stream in capture.status["streams"]] == [1, 6]


@pytest.mark.parametrize(
    "frame",
    [b"\xff\xff\xff\x7f" + b"\x5a" * 12, bytes.fromhex("03aa 05aa 07aa 09aa 0baa 0daa 0faa 03ff")],
    ids=["one-fsync", "an-id-in-every-place"],
)
def test_a_damaged_frame_costs_no_later_sync(daemon, frame):
    capture = PacketCapture(daemon)
    capture.map(a64(SELF))
    good = format_frames([(1, bytes.fromhex(f"{START} f7"))])
    assert capture.run(good + frame + good, "framed").count(0x1000) == 2


@pytest.mark.parametrize("packet", ["f7", "06 5d 95 01 9d 00 00 00 00 00 00 00 00"])
def test_megabytes_without_a_branch_are_not_the_code_that_ran(flow, packet):
    at_0x1008 = "85 02 08 00 00 00 00 00 00 b0 01 00 00 00"
    trace = f"{SYNC} 04 {at_0x1008} {packet}"
    seen = flow(a64(SELF, NOP) + bytes(64 << 20), f"{trace} {START} f7")
    assert "wrong_image" in seen
    assert len(seen) < 70_000 and seen[-1] == 0x1000


@pytest.mark.unsanitized
def test_a_few_bytes_cannot_stand_for_any_amount_of_flow(daemon):
    count = 2000
    last = 0x1000 + 4 * count
    source_address = bytes((0xB6, last >> 2 & 0x7F, last >> 9, 0, 0))
    capture = PacketCapture(daemon, protocol="ete", TRCDEVARCH=0x47705A13, letters="e")
    capture.map(a64(*[BEQ_SELF] * count, SELF | -count & 0x3FFFFFF))
    the_same_again = b"\xb0" * 30_000
    assert capture.run(bytes.fromhex(START) + source_address + the_same_again) != []
    assert 1_000_000 < capture.status["instructions"] < 10_000_000
    assert resident_bytes(daemon.process.pid, peak=True) < 128 << 20


def test_etm3_code_that_cannot_be_read_repeats_no_range(daemon):
    registers = {"ETMCR": 0, "ETMIDR": 0x410CF250, "ETMCCER": 0x34C01AC2}
    capture = PacketCapture(daemon, protocol="etm3", **registers)
    capture.map(a64(*[0xE320F000] * 8))
    in_arm, in_jazelle, one_executed = "08 21 00 10 00 00", "08 11 10 10 00 00", "84"
    trace = f"00 00 00 00 00 80 {in_arm} {one_executed} {in_jazelle} {one_executed * 4}"
    assert capture.run(bytes.fromhex(trace)) == [0x1000, "unsupported"]


@pytest.mark.parametrize(
    "last, seen",
    [("09", [0x1008, 0x100C, 0x1010]), ("03", ["wrong_image"])],
    ids=["ahead", "behind"],
)
def test_a_ptm_waypoint_update_counts_only_what_leads_to_it(daemon, last, seen):
    capture = PacketCapture(daemon, protocol="ptm", ETMCR=0, ETMIDR=0x411CF312, ETMCCER=0x34C01AC2)
    capture.map(a64(*[0xE320F000] * 3000))
    assert capture.run(bytes.fromhex(f"00 00 00 00 00 80 08 08 10 00 00 21 72 {last}")) == seen


@pytest.mark.unsanitized
@pytest.mark.parametrize("decoder", ["opencsd"])
def test_packets_that_nothing_commits_are_not_kept(daemon, flow):
    before = resident_bytes(daemon.process.pid, peak=True)
    events = "71" * (2 << 20)
    assert flow(a64(SELF), f"{START} {events} {START} f7")[-1] == 0x1000
    assert resident_bytes(daemon.process.pid, peak=True) - before < 48 << 20


@pytest.mark.slow
@pytest.mark.unsanitized
def test_decoders_come_and_go_without_leaking(heap, start_daemon, decoder):
    flags = ["--decoder", decoder, "--workers", 1]
    daemon = start_daemon("[user]\ncaptures = 1", flags, **heap.options)
    connection, sizes = daemon.connect(), []
    registers = {name: hex(value) for name, value in REGISTERS.items()}
    units = [{"protocol": "etm4", "trace_id": n, "registers": registers} for n in range(1, 101)]
    trace = format_frames((n, A_SYNC) for n in range(1, 101))
    for _ in range(250):
        capture = Capture(connection, "brief")
        capture.call("AddUnits", units=units)
        capture.send("AddAux", trace, format="framed")
        capture.close()
        sizes.append(heap.bytes_in_use())
    # Workers free a dropped capture in their own time, so take the least of several readings.
    growth = min(sizes[225:250]) - min(sizes[25:50])
    # No block is under 32 bytes. The summaries of dropped captures add about 1 for each decoder.
    assert growth / (200 * len(units)) < 16


def damaged(data, random):
    copy = bytearray(data)
    for _ in range(64):
        copy[random.randrange(len(copy))] = random.randrange(256)
    return bytes(copy)


def test_three_hundred_damaged_copies_and_then_a_good_one(daemon):
    config = random_config(0, "etm4")
    walker = random_execution(0, config, breaks=False)
    trace, random = sink_bytes(config, chunks_of(walker)), Random(0)
    connection = daemon.connect()

    def decode(data):
        capture = Capture(connection, "copy")
        capture.call("AddUnits", units=[unit(config, cpu) for cpu in (0, 1)])
        for tid in 100, 101, 102:
            capture.add_process(walker.images, tid)
        capture.send("AddAux", data, format="framed", cpu=0)
        return capture.close()

    assert sum("damaged" in decode(damaged(trace, random))["gaps"] for _ in range(300)) > 200
    assert decode(trace)["instructions"] == sum(map(instruction_count, walker.truth.values())) > 0


@pytest.mark.slow
@pytest.mark.unsanitized
def test_three_hundred_damaged_copies_of_real_trace(daemon, auxtrace, traces, tmp_path):
    def push(path):
        auxtrace.run("push", path, "--socket", daemon.socket, "--capture", "pushed")
        return daemon.status("pushed")

    copy = shutil.copytree(traces / "damaged/juno_r1_1", tmp_path / "copy")
    trace, random = (copy / "cstrace.bin").read_bytes(), Random(0)
    for _ in range(300):
        (copy / "cstrace.bin").write_bytes(damaged(trace, random))
        assert push(copy)["bytes"]["received"] >= len(trace)
    status = push(traces / "snapshots/bugfix-exact-match")
    assert (status["instructions"], status["branches"]) == (7581461, 1006227)
