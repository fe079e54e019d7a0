"""What a live capture waits for, and what waiting costs."""

import itertools
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from relay import Relay
from spinning import SHORT, WHOLE, Spinning, story
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT
from tracegen.config import MAX_CPUS

NEVER = "[times]\nsilence = 0\nquiet_cpu = 0\n"


class Push:
    """`auxtrace push -`, which is fed a recording as that grows."""

    def __init__(self, process, daemon, recording):
        self.process, self.daemon, self.recording = process, daemon, recording
        self._sent = 0

    def feed(self):
        data = self.recording.write().as_pipe()
        self.process.stdin.write(data[self._sent :])
        self._sent = len(data)
        self.process.stdin.flush()

    def status(self):
        found = self.daemon.call("GetStatus")["captures"]
        return found[0] if found else {"threads": [], "bytes": {"received": 0}}

    def has_replayed(self, tid):
        counts = {thread["tid"]: thread["instructions"] for thread in self.status()["threads"]}
        return counts.get(tid) == self.recording.instructions[tid]

    def keep_feeding(self):
        self.recording.idle_rounds(1)
        self.feed()
        time.sleep(0.02)

    def close(self):
        self.feed()
        output, self.errors = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0, self.errors
        return json.loads(output)


@pytest.fixture
def push(run, auxtrace_path):
    def push(daemon, recording, *options):
        recording.write()
        command = [auxtrace_path, "push", "-", "--socket", daemon.socket, "--symfs", "symfs"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = stack.enter_context(subprocess.Popen([*command, "--json", *options], **pipes))
        stack.callback(process.kill)
        return Push(process, daemon, recording)

    with ExitStack() as stack:
        yield push


def subscribe(daemon, itrace="i1g"):
    return daemon.connect().subscribe(capture="stdin", itrace=itrace)


def with_a_quiet_cpu():
    """100 is on CPU 0. 200 has run there too, and is now on CPU 1, which is not drained."""
    recording = Spinning()
    recording.start(0, 1)
    for tid in 200, 100:
        recording.switch(0, tid)
        recording.run(0, enters=True)
    recording.switch(1, 200)
    recording.run(1)
    return recording


def test_a_quiet_cpu_does_not_delay_a_thread_that_was_never_there(start_daemon, push):
    daemon, recording = start_daemon(NEVER), with_a_quiet_cpu()
    samples, pushed = subscribe(daemon), push(daemon, recording)
    for _ in range(2):
        recording.run(0)
        recording.drain(0)
    recording.idle_rounds()
    pushed.feed()
    wait_until(lambda: pushed.has_replayed(100), "the busy CPU's trace is replayed")
    recording.drain(1)
    assert pushed.close()["gaps"].keys() <= {"filter", "stopped"}
    samples = list(samples)
    assert (story(samples, 100), story(samples, 200)) == ([WHOLE] * 3, [WHOLE] * 2)


def comes_back_from_a_quiet_cpu():
    recording = with_a_quiet_cpu()
    recording.switch(1, 0)
    for tid in 200, 100:
        recording.switch(0, tid)
        recording.run(0)
    recording.drain(0)
    recording.idle_rounds()
    return recording


def test_a_thread_waits_for_its_own_trace_on_a_quiet_cpu(start_daemon, push):
    daemon, recording = start_daemon(NEVER), comes_back_from_a_quiet_cpu()
    samples, pushed = subscribe(daemon), push(daemon, recording)
    pushed.feed()
    wait_until(lambda: len(pushed.status()["threads"]) == 2, "the first runs are replayed")
    recording.drain(1)
    pushed.close()
    assert story(samples, 200) == [WHOLE] * 3


def test_that_wait_ends_and_costs_no_other_thread(start_daemon, push):
    daemon = start_daemon("[times]\nsilence = 0\nquiet_cpu = 100ms")
    recording = comes_back_from_a_quiet_cpu()
    samples, pushed = subscribe(daemon), push(daemon, recording)
    wait_until(lambda: pushed.has_replayed(100), "the daemon goes on", pushed.keep_feeding)
    recording.drain(1)
    status = pushed.close()
    samples = list(samples)
    assert story(samples, 100) == [WHOLE] * 2
    assert story(samples, 200) == [WHOLE, "late", SHORT, "late", SHORT]
    assert status["instructions"] == recording.instructions.total()


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["trbe", "etr"])
def test_a_pipe_that_goes_quiet_gives_no_gap(start_daemon, push, sink):
    daemon, recording = start_daemon("[times]\nsilence = 2s"), Spinning(sink=sink)
    recording.start(0, 1)
    for cpu, enters in (0, True), (1, False), (0, False):
        recording.switch(cpu, 100)
        recording.run(cpu, enters)
        recording.switch(cpu, 0)
    for cpu in [1, 0] if sink == "trbe" else [0]:
        recording.drain(cpu)
    samples, pushed = subscribe(daemon), push(daemon, recording)
    pushed.feed()
    wait_until(lambda: pushed.has_replayed(100), "the daemon stops waiting")
    assert pushed.close()["gaps"].keys() <= {"filter", "stopped"}
    assert story(samples, 100) == [WHOLE] * 3


def test_a_file_gives_the_same_however_slowly_it_is_sent(start_daemon, run, tmp_path_factory):
    recording = comes_back_from_a_quiet_cpu()
    recording.drain(1)
    recording.write()
    daemon = start_daemon("[times]\nsilence = 50ms\nquiet_cpu = 50ms")
    samples = subscribe(daemon)
    relay = Relay(tmp_path_factory.mktemp("relay") / "socket", daemon.socket)
    relay.delay = 0.4
    with relay:
        source = "perf.data", "--symfs", "symfs", "--capture", "stdin"
        run("push", *source, "--socket", relay.path, "--base64")
    assert story(samples, 200) == [WHOLE] * 3


@pytest.mark.parametrize("moves", [False, True], ids=["pinned", "migrating"])
@pytest.mark.parametrize("cpus", [8, MAX_CPUS])
def test_trace_that_waits_for_other_cpus_is_not_overload(start_daemon, push, cpus, moves):
    """Each CPU drains in turn, and together they have many times `queue_mark`."""
    daemon, threads = start_daemon("[limits]\nqueue_mark = 1K"), range(100, 100 + cpus)
    recording = Spinning(cpus, threads=threads)
    recording.start(*range(cpus))
    pushed = push(daemon, recording, "--shed")
    with ThreadPoolExecutor() as reader:
        samples = reader.submit(list, subscribe(daemon, "i5000g"))
        for turn in range(2):
            for cpu in range(cpus):
                recording.switch(cpu, 0 if moves else threads[cpu])
            for cpu in range(cpus):
                recording.switch(cpu, threads[(cpu + turn * moves) % cpus])
                recording.run(cpu, enters=turn == 0, laps=20_000)
            for cpu in range(cpus):
                recording.drain(cpu)
            # Two turns at once would put slow workers truly behind.
            recording.idle_rounds()
            pushed.feed()
            wait_until(lambda: all(map(pushed.has_replayed, threads)), "the turn is replayed")
        status = pushed.close()
    assert (status["samples"]["dropped"], status["bytes"]["skipped"]) == (0, 0)
    assert all(story(samples.result(), tid) == [WHOLE] * 8 for tid in threads)


def test_sideband_with_no_trace_does_not_pile_up(start_daemon, push):
    daemon, recording = start_daemon("[user]\nmappings = 8K"), Spinning(sink="etr")
    recording.start(0, 1)
    for turn, tid in zip(range(20_000), itertools.cycle([100, 200])):
        recording.switch(0, tid)
        recording.wait(0.2)
        if turn % 100 == 0:
            recording.perf.finished_round()
    recording.run(0, enters=True)
    recording.drain(0)
    pushed = push(daemon, recording)
    status = pushed.close()
    assert [(t["tid"], t["instructions"]) for t in status["threads"]] == [(200, 3)]
    assert pushed.errors.count(b"no trace has come") == 1
    assert b"auxtrace record" in pushed.errors
