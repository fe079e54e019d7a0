"""The stand-in machine keeps the drivers' rules, talks as perf does, and knows what it wrote."""

import fcntl
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache
from itertools import groupby

import pytest

from standin import Death, Machine, program
from standin import records as kinds
from standin.reader import read_records
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT
from tracegen.frames import BARRIER

TRACE = "-e cs_etm/name=trace/u"
STACKS = "-e cpu-clock/freq=200,call-graph=fp,name=stacks/u"

pytestmark = pytest.mark.slow  # the stand-in runs in real time


class Session:
    """A running `perf record`, whose output goes to a file unless `stdout` is given."""

    def __init__(self, perf, arguments, directory, stdout=None):
        self.path, self._errors = directory / "pipe", directory / "errors"
        control, self._control = os.pipe()
        self._acks, acks = os.pipe()
        command = [perf, "record", "-o", "-", f"--control=fd:{control},{acks}", *arguments.split()]
        with self.path.open("wb") as file, self._errors.open("wb") as errors:
            self.process = subprocess.Popen(
                command, stdout=stdout or file, stderr=errors, pass_fds=(control, acks)
            )
        os.close(control)
        os.close(acks)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._control)
        os.close(self._acks)

    def send(self, command):
        os.write(self._control, f"{command}\n".encode())

    def ask(self, *commands):
        for command in commands:
            self.send(command)
            assert select.select([self._acks], [], [], TIMEOUT)[0], f"no answer to {command}"
            assert os.read(self._acks, 5) == b"ack\n\0", self.errors

    def unread_acks(self):
        return os.read(self._acks, 4096)

    def wait(self):
        return self.process.wait(TIMEOUT)

    def stop(self):
        self.ask("stop")
        assert self.wait() == 0

    def records(self, kind=None):
        return [r for r in read_records(self.path.read_bytes()) if kind in (None, r.kind)]

    def wait_for(self, kind):
        wait_until(lambda: self.records(kind), f"there is a record of type {kind}")

    @property
    def errors(self):
        return self._errors.read_text()


@pytest.fixture
def start(tmp_path):
    """`start(arguments, **settings)` gives a Machine and a Session of its perf."""
    with ExitStack() as sessions:

        def start(arguments, stdout=None, **settings):
            machine = Machine(tmp_path / "machine", **settings)
            return machine, sessions.enter_context(
                Session(machine.perf, arguments, tmp_path, stdout)
            )

        yield start


@pytest.fixture
def sleeper():
    """A real process to follow."""
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def trace_for(session, seconds, name="trace"):
    session.ask(f"enable {name}".strip())
    time.sleep(seconds)
    session.ask(f"disable {name}".strip())


def decoded(auxtrace, session, *options):
    (status,) = auxtrace.json("status", "-i", session.path, *options)
    return +Counter({thread["tid"]: thread["instructions"] for thread in status["threads"]})


# What it writes


@pytest.mark.parametrize(
    "target, settings",
    [
        ("-a", dict(cpus=64, idle=range(4, 60), quiet=[1], jobs_per_second=50)),
        ("-a", dict(version="6.1", etrs=2, kernel_at_el2=False)),
        ("-a -m ,2", dict(sink="trbe", rate=300_000)),
        ("-C 1,3", dict(sink="trbe", version="6.1", kernel="7.2")),
        ("", dict(jobs_per_second=50)),
        ("", dict(sink="trbe", version="6.1", migrate=False)),
    ],
)
def test_trace_decodes_to_the_truth(auxtrace, start, target, settings):
    arguments = f"{TRACE} {STACKS} {target} -- sleep 0.15"
    machine, session = start(arguments, switch_seconds=0.02, **settings)
    assert session.wait() == 0
    truth = machine.truth()
    assert len(truth.instructions) > 1
    assert decoded(auxtrace, session) == truth.instructions
    assert decoded(auxtrace, session, "--decoder", "opencsd") == truth.instructions
    assert truth.bytes_written == session.path.stat().st_size


def test_true_stacks_are_told_from_stale_and_misdated_ones(auxtrace, start):
    machine, session = start(f"{TRACE} -- sleep 0.2", sink="trbe", callers_seconds=0.04)
    assert session.wait() == 0
    samples = auxtrace.json("samples", "-i", session.path, "--itrace=i1000g")
    samples = [sample for sample in samples if sample["type"] == "instruction"]
    assert all(machine.is_true_stack(sample) for sample in samples)
    in_handlers = [s for s in samples if s["sym"].startswith("handle_") and s["rooted"]]
    sample = in_handlers[0]
    other = next(s for s in in_handlers if s["tid"] == sample["tid"] and s["sym"] != sample["sym"])

    stale = sample | {"callchain": sample["callchain"][:2] + other["callchain"][2:]}
    assert not machine.is_true_stack(stale, timed=False)
    short = sample | {"callchain": sample["callchain"][:3]}
    assert not machine.is_true_stack(short)
    assert machine.is_true_stack(short | {"rooted": False})
    assert not machine.is_true_stack(sample | {"time": other["time"] + 2_000_000})
    assert 0 < machine.age(samples[-1]) < TIMEOUT


def test_callchain_samples_are_true_while_trace_is_off(start):
    machine, session = start(f"{TRACE} {STACKS} -a -D -1", cpus=1, callers_seconds=0.04)
    trace_for(session, 0.2, "stacks")
    session.stop()
    tasks = set()
    for record in session.records(kinds.SAMPLE):
        pid, tid = record.word(2) & 0xFFFFFFFF, record.word(2) >> 32
        chain = [record.word(index) for index in range(8, 7 + record.word(6))]
        task = program.CODE[chain[1] - program.load_address(pid)].function
        tasks.add(task)
        # One call deeper, the chain is checked against the time.
        handler = program.load_address(pid) + program.SYMBOLS[f"handle_{task[-1]}"].start
        frames = [handler, program.load_address(pid) + program.return_offset("serve"), *chain[1:]]
        sample = {"pid": pid, "tid": tid, "time": record.word(3), "rooted": True}
        assert machine.is_true_stack(sample | {"callchain": [{"ip": hex(ip)} for ip in frames]})
    assert len(tasks) > 1
    assert not session.records(kinds.AUXTRACE)


def test_sync_points_are_at_most_4096_bytes_apart(start):
    _, session = start(f"{TRACE} -a -- sleep 0.1", sink="trbe", cpus=1, rate=500_000)
    assert session.wait() == 0
    trace = b"".join(record.payload for record in session.records(kinds.AUXTRACE))
    pieces = trace.split(bytes(11) + b"\x80")
    assert len(pieces) > 5 and max(map(len, pieces)) <= 4096


@pytest.mark.parametrize("is_traced", [True, False])
def test_metadata_promises_context_ids_even_in_a_pid_namespace(start, is_traced):
    _, session = start(f"{TRACE} -a -- sleep 0.05", sink="trbe", cpus=1, context_ids=is_traced)
    assert session.wait() == 0
    assert session.records(kinds.AUXTRACE_INFO)[0].word(7) & 1 << 7
    first_context = session.records(kinds.AUXTRACE)[0].payload[25]
    assert bool(first_context & 0x40) == is_traced


# The drivers


def test_a_shared_etr_is_drained_only_by_its_last_user(start):
    machine, session = start(f"{TRACE} -a", cpus=6, etrs=2, idle=[5])
    session.ask("ping")
    time.sleep(0.05)
    session.ask("ping", "ping")
    assert len(session.records(kinds.ITRACE_START)) == 6
    assert not session.records(kinds.AUXTRACE)
    session.ask("disable trace", "ping")
    assert [record.cpu for record in session.records(kinds.AUXTRACE)] == [2, 5]
    assert [(r.cpu, r.word(2)) for r in session.records(kinds.AUX)] == [(2, 0), (5, 0)]
    session.stop()
    assert [command.text for command in machine.truth().commands][-3:] == [
        "disable trace",
        "ping",
        "stop",
    ]


@pytest.mark.parametrize("size, rate", [(1 << 20, 4_000_000), (1 << 15, 200_000)])
def test_a_full_etr_keeps_the_newest_trace(auxtrace, start, size, rate):
    machine, session = start(f"{TRACE} -a -m ,{size}B -- sleep 0.1", rate=rate)
    assert session.wait() == 0
    (aux,), (trace,) = session.records(kinds.AUX), session.records(kinds.AUXTRACE)
    assert (aux.word(1), aux.word(2)) == (size - 16, kinds.TRUNCATED)
    assert trace.payload.startswith(BARRIER)
    assert machine.truth().lost_instructions
    assert decoded(auxtrace, session) == machine.truth().instructions


@pytest.mark.parametrize("sink", ["etr", "trbe"])
def test_a_snapshot_has_only_new_trace_and_turns_tracing_on(auxtrace, start, sink):
    machine, session = start(f"{TRACE} -a -S -D -1", sink=sink, cpus=1)
    trace_for(session, 0.05, "")
    session.ask("ping")
    assert session.records(kinds.AUX) and not session.records(kinds.AUXTRACE)
    session.ask("snapshot", "ping", "ping")
    assert len(session.records(kinds.ITRACE_START)) == 2
    time.sleep(0.05)
    session.ask("snapshot")
    session.stop()
    ends = [aux.word(0) for aux in session.records(kinds.AUX)]
    assert all(aux.word(2) & kinds.OVERWRITE for aux in session.records(kinds.AUX))
    assert [copy.word(1) for copy in session.records(kinds.AUXTRACE)] == [0, ends[0]]
    assert decoded(auxtrace, session) == machine.truth().instructions


def test_a_snapshot_misses_whole_turns_of_the_ring(auxtrace, start):
    size = 32 << 10
    machine, session = start(f"{TRACE} -a -Se -m ,{size}B", sink="trbe", cpus=1, rate=500_000)
    wait_until(lambda: session.ask("ping") or session.records(kinds.AUX), "the ring is full")
    session.stop()
    first, (copy,) = session.records(kinds.AUX)[0], session.records(kinds.AUXTRACE)
    assert (first.word(0), first.word(1)) == (size, size)
    assert first.word(2) == kinds.RAW | kinds.COLLISION | kinds.OVERWRITE
    assert copy.word(1) % size == 0 and copy.word(1) >= size
    assert decoded(auxtrace, session) == machine.truth().instructions


def test_an_etr_that_wraps_is_not_truncated_in_snapshot_mode(auxtrace, start):
    machine, session = start(f"{TRACE} -a -Se -m ,1M -- sleep 0.1", rate=4_000_000)
    assert session.wait() == 0
    aux, (trace,) = session.records(kinds.AUX)[0], session.records(kinds.AUXTRACE)
    assert (aux.word(1), aux.word(2)) == (1 << 20, kinds.OVERWRITE)
    assert trace.payload.startswith(BARRIER) and not machine.truth().truncations
    assert decoded(auxtrace, session) == machine.truth().instructions


def test_a_trbe_is_drained_at_its_watermark(start):
    _, session = start(f"{TRACE} -a -m ,32K", sink="trbe", cpus=2, idle=[1])
    session.wait_for(kinds.AUXTRACE)
    session.stop()
    first, *_, last = session.records(kinds.AUX)
    assert (first.word(1), first.word(2)) == (16 << 10, kinds.RAW | kinds.COLLISION)
    assert last.word(2) == kinds.RAW
    assert {record.cpu for record in session.records(kinds.AUXTRACE)} == {0}


@pytest.mark.parametrize("version, hardware_ids", [("6.1", 0), ("7.2", 3)])
def test_every_start_is_reported_but_a_trace_id_only_once(start, version, hardware_ids):
    machine, session = start(f"{TRACE} -a -D -1", cpus=3, idle=[2], version=version)
    for _ in range(2):
        trace_for(session, 0.02)
        time.sleep(0.02)
    session.stop()
    starts = session.records(kinds.ITRACE_START)
    assert Counter(record.cpu for record in starts) == {0: 2, 1: 2, 2: 2}
    assert len({record.time for record in starts}) == 6
    assert len(session.records(kinds.HW_ID)) == hardware_ids
    assert 0.04 <= machine.truth().traced_seconds <= machine.truth().seconds - 0.04


@pytest.mark.parametrize("version, starts", [("6.1", 2), ("7.2", 1)])
def test_linux_6_1_restarts_trace_when_a_software_event_is_enabled(start, version, starts):
    _, session = start(f"{TRACE} {STACKS} -a -D -1", cpus=1, version=version)
    session.ask("enable trace", "enable stacks")
    session.stop()
    assert len(session.records(kinds.ITRACE_START)) == starts


@pytest.mark.parametrize("option, trailer_size", [("", 24), ("--sample-cpu", 32)])
def test_a_thread_s_event_stops_at_every_switch(start, sleeper, option, trailer_size):
    arguments = f"{TRACE} -p {sleeper.pid} {option}"
    _, session = start(arguments, sink="trbe", switch_seconds=0.01)
    session.ask("ping")
    time.sleep(0.1)
    sleeper.kill()
    assert session.wait() == 0
    switches = session.records(kinds.SWITCH)
    departures = [record for record in switches if record.misc & kinds.MISC_SWITCH_OUT]
    # A thread can be switched out before the first of its laps is traced.
    assert len(session.records(kinds.AUX)) >= len(departures) - 4 > 4
    assert {len(record.body) for record in switches} == {trailer_size}
    assert len(session.records(kinds.EXIT)) == 4


def test_only_a_plain_disable_stops_the_sideband(start):
    _, session = start(f"{TRACE} -a", switch_seconds=0.002)

    def gains_switches_after(command):
        session.ask(command, "ping")
        before = len(session.records(kinds.SWITCH_CPU_WIDE))
        time.sleep(0.03)
        session.ask("ping", "ping")
        return len(session.records(kinds.SWITCH_CPU_WIDE)) > before

    assert gains_switches_after("disable trace")
    assert not gains_switches_after("disable")
    assert not gains_switches_after("enable trace")


def aux_records_since_a_loss(data):
    found = [record.kind for record in read_records(data)]
    return found[found.index(kinds.LOST) :].count(kinds.AUX) if kinds.LOST in found else 0


def test_a_blocked_pipe_loses_records_and_trace_and_then_recovers(auxtrace, start):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    arguments = f"{TRACE} -a -m 1,16K"
    machine, session = start(arguments, writer, sink="trbe", cpus=1, switch_seconds=0.002)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read(10_000)
        time.sleep(0.3)
        deadline = time.monotonic() + TIMEOUT
        while aux_records_since_a_loss(data) < 5:  # more than the buffer holds
            assert time.monotonic() < deadline
            data += pipe.read(20_000)
        session.send("stop")
        session.path.write_bytes(data + pipe.read())
    assert session.wait() == 0
    truth = machine.truth()
    assert truth.truncations
    assert sum(record.word(1) for record in session.records(kinds.LOST)) == truth.lost_records > 0


@pytest.mark.parametrize("version, cpus", [("6.1", {1}), ("7.2", {0, 1})])
def test_only_newer_perf_has_sideband_from_untraced_cpus(start, version, cpus):
    _, session = start(f"{TRACE} -C1 -- sleep 0.05", cpus=2, version=version, switch_seconds=0.01)
    assert session.wait() == 0
    assert {record.cpu for record in session.records(kinds.SWITCH_CPU_WIDE)} == cpus


def test_control_through_fifos(tmp_path):
    machine = Machine(tmp_path / "machine")
    control, acks = tmp_path / "control", tmp_path / "acks"
    os.mkfifo(control)
    os.mkfifo(acks)
    with Session(machine.perf, f"{TRACE} -a --control fifo:{control},{acks}", tmp_path) as session:
        with open(os.open(acks, os.O_RDWR), "rb", buffering=0) as answers:
            for command in "ping", "stop":
                control.write_text(f"{command}\n")
            assert session.wait() == 0
            assert answers.read(64) == b"ack\n\0" * 2


# Failures


@pytest.mark.parametrize(
    "arguments, settings, status, message",
    [
        (TRACE, dict(permitted=False), 255, "perf_event_paranoid setting is 2"),
        (TRACE, dict(sink=None, version="6.1"), 129, "Cannot find PMU `cs_etm'"),
        ("-e cs_etm/@tmc_etr1/", {}, 255, 'find sink "tmc_etr1"'),
        ("-e cs_etm/@tmc_etr1/", dict(etrs=2), 244, "failed to mmap"),
        (TRACE, dict(cpus=112), 244, "failed to mmap"),
        ("-e cs_etm/cc_threshold=0/", dict(version="6.1"), 129, "unknown term 'cc_threshold'"),
        ("-e cs_etm/timestamp=2/", dict(version="6.1"), 129, "value too big"),
        (f"{TRACE} --kcore", {}, 99, "does not model --kcore"),
        (TRACE, dict(death=Death(0.01, "out of luck", 7)), 7, "out of luck"),
        (TRACE, dict(death=Death(0.01, signal=signal.SIGKILL)), -signal.SIGKILL, ""),
    ],
)
def test_failures(start, arguments, settings, status, message):
    machine, session = start(f"{arguments} -a", **settings)
    assert session.wait() == status
    assert message in session.errors
    assert machine.truth().argv[-1] == "-a"


def test_death_in_the_middle_of_a_record(start):
    machine, session = start(f"{TRACE} -a -m ,8K", sink="trbe", death=Death(0.1, mid_record=True))
    assert session.wait() == 255
    whole = sum(8 + len(record.body) + len(record.payload) for record in session.records())
    assert machine.truth().bytes_written > 16 + whole
    payloads = [record.payload for record in session.records(kinds.AUXTRACE)]
    assert machine.truth().trace_bytes == sum(map(len, payloads))


# Against real perf


@cache
def real_version():
    if not shutil.which("perf"):
        return None
    probe = ["perf", "record", "-e", "cpu-clock:u", "-o", "-", "true"]
    if subprocess.run(probe, capture_output=True).returncode:
        return None
    major = re.search(r"\d+", subprocess.check_output(["perf", "version"], text=True))[0]
    return "6.1" if int(major) < 7 else "7.2"


@pytest.fixture
def both(tmp_path):
    """`both(arguments, converse)` requires one result from real perf and from the stand-in."""
    version = real_version() or pytest.skip("needs a perf that can open events")
    machine = Machine(tmp_path / "machine", version=version, switch_seconds=0.005)

    def both(arguments, converse):
        results = []
        for perf in "perf", machine.perf:
            with Session(perf, f"--no-bpf-event {arguments}", tmp_path) as session:
                results.append(converse(session))
        assert results[1] == results[0]
        return results[0]

    return both


def messages(session):
    lines = re.sub(r"\d[\d.]*", "N", session.errors).splitlines()
    return [line for line in lines if "schedstat" not in line]


def test_control_commands_are_answered_as_by_perf(both, sleeper):
    def converse(session):
        session.ask("ping", "enable stacks", "disable stacks", "enable absent", "enabled")
        session.send("nonsense")
        session.ask("enable", "disable", "stop")
        return session.wait(), session.unread_acks(), messages(session)

    both(f"{STACKS} -D -1 -p {sleeper.pid}", converse)


@pytest.fixture
def one_cpu():
    """perf writes each CPU's records in turn, so those of a process that moves are out of order."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


def test_the_pipe_begins_as_perf_s_does(both, one_cpu):
    def converse(session):
        assert session.wait() == 0
        # Only some hosts can convert their counter.
        found = [record for record in session.records() if record.kind != kinds.TIME_CONV]
        order = [kind for kind, _ in groupby(record.kind for record in found)]
        sample_types = [record.word(3) for record in found if record.kind == kinds.ATTR]
        return order[: order.index(kinds.FINISHED_INIT) + 2], order[-1], sample_types

    both(f"{STACKS} -e dummy:u -D -1 --all-user -- true", converse)


@pytest.mark.parametrize(
    "enable, has_sideband", [("enable stacks", False), ("enable dummy:u", False), ("enable", True)]
)
def test_a_delayed_process_has_sideband_only_after_a_plain_enable(both, enable, has_sideband):
    def converse(session):
        session.ask(enable)
        time.sleep(0.05)
        if has_sideband:  # on a busy machine, the first switch can take longer
            wait_until(
                lambda: session.records(kinds.SWITCH),
                "it switches",
                meanwhile=lambda: session.ask("ping"),  # wakes perf, which then writes
            )
        session.stop()
        return bool(session.records(kinds.SWITCH))

    naps = "import time\nwhile True: time.sleep(0.002)"
    with subprocess.Popen([sys.executable, "-ISc", naps]) as switcher:
        try:
            arguments = f"-e dummy:u {STACKS} --switch-events -D -1 -p {switcher.pid}"
            assert both(arguments, converse) == has_sideband
        finally:
            switcher.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("has_command", [False, True])
def test_a_signal_ends_it_as_it_ends_perf(both, sleeper, number, has_command):
    def converse(session):
        session.ask("ping")
        session.process.send_signal(number)
        return session.wait(), messages(session)

    both(f"{STACKS} " + ("sleep 600" if has_command else f"-p {sleeper.pid}"), converse)


@pytest.mark.parametrize(
    "arguments",
    ["--bogus", "-Y", "--delay", "--quiet=1", "-m x", "-e bogus", "-p 4194304", "false", "/absent"],
)
def test_errors_are_those_of_perf(both, arguments):
    status, _ = both(f"{STACKS} {arguments}", lambda s: (s.wait(), messages(s)[:1]))
    assert status != 0
