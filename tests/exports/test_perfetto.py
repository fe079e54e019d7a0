"""`export --format perfetto`, read by the rules of Perfetto's schema and its importer."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field

import pytest

from support.exports import (
    GAPS,
    PERFETTO_DEPTH,
    SLOW_REQUEST,
    TREE,
    Slice,
    read_timeline,
    recursion,
    with_leaf_named,
    written,
)
from support.pprof import read_message
from tracegen.random_execution import random_config, random_execution

STATE_CLEARED, NEEDS_STATE = 1, 2
BEGIN, END = 1, 2
BOOT_CLOCK = 6


@dataclass
class Track:
    pid: int
    name: str
    slices: list[Slice] = field(default_factory=list)
    stack: list[Slice] = field(default_factory=list)


class Sequence:
    """The state that the first packet of a sequence sets up."""

    def __init__(self, packet):
        assert packet[13] == [STATE_CLEARED]
        defaults, snapshot = read_message(*packet[59]), read_message(*packet[6])
        (self.uuid,) = read_message(*defaults[11])[11]
        clocks = {clock[1][0]: clock for clock in map(read_message, snapshot[1])}
        (clock_id,) = defaults[58]
        assert 64 <= clock_id < 128 and clocks[clock_id][3] == [1]
        assert snapshot[2] == [BOOT_CLOCK] and not clocks[BOOT_CLOCK][3]
        assert clocks[clock_id][2] == clocks[BOOT_CLOCK][2]
        (self.time,) = clocks[BOOT_CLOCK][2]
        self.categories, self.names = {}, {}

    def intern(self, data):
        for number, table in (1, self.categories), (2, self.names):
            for entry in map(read_message, data[number]):
                (iid,), (text,) = entry[1], entry[2]
                assert iid > 0 and iid not in table
                table[iid] = text.decode()


class Perfetto:
    """`threads` has the track of each TID, and `processes` the name of each PID."""

    def __init__(self, path):
        self.threads, self.processes = {}, {}
        self._tracks, sequences = {}, {}
        trace = read_message(path.read_bytes())
        assert list(trace) == [1]
        for packet in map(read_message, trace[1]):
            (number,) = packet[10]
            if number not in sequences:
                assert number > 0
                sequences[number] = Sequence(packet)
                continue
            assert packet[13] == [NEEDS_STATE]
            for data in packet[12]:
                sequences[number].intern(read_message(data))
            if packet[60]:
                self._describe(read_message(*packet[60]))
            else:
                self._add_event(sequences[number], *packet[8], read_message(*packet[11]))
        assert not any(track.stack for track in self.threads.values())

    def _describe(self, descriptor):
        (uuid,) = descriptor[1]
        assert uuid > 0 and uuid not in self._tracks
        if descriptor[3]:
            process = read_message(*descriptor[3])
            assert process[1][0] not in self.processes
            self._tracks[uuid] = self.processes[process[1][0]] = process[6][0].decode()
            return
        thread = read_message(*descriptor[4])
        (pid,), (tid,), (name,) = thread[1], thread[2], thread[5]
        assert 0 < pid < 2**31 and 0 < tid < 2**31 and tid not in self.threads
        self._tracks[uuid] = self.threads[tid] = Track(pid, name.decode())

    def _add_event(self, sequence, delta, event):
        assert delta < 2**63
        sequence.time += delta
        track = self._tracks[sequence.uuid]
        if event[9] == [END]:
            track.stack.pop().end = sequence.time
            return
        assert event[9] == [BEGIN] and len(track.stack) < PERFETTO_DEPTH
        path = ";".join([*(s.path for s in track.stack[-1:]), sequence.names[event[10][0]]])
        categories = [word for iid in event[3] for word in sequence.categories[iid].split(",")]
        track.stack.append(Slice(path, sequence.time, sequence.time, categories))
        track.slices.append(track.stack[-1])


def slices_of(path):
    """Each thread's slices as the JSON would have them: with no waits, and all with categories."""
    threads = {}
    for tid, track in Perfetto(path).threads.items():
        for each in track.slices:
            each.categories = each.categories or ["interpolated"]
        threads[tid] = [each for each in track.slices if each.categories != ["wait"]]
    return threads


def assert_same_calls(perfetto, timeline):
    """Starts may differ, since the JSON has a call begin after a gap at its first instruction."""

    def calls(slices):
        return [
            (s.path, s.end, ",".join(s.categories).replace("counted", "interpolated"))
            for s in slices
            if "gap" not in s.categories
        ]

    expected = {tid: calls(s) for tid, s in read_timeline(timeline.read_text()).items()}
    assert expected and {tid: calls(s) for tid, s in slices_of(perfetto).items() if s} == expected


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return ["-i", *written(SLOW_REQUEST, tmp_path_factory.mktemp("slow"))]


def waits_of(track):
    return [each for each in track.slices if each.categories == ["wait"]]


def test_each_thread_has_a_track(export, slow):
    trace = Perfetto(export("perfetto", *slow))
    assert trace.processes == {100: "app", 200: "other"}
    assert {tid: (t.pid, t.name) for tid, t in trace.threads.items()} == {
        100: (100, "app"),
        200: (200, "other"),
    }


def test_slices_are_those_of_the_timeline(export, slow):
    expected = read_timeline(export("timeline", *slow).read_text())
    assert slices_of(export("perfetto", *slow)) == expected


@pytest.mark.parametrize("clock", ["time", "instructions"])
@pytest.mark.parametrize("seed", range(4))
def test_calls_of_random_programs(export, tmp_path, seed, clock):
    random_execution(seed, random_config(seed, "etm4")).write(tmp_path)
    source = ["-i", tmp_path / "perf.data", "--symfs", tmp_path / "symfs", "--clock", clock]
    assert_same_calls(export("perfetto", *source), export("timeline", *source))


@pytest.mark.parametrize(
    "options, under", [("", "svc_vector;schedule"), ("user-only", "[not traced: filter]")]
)
def test_a_wait_is_under_what_waited(auxtrace, export, tmp_path, options, under):
    text = SLOW_REQUEST.replace("options", f"options {options}")
    source = ["-i", *written(text, tmp_path)]
    (wait,) = waits_of(Perfetto(export("perfetto", *source)).threads[100])
    assert wait.path == f"main;handle;fetch;read;{under};[off CPU]"
    (call,) = auxtrace.json("calls", *source, "-S", "read", "--slowest", "1")
    assert wait.end - wait.start == call["off_cpu"] > 4_990_000
    counted = Perfetto(export("perfetto", *source, "--clock", "instructions"))
    assert waits_of(counted.threads[100]) == []


def test_a_span_cuts_a_wait(export, slow):
    track = Perfetto(export("perfetto", *slow, "--time", "0.002,0.006")).threads[100]
    (wait,) = waits_of(track)
    assert wait.start == track.slices[0].start == 2_000_000 and wait.end > 5_000_000


def test_gaps(export, tmp_path):
    source = ["-i", *written(GAPS, tmp_path)]
    slices = Perfetto(export("perfetto", *source)).threads[100].slices
    assert [(s.path, s.categories) for s in slices if s.end - s.start > 3000][2:] == [
        ("main;wait;[not traced: filter]", ["gap"]),
        ("[lost: overflow]", ["gap", "lost"]),
    ]


def test_a_gap_does_not_cover_code_that_a_filter_left_out(export, tmp_path):
    source = ["-i", *written(f"options user-only\n{TREE}", tmp_path)]
    slices = Perfetto(export("perfetto", *source, "--inside", "leaf")).threads[100].slices
    gaps = [s for s in slices if "gap" in s.categories]
    assert len(gaps) == 3 and all(gap.start == gap.end for gap in gaps)


def test_times_are_whole_after_a_long_uptime(export, tmp_path):
    year = 365 * 86400
    late = f"events\n    time {year}000000000"
    text = TREE.replace("events", late).replace("; time ", f"; time {year}00000")
    main = Perfetto(export("perfetto", "-i", *written(text, tmp_path))).threads[100].slices[0]
    assert 3000 < main.end - year * 10**9 < 3100


def test_trace_with_no_times(export, tmp_path):
    text = f"options no-timestamps no-context-id\n{TREE}"
    source = ["-i", *written(text, tmp_path), "--itrace=Z"]
    (track,) = Perfetto(export("perfetto", *source)).threads.values()
    assert (track.slices[0].path, track.slices[0].end) == ("main", 30)


def test_threads_with_the_same_ids_stay_apart(export, traces):
    trace = Perfetto(export("perfetto", "-i", traces / "snapshots/pauth_lr"))
    assert len(trace.threads) == 3 and trace.processes == {2**30: "CPUs"}


def test_calls_that_are_too_deep_are_left_out(auxtrace, tmp_path):
    source = ["-i", *written(recursion(600), tmp_path)]
    source += ["--clock=instructions"]
    said = auxtrace.run("export", "--format", "perfetto", *source, "-o", tmp_path / "out").stderr
    assert "91 calls are left out" in said
    whole = read_timeline(auxtrace.run("export", "--format", "timeline", *source).stdout)[100]
    kept = Perfetto(tmp_path / "out").threads[100].slices
    assert [(s.start, s.end) for s in kept] == [
        (s.start, s.end) for s in whole if s.path.count(";") < PERFETTO_DEPTH - 2
    ]


def test_a_name_is_written_once(export, tmp_path):
    name = 'caf\u00e9 "\x1b\n' + "long" * 50
    path = export("perfetto", "-i", *with_leaf_named(name, tmp_path))
    assert sum(s.path.endswith(name) for s in Perfetto(path).threads[100].slices) == 3
    assert path.read_bytes().count(name.encode()) == 1


def test_it_is_a_fifth_of_the_json(export, tmp_path):
    text = SLOW_REQUEST.replace("    svc; eret; taken", "    repeat 500: svc; eret; taken")
    text = text.replace("time 5001000", "time 2005001000")
    text = text.replace("    start main", "    time 2000000000; start main")
    source = ["-i", *written(text, tmp_path)]
    sizes = [export(name, *source).stat().st_size for name in ("perfetto", "timeline")]
    assert 5 * sizes[0] <= sizes[1]


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["threads-user", "calls-perthread"])
def test_the_reference_traces(export, traces, name):
    emulated = traces / "emulated"
    source = ["-i", emulated / name / "perf.data", "--symfs", emulated / "symfs"]
    timeline, perfetto = export("timeline", *source), export("perfetto", *source)
    assert 5 * perfetto.stat().st_size <= timeline.stat().st_size
    assert_same_calls(perfetto, timeline)


def test_perfettos_schema_knows_every_field(export, slow):
    schema = os.environ.get("AUXTRACE_PERFETTO_PROTO")
    if not schema or not shutil.which("protoc"):
        pytest.skip("needs protoc, and perfetto_trace.proto in AUXTRACE_PERFETTO_PROTO")
    command = ["protoc", "--decode=perfetto.protos.Trace", "-I", os.path.dirname(schema), schema]
    data = export("perfetto", *slow).read_bytes()
    text = subprocess.run(command, input=data, capture_output=True, check=True).stdout.decode()
    assert not [line for line in text.splitlines() if line.strip()[0].isdigit()]
    for words in 'thread_name: "app"', "is_incremental: true", 'name: "[off CPU]"', "_SLICE_END":
        assert words in text
