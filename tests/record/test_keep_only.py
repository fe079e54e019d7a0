"""`auxtrace record --keep-only`, on the stand-in for a machine."""

import os
import shlex
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise

import pytest

from standin import Machine
from support.tiers import slow
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT

PMU = "bus/event_source/devices/cs_etm"
NEOVERSE_N2, NEOVERSE_V2 = 0x410FD490, 0x410FD4F0
# So little that every period ends with a snapshot, and no trace is given up.
QUIET = dict(cpus=2, rate=2000)
# Threads move and change their callers often, so a stack that crosses unseen trace is wrong.
BUSY = dict(cpus=3, rate=200_000, switch_seconds=0.02, callers_seconds=0.05)

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to lock large buffers")


def with_core(midr):
    def prepare(machine):
        path = machine.sysfs / "devices/system/cpu/cpu1/regs/identification/midr_el1"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{midr:#018x}\n")

    return prepare


def with_etf(machine):
    sinks = machine.sysfs / PMU / "sinks"
    (sinks / "tmc_etr0").rename(sinks / "tmc_etf0")


class FlightRecorder:
    def __init__(self, process, auxtrace, daemon, machine):
        self.process, self.auxtrace, self.daemon, self.machine = process, auxtrace, daemon, machine

    def status(self):
        found = [c for c in self.daemon.call("GetStatus")["captures"] if c["capture"] == "c"]
        return found[0] if found else {}

    def wait_for_commands(self, text, count):
        """Waits until perf has had the command this many more times."""
        count += self.machine.commands().count(text)
        wait_until(lambda: self.machine.commands().count(text) >= count, f"perf has had {text}")

    def run_a_little(self):
        self.wait_for_commands("ping", 4)

    def ask(self, command, capture, *arguments):
        where = "--socket", self.daemon.socket, "--capture", capture
        return self.auxtrace.json(command, *where, *arguments)

    def clip(self, name, last="all"):
        self.ask("clip", "c", "--last", last, "--name", name)

    def instructions(self, capture):
        (status,) = self.ask("status", capture, "--last", "all")
        return +Counter({thread["tid"]: thread["instructions"] for thread in status["threads"]})

    def samples(self, capture):
        """Also checks that the stacks are true, and that no time comes twice."""
        samples = self.ask("samples", capture, "--last", "all", "--itrace=i997g")
        found = [sample for sample in samples if sample["type"] == "instruction"]
        assert found and [s for s in found if not self.machine.is_true_stack(s, True)] == []
        for tid in {sample["tid"] for sample in found}:
            assert all(a <= b for a, b in pairwise(s["time"] for s in found if s["tid"] == tid))
        return found

    def gaps(self, capture):
        return self.ask("status", capture, "--last", "all")[0]["gaps"]

    def finish(self, number=signal.SIGINT):
        if number:
            self.process.send_signal(number)
        self.output, errors = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0, errors
        return self.machine.truth()


@pytest.fixture
def record(auxtrace, daemon, tmp_path):
    """`record(arguments, **settings)` returns once tracing is on."""

    def record(arguments="", prepare=lambda machine: None, **settings):
        machine = Machine(tmp_path / "machine", **settings)
        prepare(machine)
        command = [auxtrace.program, "record", "--socket", daemon.socket, "--capture", "c"]
        command += ["--keep-only", "--user", "--perf", machine.perf, *shlex.split(arguments)]
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        process = subprocess.Popen(command, env=os.environ | machine.environment, **pipes)
        stack.enter_context(process)
        stack.callback(process.kill)
        wait_until(lambda: "enable" in machine.commands(), "tracing is on")
        recorder = FlightRecorder(process, auxtrace, daemon, machine)
        recorder.run_a_little()
        return recorder

    with ExitStack() as stack:
        yield record


MACHINES = [
    ("-a", dict(sink="trbe")),
    *slow(
        ("-a", dict(sink="etr", version="6.1")),
        ("-a", dict(sink="etr")),
        ("-C 0-1", dict(sink="trbe", version="6.1")),
        ("sleep 600", dict(sink="trbe")),
        ("sleep 600", dict(sink="etr")),
    ),
]


def finish(recorder, arguments):
    if "sleep" not in arguments:
        return recorder.finish()
    recorder.process.terminate()
    assert recorder.process.wait(TIMEOUT) == 128 + signal.SIGTERM
    return recorder.machine.truth()


@pytest.mark.parametrize("arguments, settings", MACHINES)
def test_each_of_two_clips_has_the_newest_trace(record, arguments, settings):
    recorder = record(arguments, **BUSY | settings)
    for name in "first", "second":
        recorder.wait_for_commands("ping", 8)
        asked = recorder.machine.now()
        recorder.clip(name, "200ms")
        assert recorder.ask("status", name)[0]["decoded_span"]["to"] > asked
    first, second = recorder.samples("first"), recorder.samples("second")
    assert max(s["time"] for s in first) < min(s["time"] for s in second)
    assert recorder.status()["instructions"] == 0


@pytest.mark.parametrize("arguments, settings", MACHINES)
def test_no_stack_crosses_trace_that_was_overwritten(record, arguments, settings):
    recorder = record(arguments, largest_buffer=32 << 10, **BUSY | settings)

    # perf may copy so little of a buffer that has wrapped that none of it can be decoded.
    def has_had_enough():
        recorder.run_a_little()
        status = recorder.ask("status", "c", "--last", "all")[0]
        return status["gaps"].get("truncated", 0) >= 6 and status["instructions"] > 200_000

    wait_until(has_had_enough, "there have been several snapshots")
    truth = finish(recorder, arguments)
    assert truth.lost_instructions and recorder.samples("c")
    assert recorder.instructions("c") <= truth.instructions


@pytest.mark.parametrize("arguments, settings", MACHINES)
def test_snapshots_have_each_instruction_once(record, arguments, settings):
    recorder = record(arguments, **QUIET | settings)
    for name in "first", "second":
        recorder.clip(name, "1s")
        recorder.run_a_little()
    truth = finish(recorder, arguments)
    assert recorder.samples("c") and recorder.instructions("c") == truth.instructions
    assert recorder.gaps("c").keys() <= {"filter", "stopped", "untraced"}


@pytest.mark.parametrize("sink", ["trbe", *slow("etr")])
def test_the_last_snapshot_is_taken_at_the_end(record, sink):
    recorder = record(sink=sink, **BUSY)
    ended = recorder.machine.now()
    recorder.finish()
    assert recorder.output.startswith("c: kept the last ")
    assert recorder.status()["history"]["to"] > ended and recorder.samples("c")


@pytest.mark.parametrize("version", ["7.2", *slow("6.1")])
def test_the_last_snapshot_is_taken_when_the_process_ends(record, version):
    with subprocess.Popen(["sleep", "600"]) as process:
        try:
            recorder = record(f"-p {process.pid}", sink="trbe", version=version, **QUIET)
        finally:
            process.kill()
    truth = recorder.finish(None)
    assert recorder.samples("c") and recorder.instructions("c") == truth.instructions


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments, sink", [("-a", "trbe"), ("-a", "etr"), ("sleep 600", "trbe"), ("sleep 600", "etr")]
)
def test_old_trace_is_given_up_unsent_and_no_stack_crosses_it(record, arguments, sink):
    # The quiet CPU's thread is asleep at each stop, so the stops alone would not cut its stack.
    recorder = record(arguments, sink=sink, **BUSY | dict(rate=60_000, quiet=[2]))
    recorder.wait_for_commands("ping", 16)
    recorder.clip("first")
    received = recorder.status()["bytes"]["received"]
    recorder.wait_for_commands("enable trace", 2)
    assert recorder.status()["bytes"]["received"] == received
    recorder.clip("second")
    assert recorder.samples("second") and "truncated" not in recorder.gaps("second")
    resumed, last_times, has_gap = set(), {}, {}
    for sample in recorder.ask("samples", "second", "--itrace=i97"):
        tid = sample["tid"]
        if sample["type"] == "gap":
            has_gap[tid] = has_gap.get(tid) or sample["reason"] == "untraced"
            continue
        if tid in last_times and sample["time"] - last_times[tid] > 1.5e9:
            assert has_gap[tid], sample
            resumed.add(tid)
        last_times[tid], has_gap[tid] = sample["time"], False
    assert resumed
    assert 0 < recorder.status()["traced_share"] < 1


@pytest.mark.slow
def test_a_machine_that_is_nearly_idle_sends_its_trace_unasked(record):
    recorder = record(sink="trbe", **QUIET)
    wait_until(lambda: recorder.status()["bytes"]["received"], "a period has ended")


@pytest.mark.parametrize(
    "sink, prepare",
    [("etr", with_etf), *slow(("trbe", with_core(NEOVERSE_N2)))],
    ids=["etf", "erratum"],
)
def test_without_snapshots_trace_is_streamed(record, sink, prepare):
    recorder = record("", prepare, sink=sink, **BUSY | dict(rate=40_000))
    asked = recorder.machine.now()
    recorder.clip("clip", "100ms")
    assert max(sample["time"] for sample in recorder.samples("clip")) > asked
    truth = recorder.finish()
    assert recorder.samples("c") and recorder.instructions("c") == truth.instructions
    assert recorder.status()["instructions"] == 0
    assert not {"snapshot", "disable stacks"} & set(recorder.machine.commands())


@pytest.mark.parametrize(
    "settings, prepare, size, keeping",
    [
        (dict(sink="trbe"), with_core(NEOVERSE_V2), ",32M", "until a snapshot"),
        (dict(sink="trbe", cpus=192), with_core(NEOVERSE_V2), ",512K", "until a snapshot"),
        (dict(sink="etr"), with_core(NEOVERSE_N2), ",64M", "until a snapshot"),
        (dict(sink="trbe"), with_core(NEOVERSE_N2), ",64M", "cannot take snapshots"),
        (dict(sink="etr"), with_etf, ",4M", "the sinks hold too little"),
    ],
)
def test_check_says_how_trace_is_kept(auxtrace, daemon, tmp_path, settings, prepare, size, keeping):
    machine = Machine(tmp_path, **settings)
    prepare(machine)
    arguments = "--check", "--keep-only", "--socket", daemon.socket, "--perf", machine.perf
    said = auxtrace.run("record", *arguments, env=os.environ | machine.environment).stdout
    rows = dict(line.split(None, 1) for line in said.splitlines())
    assert keeping in rows["Keeping"] and rows["Budget"] == "none"
    assert f" -m {size} " in rows["Command"]
    takes_snapshots = keeping == "until a snapshot"
    assert ("--snapshot=e" in rows["Command"]) == takes_snapshots
    assert ("name=stacks" in rows["Command"]) != takes_snapshots
