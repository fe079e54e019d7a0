"""--weight time: profiles that count nanoseconds on a CPU."""

import xml.etree.ElementTree as ElementTree

import pytest

from support.exports import read_folded, written
from support.pprof import Pprof
from support.tiers import slow

STALL = """
program app
main:
    bl busy
    bl stalled
    b.eq main
busy:
    nop
    nop
    b.eq busy
    ret
stalled:
    ldr x0, [x0]
    b.eq stalled
    ldr x0, [x0]
    b.eq stalled
    ret

events
    start main
    repeat 100: taken
    not-taken
    taken; taken; time 11000; taken; taken
    not-taken; not-taken; not-taken
"""
TIME = "--weight", "time"
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def stall(tmp_path_factory):
    return written(STALL, tmp_path_factory.mktemp("stall"))


@pytest.fixture(scope="module")
def untimed(tmp_path_factory):
    return written(f"options no-timestamps\n{STALL}", tmp_path_factory.mktemp("untimed"))


def own_counts(auxtrace, *arguments):
    return {row["sym"]: row["self"] for row in auxtrace.json("report", "--flat", *arguments)}


def folded(auxtrace, *arguments):
    return read_folded(auxtrace.run("export", "--format", "folded", *arguments).stdout)


def pprof(auxtrace, directory, *arguments):
    auxtrace.run("export", "--format", "pprof", "-o", directory / "pprof", *arguments)
    return Pprof((directory / "pprof").read_bytes())


def test_a_stall_counts_where_it_happened(auxtrace, stall):
    assert own_counts(auxtrace, "-i", *stall) == {"busy": 304, "stalled": 13, "main": 3}
    times = own_counts(auxtrace, "-i", *stall, *TIME)
    assert list(times) == ["stalled", "busy", "main"]
    assert 9600 < times["stalled"] < 9800 and 290 < times["busy"] < 320


def test_text(auxtrace, stall):
    total = sum(own_counts(auxtrace, "-i", *stall, *TIME).values())
    lines = auxtrace.run("report", "-i", *stall, *TIME, "--percent-limit", "5").stdout.splitlines()
    assert lines[0] == f"# {total} nanoseconds"
    assert lines[4].split()[2:] == ["1", "stalled", "(app)"] and lines[4].startswith("  96.")
    assert lines[5:] == ["# 1 more under 5%: see --percent-limit"]


def test_every_output_has_the_same_times(auxtrace, stall, tmp_path):
    times = own_counts(auxtrace, "-i", *stall, *TIME)
    stacks = folded(auxtrace, "-i", *stall, *TIME)
    assert {stack.split(";")[-1]: time for stack, time in stacks.items()} == times
    profile = pprof(auxtrace, tmp_path, "-i", *stall)
    assert {stack[-1]: time for stack, time in profile.counts["cpu"].items()} == times
    callers = auxtrace.json("report", "-i", *stall, *TIME, "--callers", "stalled")
    assert [row["total"] for row in callers] == [times["stalled"]] * 2

    svg = auxtrace.run("export", "--format", "flamegraph", "-i", *stall, *TIME).stdout
    frames = ElementTree.fromstring(svg).findall(f"{SVG}svg")
    assert frames[-1].findtext(f"{SVG}title").startswith(f"stalled: {times['stalled']} nanoseconds")
    assert "instructions" not in svg


def test_pprof_shows_the_weight_first(auxtrace, stall, untimed, tmp_path):
    plain = pprof(auxtrace, tmp_path, "-i", *stall)
    assert plain.units == {"calls": "count", "instructions": "count", "cpu": "nanoseconds"}
    timed = pprof(auxtrace, tmp_path, "-i", *stall, *TIME)
    assert (plain.default_type, timed.default_type) == ("instructions", "cpu")
    assert timed.counts == plain.counts
    assert list(pprof(auxtrace, tmp_path, "-i", *untimed).counts) == ["calls", "instructions"]


def test_filters_pick_time(auxtrace, stall):
    times = own_counts(auxtrace, "-i", *stall, *TIME)
    assert folded(auxtrace, "-i", *stall, *TIME, "-S", "busy") == {"app;main;busy": times["busy"]}
    halves = [
        own_counts(auxtrace, "-i", *stall, *TIME, "--time", span)
        for span in (",0.0000012", "0.000001201,")
    ]
    assert "stalled" not in halves[0] and halves[1]["stalled"] == times["stalled"]
    assert halves[0]["busy"] + halves[1]["busy"] == times["busy"]


def test_time_off_the_cpu_counts_for_nobody(auxtrace, tmp_path):
    text = "options user-only\nprogram app\nmain:\n nop\n svc #0\n b.eq main\nevents\n start main\n"
    source = written(text + " svc; time 900000; eret; taken; svc; eret; not-taken", tmp_path)
    assert 0 < own_counts(auxtrace, "-i", *source, *TIME)["main"] < 20


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_no_time_is_lost_between_chunks(auxtrace, tmp_path, decoder):
    """Each instruction takes a nanosecond, and only sync points have timestamps."""
    text = "options sparse-timestamps sync=4096\nprogram app\nmain:\n nop\n b.eq main\n b main\n"
    events = "events\n start main\n repeat 150000: taken; not-taken; not-taken\n sync; taken"
    source = "-i", *written(text + events, tmp_path), "--decoder", decoder
    assert auxtrace.json("status", *source)[0]["bytes"]["received"] > 4 * 32 * 1024
    instructions = own_counts(auxtrace, *source)["main"]
    assert own_counts(auxtrace, *source, *TIME)["main"] == pytest.approx(instructions, abs=20)


@pytest.mark.parametrize("command", ["report", "export --format folded", "export --format pprof"])
def test_a_trace_with_no_times_is_an_error(auxtrace, untimed, command):
    result = auxtrace.run(*command.split(), "-i", *untimed, *TIME, status=1)
    assert not result.stdout and "--weight time needs usable timestamps" in result.stderr


@pytest.mark.parametrize("command", ["report", "report --json", "export --format folded"])
def test_a_capture_with_no_times_is_named(auxtrace, daemon, stall, untimed, command):
    socket = "--socket", daemon.socket
    auxtrace.run("push", *untimed, *socket, "--capture", "old")
    auxtrace.run("push", *stall, *socket, "--capture", "new")
    result = auxtrace.run(*command.split(), *socket, *TIME)
    assert "what ran in 'old' has no usable timestamps" in result.stderr
    assert folded(auxtrace, *socket, *TIME) == folded(auxtrace, "-i", *stall, *TIME)


@pytest.mark.parametrize(
    "arguments", ["report --weight cycles", "export --format llvm --weight time"]
)
def test_wrong_usage(auxtrace, stall, arguments):
    assert "--weight" in auxtrace.run(*arguments.split(), "-i", *stall, status=2).stderr


@pytest.mark.parametrize("name", slow("calls", "threads-user"))
def test_reference_recordings(auxtrace, traces, tmp_path, name):
    """Sharing time among lines loses none, and no thread has more than it was seen for."""
    source = "-i", traces / "emulated" / name / "perf.data", "--symfs", traces / "emulated/symfs"
    rows = auxtrace.json("report", *source, *TIME)
    total = sum(row["self"] for row in rows)
    assert sum(folded(auxtrace, *source, *TIME, "--inline").values()) == total > 0
    assert pprof(auxtrace, tmp_path, *source).counts["cpu"].total() == total
    span = auxtrace.json("status", *source)[0]["decoded_span"]
    for thread in {(row["tid"], row["cpu"]) for row in rows}:
        own = sum(row["self"] for row in rows if (row["tid"], row["cpu"]) == thread)
        assert own <= span["to"] - span["from"]
