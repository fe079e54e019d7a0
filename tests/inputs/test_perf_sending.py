"""What the client makes of perf's records, as seen by a relay between it and the daemon."""

import base64
import json
import os
import pty
import re
import struct

import pytest

from common import INSTRUCTIONS, MIB, PROGRAM, at, info_offset, patched
from forms import HW_ID, LOST
from tracegen.config import Config
from tracegen.frames import format_frames
from tracegen.perfdata import AuxFlag, PerfData, Record
from tracegen.scenario import Scenario

RAW = Config(protocol="ete")
ETM4_MAGIC = 0x4040404040404040


@pytest.fixture
def push(run, relay, tmp_path):
    """Pushes records through the relay, and returns its AddAux calls with their bytes decoded."""

    def push(perf, change=lambda data: data, letters=""):
        path = tmp_path / "perf.data"
        perf.write(path)
        path.write_bytes(change(path.read_bytes()))
        with relay:
            run("push", path, "--socket", relay.path, "--base64", f"--itrace={letters}")
        calls = relay.parameters("AddAux")
        return [call | {"bytes": base64.b64decode(call["bytes"]["data"])} for call in calls]

    return push


def pieces(calls):
    flags = "truncated", "lost_before", "partial"
    return [(call["bytes"], *(flag for flag in flags if call.get(flag))) for call in calls]


def schedule(calls):
    return [(call["position"], call["watermarks"].get("trace")) for call in calls]


def add_buffers(perf, buffers, content=lambda cpu: bytes(16), per_thread=False):
    """Adds an ITRACE_START, an AUX and an AUXTRACE for each (CPU or thread, start, end)."""
    for index, (owner, start, end) in enumerate(buffers):
        where = {"tid" if per_thread else "cpu": owner}
        if start is not None:
            perf.itrace_start(at(start, **where))
        perf.aux(at(end, **where), index * 4096, len(content(owner)))
        perf.auxtrace(content(owner), index * 4096, 0, **where)


def test_base64_takes_over_where_descriptors_are_dropped(run, relay, recording):
    with relay:
        result = run("push", recording, "--symfs", "symfs", "--socket", relay.path, "--json")
    assert json.loads(result.stdout)["instructions"] == INSTRUCTIONS
    with_descriptor = ["fd" in call["bytes"] for _, call in relay.calls if "bytes" in call]
    assert with_descriptor == [True, False, False, False, False]


@pytest.mark.slow
def test_a_long_push_shows_progress_only_on_a_terminal(run, relay, recording):
    arguments = "push", recording, "--symfs", "symfs", "--socket", relay.path, "--base64"
    relay.delay = 0.6
    screen, terminal = pty.openpty()
    with relay:
        run(*arguments, stderr=terminal)
    os.close(terminal)
    with open(screen, "rb") as lines:
        shown = lines.readline().decode().split("\r\x1b[K")
    assert re.fullmatch(r"auxtrace: sent \d\d% of \d+ bytes of trace", shown[1])
    assert shown[2].startswith("auxtrace: sent 100%")
    assert shown[3].startswith("auxtrace: gaps")
    with relay:
        assert "%" not in run(*arguments).stderr


def test_aux_records_are_cut_out_of_their_copies(push):
    perf = PerfData(RAW, [2, 3])
    perf.aux(at(10, cpu=2), 0, 3)
    perf.aux(at(15, cpu=3), 0, 5)
    perf.aux(at(20, cpu=2), 3, 0)
    perf.aux(at(30, cpu=2), 3, 6)
    perf.auxtrace(b"abcde", 0, 0, cpu=2)
    perf.auxtrace(b"other", 0, 1, cpu=3, tid=9)
    perf.auxtrace(b"fghi", 5, 0, cpu=2)
    calls = sorted(push(perf), key=lambda call: call["position"])
    assert pieces(calls) == [(b"abc",), (b"other",), (b"de", "partial"), (b"fghi",)]
    owners = [(call["cpu"], call.get("tid")) for call in calls]
    assert owners == [(2, None), (3, 9), (2, None), (2, None)]
    assert {call["format"] for call in calls} == {"raw"}


@pytest.mark.parametrize(
    "offset, size, flags, sent",
    [
        (8, 8, AuxFlag.TRUNCATED, [(b"abcdefgh", "truncated")]),
        (8, 8, AuxFlag.PARTIAL, [(b"abcdefgh", "truncated")]),
        (8, 8, AuxFlag.COLLISION, [(b"abcdefgh", "truncated")]),
        (8, 0, AuxFlag.TRUNCATED, [(b"", "truncated")]),
        (12, 8, AuxFlag.NONE, [(b"efgh", "truncated")]),
        (4, 8, AuxFlag.NONE, [(b"abcd", "lost_before")]),
        (64, 8, AuxFlag.NONE, [(b"", "truncated")]),
        (14, 12, AuxFlag.NONE, [(b"gh", "truncated"), (b"ij", "lost_before")]),
        (14, 4, AuxFlag.OVERWRITE, [(b"cdef", "lost_before")]),
        (14, 999, AuxFlag.OVERWRITE, [(b"abcdef", "lost_before")]),
    ],
)
def test_losses_are_marked(push, offset, size, flags, sent):
    perf = PerfData(RAW, [0])
    perf.aux(at(10), offset, size, flags)
    for _ in "snapshot", "again":
        perf.auxtrace(b"abcdefgh", 8, 0, cpu=0)
    perf.auxtrace(b"ijklmnop", 24, 0, cpu=0)
    assert pieces(push(perf)) == sent


def test_overlapping_snapshots_are_decoded_once_and_without_a_loss(push):
    perf = PerfData(RAW, [0])
    for time, end, size in (10, 8, 8), (20, 16, 8), (30, 16, 8), (40, 24, 12):
        perf.aux(at(time), end, size, AuxFlag.OVERWRITE)
    perf.auxtrace(b"abcdefghijklmnop", 0, 0, cpu=0)
    perf.auxtrace(b"ijklmnopqrstuvwx", 8, 0, cpu=0)
    assert pieces(push(perf)) == [(b"abcdefgh",), (b"ijklmnop",), (b"qrstuvwx",)]


@pytest.mark.parametrize("lost, flags", [(False, ()), (True, ("lost_before",))])
def test_a_hole_between_records_is_a_loss_only_if_records_were_lost(push, lost, flags):
    perf = PerfData(RAW, [0])
    perf.aux(at(10), 0, 4)
    if lost:
        perf.kernel_record(LOST, struct.pack("<QQ", 1, 1), at(20))
    perf.aux(at(30), 12, 4)
    perf.auxtrace(b"abcdefghijklmnop", 0, 0, cpu=0)
    assert pieces(push(perf)) == [(b"abcd",), (b"mnop", *flags)]


def test_without_aux_records_copies_go_whole(push):
    perf = PerfData(Config(), [0])
    perf.auxtrace(b"a" * 16, 0, 0, cpu=0)
    perf.auxtrace(b"b" * 16, 16, 0, cpu=0)
    assert pieces(push(perf)) == [(b"a" * 16,), (b"b" * 16,)]


def test_a_long_record_goes_in_parts_with_the_watermark_last(push):
    perf = PerfData(RAW, [0])
    add_buffers(perf, [(0, 1, 10), (0, 15, 20)], lambda cpu: b"")
    perf.aux(at(10), 0, 2 * MIB + 8)
    perf.aux(at(20), 0, 8)
    perf.auxtrace(bytes(2 * MIB + 8), 0, 0, cpu=0)
    calls = push(perf)
    sizes = [(len(call["bytes"]), call.get("partial")) for call in calls]
    assert sizes == [(MIB, True), (MIB, True), (8, None), (8, None)]
    assert schedule(calls) == [(10, None), (10, None), (10, 15), (20, None)]


# CPU 1 starts first, but its buffer ends late. CPU 0 once goes on without an ITRACE_START.
BUFFERS = [(0, 10, 20), (0, 25, 30), (0, None, 40), (1, 5, 50), (0, 45, 60)]
APART = [(50, 10), (20, 25), (30, 30), (40, 45), (60, None)]
SHARED = [(20, 5), (30, 20), (40, 30), (50, 40), (60, None)]


def frames_of(*trace_ids):
    return format_frames((trace_id, bytes(20)) for trace_id in trace_ids)


@pytest.mark.parametrize(
    "config, content, sinks, expected",
    [
        (RAW, lambda cpu: frames_of(0x10, 0x12), [], APART),
        (Config(), lambda cpu: frames_of(0x10 + 2 * cpu), [], APART),
        (Config(), lambda cpu: frames_of(0x10, 0x10 + 2 * cpu), [], SHARED),
        (Config(), lambda cpu: frames_of(0x10, 0x12), [0xA, 0xB], APART),
        (Config(), lambda cpu: frames_of(0x10 + 2 * cpu), [0xA, 0xA], SHARED),
        (
            Config(timestamps=False),
            lambda cpu: frames_of(0x10 + 2 * cpu),
            [],
            [(20, 30), (30, 40), (40, 50), (50, 60), (60, None)],
        ),
    ],
)
def test_order_and_trace_watermarks(push, config, content, sinks, expected):
    perf = PerfData(config, [0, 1])
    for cpu, sink in enumerate(sinks):
        value = 1 << 56 | sink << 8 | 0x10 + 2 * cpu
        perf.kernel_record(HW_ID, struct.pack("<Q", value), at(1, cpu))
    add_buffers(perf, BUFFERS, content)
    assert schedule(push(perf)) == expected


def test_a_thread_that_fills_slowly_holds_the_watermark(push):
    perf = PerfData(Config(per_thread=True), [0, 1])
    add_buffers(perf, [(owner + 8, start, end) for owner, start, end in BUFFERS], per_thread=True)
    calls = push(perf)
    assert schedule(calls) == [(20, 5), (30, 5), (40, 5), (50, 40), (60, None)]
    assert [call["tid"] for call in calls] == [8, 8, 8, 9, 8]


def test_sideband_goes_first_up_to_the_end_of_the_next_round(push, relay):
    perf = PerfData(RAW, [0])
    add_buffers(perf, [(0, None, 20)])
    for times in [5], [30, 10], [40]:
        for moment in times:
            perf.comm(at(moment), "name")
        perf.finished_round()
    (call,) = push(perf)
    assert call["horizon"] == call["watermarks"]["sideband"] == 30
    methods = [method for method, _ in relay.calls]
    assert methods[2:] == ["SetWallClock", "AddSideband", "AddAux", "AddSideband", "CloseCapture"]
    batches = [[r["position"] for r in c["records"]] for c in relay.parameters("AddSideband")]
    assert batches == [[5, 10, 30], [40]]


def test_sideband_goes_in_batches_and_each_image_once(run, relay, tmp_path):
    walker = Scenario(PROGRAM).run("etm4")
    for pid in range(1000, 3500):
        walker.recording.perf.mmap2(at(0, tid=pid), 0x400000, 4096, 0, "/bin/app")
    walker.write(tmp_path)
    with relay:
        run("push", "perf.data", "--symfs", "symfs", "--socket", relay.path, "--base64")
    assert [len(call["records"]) for call in relay.parameters("AddSideband")][:2] == [1000, 1000]
    images = [call["path"] for call in relay.parameters("AddImage") if "bytes" in call]
    assert images == ["[kernel.kallsyms]", "/bin/app"]


def test_only_executable_mappings_are_sent_with_their_build_ids(push, relay):
    perf = PerfData(RAW, [0])
    place = struct.pack("<iiQQQ", 7, 7, 0x1000, 0x1000, 0)
    identity = struct.pack("<B3x20s", 4, b"\xde\xad\xbe\xef")
    user, data, with_build_id = 2, 0x2000, 0x4000
    for name, protection in (b"/code\0\0\0", 5), (b"/data\0\0\0", 3):
        body = place + identity + struct.pack("<II", protection, 2) + name
        perf.kernel_record(Record.MMAP2, body, at(1), user | with_build_id)
    perf.kernel_record(Record.MMAP, place + b"/data\0\0\0", at(1), user | data)
    push(perf)
    (call,) = relay.parameters("AddSideband")
    assert [(r["path"], r["build_id"]) for r in call["records"]] == [("/code", "deadbeef")]


def test_without_times_positions_follow_the_file(push, relay):
    perf = PerfData(
        Config(per_thread=True, sideband_times=False, timestamps=False, perf_version="6.1"), [0]
    )
    perf.comm(at(0), "name")
    perf.kernel_record(Record.FORK, struct.pack("<iiiiQ", 8, 7, 8, 7, 0), at(0), misc=0x2000)
    add_buffers(perf, [(7, 0, 0)], per_thread=True)
    (aux,) = push(perf)
    assert relay.parameters("OpenCapture")[0].keys() == {"name", "timed"}
    assert relay.parameters("OpenCapture")[0]["timed"] is False
    fork, comm = relay.parameters("AddSideband")[0]["records"]
    assert (fork["type"], fork["position"]) == ("fork", 0)
    assert 0 < comm["position"] < aux["position"]


def with_metadata(version, *blocks):
    """A recording whose AUXTRACE_INFO has these blocks, and the change that hides the writer's."""
    perf = PerfData(Config(), [0])
    words = [3, version, len(blocks), 0, *(word for block in blocks for word in block)]
    perf.record(Record.AUXTRACE_INFO, struct.pack(f"<{len(words)}Q", *words))
    return perf, lambda data: patched(data, info_offset(data), "<I", 999)


def etm4_block(cpu, trace_id, *extra):
    registers = Config().registers(0) | {"TRCTRACEIDR": trace_id}
    return [ETM4_MAGIC, cpu, len(registers) + len(extra), *registers.values(), *extra]


def units(relay):
    (call,) = relay.parameters("AddUnits")
    return [(u["protocol"], u["cpu"], u.get("sink"), u["trace_id"]) for u in call["units"]]


def test_metadata_of_version_0(push, relay):
    etm3, ptm = ([0x3030303030303030, cpu, 0, 0x10 + cpu, 0] for cpu in (1, 2))
    etm4 = [ETM4_MAGIC, 0, *Config().registers(0).values()]
    push(*with_metadata(0, etm4, etm3 + [0x4114F250], ptm + [0x411CF312]))
    assert units(relay) == [
        ("etm4", 0, None, 0x10),
        ("etm3", 1, None, 0x11),
        ("ptm", 2, None, 0x12),
    ]


@pytest.mark.parametrize(
    "extra, letters, has_clock",
    [
        ([1], "", True),
        ([1, 99], "", True),
        ([2], "", False),
        ([3], "", False),
        ([2**64 - 1], "", False),
        ([], "", False),
        ([3], "T", True),
        ([1], "Z", False),
    ],
)
def test_the_clock_needs_every_unit_on_the_kernels_counter(push, relay, extra, letters, has_clock):
    push(*with_metadata(1, etm4_block(0, 0x10, *extra), etm4_block(9, 0x12, 1)), letters)
    assert ("clock" in relay.parameters("OpenCapture")[0]) == has_clock
    assert units(relay) == [("etm4", 0, None, 0x10), ("etm4", 9, None, 0x12)]


@pytest.mark.parametrize(
    "values, expected",
    [
        # CPU 2 never traced, and the guess in its metadata is CPU 1's true ID.
        ([0x01, 0x14], [(None, 0x01), (None, 0x14)]),
        ([1 << 56 | 0x1A2B01, 1 << 56 | 0xFF01], [("0x1a2b", 1), ("0xff", 1), (None, 0x14)]),
    ],
)
def test_hardware_ids_override_the_metadata(push, relay, values, expected):
    blocks = (etm4_block(cpu, 1 << 31 | 0x10 + 2 * cpu, 1) for cpu in range(3))
    perf, change = with_metadata(2, *blocks)
    for cpu, value in enumerate(values):
        perf.kernel_record(HW_ID, struct.pack("<Q", value), at(1, cpu))
    push(perf, change)
    assert [unit[2:] for unit in units(relay)] == expected
