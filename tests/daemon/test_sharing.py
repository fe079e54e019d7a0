"""Nobody delays anybody else: slow and greedy subscribers, and busy, quiet and dead agents."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.agent import open_for, unit
from testbed.daemon import NO_TIMEOUTS, wait_until
from testbed.load import (
    BRANCHES_PER_ROUND,
    INSTRUCTIONS_PER_ROUND,
    Feeder,
    branches_in,
    loop,
    rounds,
)
from testbed.process import resident_bytes
from testbed.varlink import VarlinkError

OVERFILL = 100
"""Rounds whose branch samples are more than a socket and a small backlog hold."""


@pytest.fixture
def background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


def test_a_slow_subscriber_is_told_how_many_samples_it_lost(start_daemon):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nbacklog = 64K")
    slow = daemon.connect().subscribe(capture="a")
    Feeder(daemon.connect(), "a").feed(OVERFILL).close()
    samples = list(slow)
    notices = [s for s in samples if s.get("reason") == "slow_subscriber"]
    accounts = daemon.status("a")["samples"]
    assert notices and all(notice["lost"] for notice in notices)
    assert sum(notice["samples"] for notice in notices) == accounts["dropped"] > 0
    assert len(samples) - len(notices) == accounts["delivered"]
    assert accounts["matched"] > OVERFILL * BRANCHES_PER_ROUND


def test_one_that_never_reads_changes_nothing_for_another(start_daemon, background):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nbacklog = 64K")

    def samples_of_a_reader():
        reader = background(list, daemon.connect().subscribe(capture="a", lossless=True))
        Feeder(daemon.connect(), "a").feed(OVERFILL).close()
        return reader.result()

    alone = samples_of_a_reader()
    daemon.connect().subscribe(itrace="bi1g16")
    assert samples_of_a_reader() == alone
    assert len(branches_in(alone)) == OVERFILL * BRANCHES_PER_ROUND
    assert daemon.status("a")["samples"]["dropped"] > 0


@pytest.mark.unsanitized
def test_subscribers_that_never_read_cost_bounded_memory(daemon):
    for _ in range(8):
        daemon.connect().subscribe()
    feeder = Feeder(daemon.connect(), "a")
    for _ in range(10):
        feeder.feed(1000)
    assert feeder.close()["samples"]["dropped"] > 10_000_000
    assert resident_bytes(daemon.process.pid, peak=True) < 256 << 20


def test_a_greedy_subscriber_never_holds_up_a_live_agent(start_daemon, background):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nqueue_mark = 4K")
    greedy = daemon.connect().subscribe(capture="a", itrace="bi1g16l16")
    gaps = background(lambda: [s for s in greedy if s.get("reason") == "overload"])
    status = Feeder(daemon.connect(), "a", live=True).feed(2000).close()
    assert status["instructions"] == 2000 * INSTRUCTIONS_PER_ROUND
    assert status["gaps"]["overload"] > 0
    assert sum(gap["samples"] for gap in gaps.result()) > 0


def test_trace_that_has_waited_for_its_watermarks_is_not_overload(start_daemon, background):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nqueue_mark = 1K")
    samples = background(list, daemon.connect().subscribe(capture="a"))
    capture = open_for(daemon.connect(), "a", loop(), live=True)
    for position in range(1, 11):
        capture.send("AddAux", rounds(10), format="raw", cpu=0, position=position)
    waiting = daemon.status("a")["bytes"]["queued"]
    assert capture.close()["samples"]["dropped"] == 0
    assert waiting > 16 << 10
    assert len(branches_in(samples.result())) == 100 * BRANCHES_PER_ROUND


def test_a_lossless_subscriber_slows_only_what_it_follows(start_daemon):
    daemon = start_daemon(NO_TIMEOUTS, ["--workers", 1])
    lossless = daemon.connect().subscribe(capture="held", lossless=True)
    held = Feeder(daemon.connect(), "held").feed(OVERFILL)
    held.capture.connection.close()
    wait_until(lambda: daemon.status("held")["samples"]["queued"], "it is behind")
    assert Feeder(daemon.connect(), "free").feed(OVERFILL).close()["state"] == "closed"
    assert daemon.status("held")["bytes"]["queued"] > 0
    assert len(branches_in(lossless)) == OVERFILL * BRANCHES_PER_ROUND
    assert daemon.status("held")["samples"]["dropped"] == 0


def test_a_stalled_lossless_subscriber_is_dropped(start_daemon):
    daemon = start_daemon("[times]\nstall = 200ms")
    stalled = daemon.connect().subscribe(capture="a", lossless=True)
    status = Feeder(daemon.connect(), "a").feed(OVERFILL).close()
    assert status["instructions"] == OVERFILL * INSTRUCTIONS_PER_ROUND
    with pytest.raises(VarlinkError, match=r"LimitExceeded.*\[times\] stall"):
        list(stalled)
    assert "stalled subscriber" in daemon.log


def test_a_busy_agent_cannot_starve_another(start_daemon, background):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nqueue_mark = 64M", ["--workers", 1])
    daemon.connect().subscribe(capture="busy", itrace="i1g16", filter={"symbols": ["none"]})
    busy = Feeder(daemon.connect(), "busy").feed(50_000)
    assert Feeder(daemon.connect(), "small").feed().close()["state"] == "closed"
    assert daemon.status("busy")["bytes"]["queued"] > 0
    busy.capture.connection.close()


def test_an_agent_that_dies_while_it_waits_has_its_capture_decoded(start_daemon, background):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nqueue_mark = 1K")
    lossless = daemon.connect().subscribe(capture="a", lossless=True)
    feeder = Feeder(daemon.connect(), "a")
    blocked = background(feeder.feed, OVERFILL)
    wait_until(lambda: daemon.status("a")["samples"]["queued"], "the agent is held up")
    feeder.capture.connection.socket.shutdown(2)
    assert isinstance(blocked.exception(), EOFError)
    wait_until(lambda: daemon.status("a")["state"] == "closing", "the daemon notices")
    assert len(branches_in(lossless)) == OVERFILL * BRANCHES_PER_ROUND


def test_an_agent_that_dies_inside_a_buffer_leaves_a_loss(daemon):
    samples = daemon.connect().subscribe(capture="a")
    capture = open_for(daemon.connect(), "a", loop())
    capture.send("AddAux", rounds(2), format="raw", cpu=0, partial=True)
    capture.connection.send_bytes(b'{"method": "org.auxtrace.Add')
    capture.connection.close()
    samples = list(samples)
    assert len(branches_in(samples)) == 2 * BRANCHES_PER_ROUND
    assert samples[-1]["reason"] == "truncated"


def with_a_quiet_cpu(daemon):
    capture = open_for(daemon.connect(), "a", loop(), live=True)
    capture.call("AddUnits", units=[unit(loop().recording.config, 1)])
    return capture


def send_without_trace_watermark(capture, cpu, position, count=1):
    marks = {"sideband": position}
    capture.send(
        "AddAux", rounds(count), format="raw", cpu=cpu, position=position, watermarks=marks
    )


def test_a_quiet_cpu_holds_nothing_back_once_its_agent_is_silent(start_daemon):
    daemon = start_daemon("[times]\nsilence = 200ms")
    capture = with_a_quiet_cpu(daemon)
    send_without_trace_watermark(capture, 0, 20)

    def is_decoded():  # asking, even on the agent's own connection, is not feeding
        return capture.connection.call("GetStatus")["captures"][0]["bytes"]["queued"] == 0

    wait_until(is_decoded, "the daemon stops waiting")
    send_without_trace_watermark(capture, 1, 10)
    status = capture.close()
    assert status["instructions"] == 2 * INSTRUCTIONS_PER_ROUND
    assert status["gaps"]["late"] > 0


def test_a_quiet_cpu_holds_back_no_more_than_a_full_queue(start_daemon):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nqueue_limit = 16K")
    capture = with_a_quiet_cpu(daemon)
    for position in range(1, 41):
        send_without_trace_watermark(capture, 0, position, count=10)
    trace = daemon.status("a")["bytes"]
    assert trace["received"] > 64 << 10
    assert trace["queued"] <= (16 << 10) + len(rounds(10))


def test_a_blocked_agent_is_not_taken_for_silent(start_daemon, background):
    daemon = start_daemon("[times]\nsilence = 1s\nstall = 0\n[limits]\nqueue_mark = 1K")
    lossless = daemon.connect().subscribe(capture="held", lossless=True)
    held = Feeder(daemon.connect(), "held")
    waiting = open_for(held.capture.connection, "waiting", loop())
    waiting.send("AddAux", rounds(1), format="raw", cpu=0, position=10)
    fed = background(held.feed, OVERFILL)
    wait_until(lambda: daemon.status("held")["samples"]["queued"], "the agent is held up")
    # A second agent falls silent later, so its timeout shows that the first one's time has passed.
    silent = open_for(daemon.connect(), "silent", loop())
    silent.send("AddAux", rounds(1), format="raw", cpu=0, position=10)
    wait_until(lambda: daemon.status("silent")["instructions"], "the silent agent has timed out")
    assert daemon.status("waiting")["bytes"]["queued"] == len(rounds(1))
    reader = background(list, lossless)
    fed.result().close()
    reader.result()


@pytest.mark.parametrize("method", ["SetWatermarks", "CloseCapture"])
def test_status_is_answered_while_a_backlog_of_sideband_is_applied(daemon, method):
    asker, names = daemon.connect(), itertools.count()
    rename = {"type": "comm", "pid": 100, "tid": 100, "position": 1 << 40}
    marks = {"watermarks": {"sideband": 1 << 41}} if method == "SetWatermarks" else {}

    def sees_it_half_done():
        name, seen = str(next(names)), set()
        capture = Feeder(daemon.connect(), name).feed().capture
        comms = ["half"] * 20_000 + ["done"]
        capture.call("AddSideband", records=[rename | {"comm": comm} for comm in comms])
        capture.connection.send(method, {"id": capture.id} | marks)

        def look():
            (status,) = asker.call("GetStatus", capture=name)["captures"]
            seen.update(thread["comm"] for thread in status["threads"])

        wait_until(lambda: "done" in seen, "the last record is applied", meanwhile=look)
        return "half" in seen

    wait_until(sees_it_half_done, "an answer comes in the middle")


def test_a_client_that_reads_no_replies_gets_no_more_work_done(daemon):
    connection = daemon.connect()
    connection.socket.settimeout(1)
    call = b'{"method":"org.varlink.service.GetInterfaceDescription",'
    call += b'"parameters":{"interface":"org.auxtrace"}}\0'
    before = resident_bytes(daemon.process.pid)
    with pytest.raises(TimeoutError):
        for _ in range(500):  # the replies would be 800 MB
            connection.socket.sendall(call * 100)
    assert Feeder(daemon.connect(), "a").feed().close()["state"] == "closed"
    assert resident_bytes(daemon.process.pid) - before < 64 << 20
