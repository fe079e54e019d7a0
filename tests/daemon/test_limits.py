"""The server's own limits, each reached: a clear refusal, and service as usual afterwards."""

import fcntl
import json
import os
import resource
import termios
from functools import partial

import pytest

from testbed.agent import Capture, mmap, unit
from testbed.daemon import NO_TIMEOUTS, wait_until
from testbed.load import INSTRUCTIONS_PER_ROUND, Feeder, loop
from testbed.process import descriptor_count, is_asleep
from testbed.varlink import Connection, VarlinkError, memory_file

scopes = pytest.mark.parametrize("scope", ["user", "overall"])


def refused(key):
    return pytest.raises(VarlinkError, match=f"LimitExceeded.*{key}".replace("[", r"\["))


def succeeds(action):
    """For what waits on the daemon's noticing that something has been given back."""

    def attempt():
        try:
            action()
        except (VarlinkError, BrokenPipeError):
            return False
        return True

    wait_until(attempt, "there is room again")


def assert_serves(daemon):
    status = Feeder(daemon.connect(), "after").feed().close()
    assert status["instructions"] == INSTRUCTIONS_PER_ROUND


def test_message_size(start_daemon):
    connection = start_daemon("[limits]\nmessage_size = 4K").connect()
    with refused("[limits] message_size = 4096"):
        connection.call("GetStatus", capture="x" * (1 << 20))
    assert connection.call("GetStatus") == {"captures": []}


def test_message_depth(start_daemon):
    connection = start_daemon("[limits]\nmessage_depth = 8").connect()
    with refused("[limits] message_depth = 8"):
        connection.call("GetStatus", filter=json.loads("[" * 7 + "]" * 7))
    with pytest.raises(VarlinkError, match="InvalidField"):
        connection.call("GetStatus", filter=json.loads("[" * 6 + "]" * 6), capture="[" * 99)


def test_values_in_a_message(daemon):
    with refused("more than 2097152 values"):
        daemon.call("GetStatus", filter={"pids": [0] * 2_100_000})
    with pytest.raises(VarlinkError, match="filter.pids.*4096 entries"):
        daemon.call("GetStatus", filter={"pids": [0] * 100_000})


@pytest.mark.parametrize(
    "method, parameters, complaint",
    [
        ("x" * 1025, {}, "method.*1024 bytes"),
        ("org.varlink.service.GetInterfaceDescription", {"interface": "x" * 257}, "256 bytes"),
        ("GetStatus", {"filter": {"symbols": ["x" * 1000] * 1049}}, "symbols.*1048576 bytes"),
        ("OpenCapture", {"name": "a", "labels": {str(n): "" for n in range(65)}}, "64 entries"),
    ],
    ids=["method", "interface", "filter", "labels"],
)
def test_what_the_event_loop_reads_is_short(daemon, method, parameters, complaint):
    with pytest.raises(VarlinkError, match=f"InvalidField.*{complaint}"):
        daemon.call(method, **parameters)


@scopes
def test_message_bytes_of_unfinished_requests(start_daemon, scope):
    daemon = start_daemon(f"[{scope}]\nmessage_bytes = 1M")
    hoarder, other = daemon.connect(), daemon.connect()
    hoarder.send_bytes(b" " * 1_000_000)
    unread = partial(fcntl.ioctl, hoarder.socket, termios.TIOCOUTQ, bytes(4))
    wait_until(lambda: unread() == bytes(4), "the daemon has read it all")
    request = b" " * 500_000 + b'{"method":"org.auxtrace.GetStatus"}\0'

    def ask():
        other.send_bytes(request)
        other.reply()

    with refused(f"[{scope}] message_bytes"):
        ask()
    hoarder.close()
    succeeds(ask)


def test_message_bytes_count_what_a_request_becomes_when_parsed(start_daemon):
    daemon = start_daemon("[user]\nmessage_bytes = 1M")
    with refused("[user] message_bytes"):
        daemon.call("GetStatus", filter={"pids": [{}] * 20_000})


def test_message_bytes_count_long_replies(start_daemon):
    daemon = start_daemon("[user]\nmessage_bytes = 256K")
    connection = daemon.connect()
    for name in "abcd":
        Capture(connection, name, labels={str(n): "x" * 4000 for n in range(20)})
    with refused("no room for a reply.*[user] message_bytes"):
        connection.call("GetStatus")
    assert len(daemon.status("a")["labels"]) == 20
    daemon.process.terminate()
    assert daemon.process.wait() == 0


@scopes
def test_connections(start_daemon, scope):
    daemon = start_daemon(f"[{scope}]\nconnections = 4")
    held = []

    def hold_one():
        held.append(daemon.connect())
        held[-1].call("GetStatus")

    for _ in range(4):
        succeeds(hold_one)
    with refused(f"[{scope}] connections = 4"):
        daemon.connect().reply()
    for connection in held:
        connection.close()
    succeeds(lambda: daemon.call("GetStatus"))


@scopes
def test_descriptors(start_daemon, scope):
    daemon = start_daemon(f"[{scope}]\ndescriptors = 2")
    connection = daemon.connect()
    with memory_file(b"") as fd:
        connection.call("GetStatus", fds=[fd] * 2)
        with refused(f"[{scope}] descriptors = 2"):
            connection.call("GetStatus", fds=[fd] * 3)
    assert_serves(daemon)


def test_descriptors_in_one_call(daemon):
    connection = daemon.connect()
    connection.call("GetStatus")
    before = descriptor_count(daemon.process.pid)
    with memory_file(b"") as fd, refused("descriptors at most"):
        connection.call("GetStatus", fds=[fd] * 200)
    assert descriptor_count(daemon.process.pid) <= before


@scopes
def test_captures(start_daemon, scope):
    daemon = start_daemon(f"[{scope}]\ncaptures = 2")
    connection = daemon.connect()
    first, _ = Capture(connection, "a"), Capture(connection, "b")
    with refused(f"[{scope}] captures = 2"):
        Capture(connection, "c")
    first.close()
    Capture(connection, "c")
    assert [status["capture"] for status in daemon.call("GetStatus")["captures"]] == ["b", "c"]
    assert "(a) is dropped to make room" in daemon.log


@scopes
def test_streams(start_daemon, scope):
    capture = Capture(start_daemon(f"[{scope}]\nstreams = 2").connect(), "a")
    units = [unit(loop().recording.config, cpu) for cpu in range(3)]
    with refused(f"[{scope}] streams = 2"):
        capture.call("AddUnits", units=units)
    capture.call("AddUnits", units=units[:2])
    assert len(capture.close()["streams"]) == 2


def test_units_and_buffers_in_one_call(daemon):
    capture = Capture(daemon.connect(), "a")
    units = [unit(loop().recording.config, 0, sink=str(n)) for n in range(8193)]
    with pytest.raises(VarlinkError, match="units.*8192 entries"):
        capture.call("AddUnits", units=units)
    capture.call("AddUnits", units=units[1:])
    with refused("8192 units"):
        capture.call("AddUnits", units=units[:1])
    with pytest.raises(VarlinkError, match="buffers.*256 entries"):
        capture.call("AddAuxBatch", buffers=[{}] * 257)


def take_image_bytes(capture, first, count):
    capture.send("AddImage", bytes([first % 251]) * (count << 10), path=str(first), format="raw")


def take_streams(capture, first, count):
    sinks = range(first, first + count)
    capture.call("AddUnits", units=[unit(loop().recording.config, 0, sink=str(n)) for n in sinks])


def take_threads(capture, first, count):
    tids = range(first + 1, first + count + 1)
    records = [{"type": "comm", "pid": 1, "tid": tid, "comm": "a"} for tid in tids]
    capture.call("AddSideband", records=records)


def take_mappings(capture, first, count):
    places = range(first, first + count // 2)
    capture.call("AddSideband", records=[mmap("a", n << 12, 4096, 0) for n in places])


@scopes
@pytest.mark.parametrize(
    "key, limit, take",
    [
        ("image_bytes", "1000K", take_image_bytes),
        ("streams", 1000, take_streams),
        ("threads", 1000, take_threads),
        ("mappings", 1000, take_mappings),
    ],
)
def test_closed_captures_give_way_before_a_call_is_refused(start_daemon, scope, key, limit, take):
    daemon = start_daemon(f"[{scope}]\n{key} = {limit}")
    for number in range(3):
        capture = Capture(daemon.connect(), f"closed {number}")
        take(capture, 1000 * number, 200)
        capture.close()
    capture = Capture(daemon.connect(), "open")
    take(capture, 3000, 880)
    assert [status["capture"] for status in daemon.call("GetStatus")["captures"]][-2:] in (
        ["open"],
        ["closed 2", "open"],
    )
    with refused(f"[{scope}] {key}"):
        take(capture, 4000, 500)
    assert len(daemon.call("GetStatus")["captures"]) == 1


def test_what_could_never_fit_drops_no_closed_capture(start_daemon):
    daemon = start_daemon("[user]\nstreams = 8")
    Capture(daemon.connect(), "closed").close()
    with refused("[user] streams"):
        take_streams(Capture(daemon.connect(), "open"), 0, 9)
    assert daemon.status("closed")["state"] == "closed"


def test_closed_captures_give_way_when_little_room_is_left(start_daemon):
    daemon = start_daemon("[user]\nstreams = 8")
    Capture(daemon.connect(), "closed").close()
    take_streams(Capture(daemon.connect(), "open"), 0, 7)
    wait_until(lambda: "(closed) is dropped" in daemon.log, "it is dropped")


def test_retention(start_daemon):
    daemon = start_daemon("[times]\nretention = 100ms")
    Feeder(daemon.connect(), "open")
    Feeder(daemon.connect(), "closed").close()
    wait_until(lambda: len(daemon.call("GetStatus")["captures"]) == 1, "it is dropped")
    assert daemon.status("open")["state"] == "open"


@scopes
def test_backlog_bytes(start_daemon, scope):
    daemon = start_daemon(f"{NO_TIMEOUTS}[{scope}]\nbacklog_bytes = 512K")
    daemon.connect().subscribe()
    samples = Feeder(daemon.connect(), "a").feed(100).close()["samples"]
    assert samples["dropped"] > 0 and samples["queued"] * 100 < 1 << 20


def test_one_buffer(daemon):
    capture = Feeder(daemon.connect(), "a").capture
    with memory_file(b"") as fd, refused("64 MiB"):
        os.ftruncate(fd, 65 << 20)
        capture.call("AddAux", fds=[fd], format="raw", bytes={"fd": 0, "size": 65 << 20})


@pytest.mark.unsanitized  # the sanitizers' own checks need descriptors
def test_running_out_of_descriptors(start_daemon):
    daemon = start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
    feeder = Feeder(daemon.connect(), "a").feed()
    connections = [Connection(daemon.socket) for _ in range(60)]
    with refused("run out of file descriptors"):
        connections[-1].reply()
    with refused("run out of file descriptors"):
        feeder.feed()
    wait_until(lambda: is_asleep(daemon.process.pid), "it stops trying to accept them")
    assert daemon.log.count("cannot accept") == 1
    for connection in connections:
        connection.close()
    succeeds(feeder.feed)
    assert feeder.close()["instructions"] == 2 * INSTRUCTIONS_PER_ROUND
    succeeds(lambda: daemon.call("GetStatus"))
