"""A live pipe: samples while it is open, its watermarks, its memory and how it ends."""

import json
import signal
import struct
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from common import INSTRUCTIONS, MIB, PROGRAM, at, offsets_of
from forms import HW_ID, LOST, PerfFile
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT
from tracegen.config import Config
from tracegen.frames import format_frames
from tracegen.perfdata import PerfData, Record
from tracegen.random_execution import random_config, random_execution
from tracegen.scenario import Scenario

RAW = Config(protocol="ete")


def content_of(perf):
    perf.write(Path("perf.data"))
    return PerfFile(Path("perf.data").read_bytes())


@pytest.fixture
def start(run, auxtrace_path):
    """Starts auxtrace with pipes on all sides, and writes the first bytes to it."""

    def start(data, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        child = children.enter_context(subprocess.Popen([auxtrace_path, *arguments], **pipes))
        children.callback(child.kill)
        child.stdin.write(data)
        child.stdin.flush()
        return child

    with ExitStack() as children:
        yield start


@pytest.fixture
def six_rounds(run):
    Scenario(PROGRAM + "    repeat 4: buffer; drain; svc; eret; taken\n").write("etm4", Path())
    return PerfFile(Path("perf.data").read_bytes())


def test_samples_arrive_before_a_slow_pipe_ends(start, run, six_rounds):
    arguments = "samples", "--symfs", "symfs", "--json", "--capture", "slow", "-i"
    rounds = six_rounds.rounds()
    child = start(six_rounds.pipe_start() + b"".join(rounds[:4]), *arguments, "-")
    first = child.stdout.readline()
    assert json.loads(first)["sym"] is None
    child.stdin.write(b"".join(rounds[4:]))
    child.stdin.close()
    assert (first + child.stdout.read()).decode() == run(*arguments, "perf.data").stdout


def captures(daemon):
    return daemon.call("GetStatus")["captures"]


def test_a_quiet_pipe_hands_over_all_its_trace_as_a_live_capture(start, daemon, decode, six_rounds):
    received = decode("perf.data")["bytes"]["received"]
    child = start(six_rounds.as_pipe(), "push", "-", "--socket", daemon.socket)
    wait_until(
        lambda: [c["bytes"]["received"] for c in captures(daemon)] == [received], "all is sent"
    )
    (status,) = captures(daemon)
    assert (status["capture"], status["state"], status["live"]) == ("stdin", "open", True)
    daemon.process.kill()
    daemon.process.wait()
    assert child.wait(TIMEOUT) == 1
    assert b"the daemon closed the connection" in child.stderr.read()


def test_an_interrupt_waits_for_perfs_last_trace(start, decode, six_rounds):
    rounds = six_rounds.rounds()
    arguments = "samples", "--symfs", "symfs", "--itrace=i1", "-i", "-"
    child = start(six_rounds.pipe_start() + b"".join(rounds[:4]), *arguments)
    first = child.stdout.readline()
    child.send_signal(signal.SIGINT)
    child.stdin.write(b"".join(rounds[4:]))
    child.stdin.close()
    count = (first + child.stdout.read()).count(b" instructions:")
    assert count == decode("perf.data", "--symfs", "symfs")["instructions"]
    assert child.wait(TIMEOUT) == 0


def test_a_silent_pipe_does_not_keep_a_command_whose_reader_left(start, six_rounds):
    child = start(six_rounds.as_pipe(), "samples", "--symfs", "symfs", "-i", "-")
    assert child.stdout.readline()
    child.stdout.close()
    assert child.wait(TIMEOUT) == 0


@pytest.mark.parametrize("into_record", [4, 20, 52])
def test_a_pipe_that_breaks_off_is_decoded_up_to_there(decode, recording, into_record):
    data = recording.read_bytes()
    piped = PerfFile(data).as_pipe()
    end = piped.index(data[offsets_of(data, Record.AUXTRACE)[1] :][:48]) + into_record
    status = decode("-", "--symfs", "symfs", piped=piped[:end])
    assert f"standard input: cut short at offset {end}" in status["stderr"]
    assert status["instructions"] == INSTRUCTIONS // 2
    assert status["gaps"]["truncated"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["etm4", "ete"])
def test_random_executions_give_the_same_samples_from_a_pipe(samples, protocol):
    for seed in range(12):
        random_execution(seed, random_config(seed, protocol)).write(Path())
        piped = PerfFile(Path("perf.data").read_bytes()).as_pipe()
        expected = samples("perf.data", "--symfs", "symfs")
        assert expected and samples("-", "--symfs", "symfs", piped=piped) == expected, seed


def held_in_memory(pid):
    files = (path for path in Path(f"/proc/{pid}/fd").iterdir() if "memfd" in str(path.resolve()))
    return sum(path.stat().st_blocks * 512 for path in files)


def test_only_a_few_rounds_of_trace_are_held(start, daemon):
    perf = PerfData(Config(), [0])
    for index in range(40):
        perf.aux(at(index + 1), index * MIB, MIB)
        perf.auxtrace(bytes(MIB), index * MIB, 0, cpu=0)
        perf.finished_round()
    child = start(content_of(perf).as_pipe(), "push", "-", "--socket", daemon.socket)
    wait_until(lambda: daemon.status("stdin")["bytes"]["received"] == 40 * MIB, "all is sent")
    assert 0 < held_in_memory(child.pid) <= 3 * MIB


# Watermarks.


def add_events(perf, text, framed):
    """Adds such as "start0@10 aux0@20". Each event has a round to itself."""
    offsets = {}
    for word in text.split():
        name, time = word.split("@")
        kind, cpu = name[:-1], int(name[-1])
        origin = at(int(time), cpu)
        if kind == "start":
            perf.itrace_start(origin)
        elif kind in ("in", "out"):
            perf.kernel_record(Record.SWITCH, b"", origin, 0x2000 * (kind == "out"))
        elif kind == "exit":
            perf.exit(origin)
        elif kind == "lost":
            perf.kernel_record(LOST, bytes(16), origin)
        else:
            sources = (0, 1) if kind == "both" else (cpu,)
            data = format_frames((0x10 + 2 * source, bytes(20)) for source in sources)
            data = b"" if kind == "empty" else data if framed else bytes(16)
            offset = offsets.get(cpu, 0)
            offsets[cpu] = offset + len(data)
            perf.aux(origin, offset, len(data))
            if kind != "uncopied":
                perf.auxtrace(data, offset, cpu, cpu=cpu)
        perf.finished_round()


@pytest.mark.parametrize(
    "config, events, watermark",
    [
        # A CPU that never started holds nothing back; one that may still be on does.
        (RAW, "start0@10 aux0@20", 20),
        (RAW, "start1@5 start0@10 aux0@20", 5),
        (RAW, "start1@5 start0@10 aux0@20 aux1@30", 20),
        (RAW, "aux0@20", 0),
        # A followed task leaves, and its trace is drained.
        (RAW, "start0@10 out0@19 aux0@20", 1001),
        (RAW, "start0@10 out0@19 aux0@20 in0@50", 50),
        (RAW, "start0@10 aux0@15 out0@19", 15),
        (RAW, "in0@9 start0@10 aux0@20 exit0@21", 1001),
        (RAW, "start0@10 aux0@20 exit0@21", 20),
        (RAW, "start0@10 out0@19 aux0@20 lost0@40", 40),
        (RAW, "start0@10 aux0@20 uncopied0@998", 20),
        # A shared sink: one CPU's drain vouches for the others up to the drain before it.
        (Config(), "start1@5 start0@10 aux0@20 aux0@30", 5),
        (Config(), "start1@5 start0@10 both0@20", 5),
        (Config(), "start1@5 start0@10 both0@20 both0@30", 20),
        (Config(), "start1@5 start0@10 both0@20 empty1@25 empty0@30", 5),
        (Config(), "start1@5 start0@10 out1@12 both0@20 both0@30", 30),
        (Config(timestamps=False), "start1@5 start0@10 aux0@20", 1001),
    ],
)
def test_the_trace_watermark(run, relay, config, events, watermark):
    perf = PerfData(config, [0, 1])
    add_events(perf, events, config.framed)
    for time in 1000, 2000:
        perf.comm(at(time), "name")
        perf.finished_round()
    with relay:
        run("push", "-", "--socket", relay.path, "--base64", piped=content_of(perf).as_pipe())
    last_round = relay.parameters("SetWatermarks")[-2]["watermarks"]
    assert (last_round["sideband"], last_round.get("trace", 0)) == (1000, watermark)


def test_lost_records_are_reported_while_the_pipe_is_open(start):
    perf = PerfData(RAW, [0])
    add_events(perf, "start0@10 lost0@20", framed=False)
    child = start(content_of(perf).as_pipe(), "status", "-i", "-")
    assert b"the kernel is dropping records" in child.stderr.readline()


def test_a_unit_is_declared_when_its_hardware_id_comes(run, relay):
    perf = PerfData(Config(), [0, 1, 2])
    for cpu in 0, 1:
        perf.kernel_record(HW_ID, struct.pack("<Q", cpu + 1), at(100 * cpu + 1, cpu))
        add_events(perf, " ".join(f"aux{cpu}@{100 * cpu + time}" for time in (10, 20, 30)), True)
    with relay:
        run("push", "-", "--socket", relay.path, "--base64", piped=content_of(perf).as_pipe())
    calls = relay.parameters("AddUnits")
    declared = [[(unit["cpu"], unit["trace_id"]) for unit in call["units"]] for call in calls]
    assert declared == [[(0, 1)], [(1, 2)], [(2, 0x14)]]
