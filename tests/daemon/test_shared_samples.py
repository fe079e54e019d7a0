"""Samples in shared memory: the same samples, within the same limits, whatever the client does."""

import fcntl
import json
import mmap
import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.daemon import NO_TIMEOUTS, wait_until
from testbed.load import BRANCHES_PER_ROUND, INSTRUCTIONS_PER_ROUND, Feeder, branches_in
from testbed.varlink import VarlinkError

MIB = 1 << 20
ROUNDS = 50
"""Their branches fill more than two slots."""
TWO_SLOTS = NO_TIMEOUTS + "[limits]\nbacklog = 4M\n"


class Subscriber:
    """Subscribes to the capture "a", and maps the memory if it gets any."""

    def __init__(self, connection, accepts=True, **parameters):
        self.connection, self.shared, self.file = connection, [], None
        parameters = {"capture": "a", "shared_memory": True} | parameters
        connection.send("Subscribe", parameters, more=True)
        reply, fds, _, _ = socket.recv_fds(connection.socket, 1000, 2)
        assert json.loads(reply[:-1]) == {"continues": True, "parameters": {"samples": []}}
        if fds:
            (fd,) = fds
            self.file = open(fd, "r+b", buffering=0)
            self.memory = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
        if fds and accepts:
            self.send_receipts(1)

    def send_receipts(self, count):
        self.connection.send_bytes(b"\n" * count)

    def samples(self, sends_receipts=True):
        samples, reply = [], {}
        while "status" not in reply:
            reply = self.connection.reply()
            samples += reply["samples"]
            if shared := reply.get("shared"):
                self.shared.append(shared)
                text = self.memory[shared["offset"] : shared["offset"] + shared["size"]]
                assert text.endswith(b"\n") and not reply["samples"]
                lines = [json.loads(line) for line in text[:-1].split(b"\n")]
                assert shared["dropped"] == sum(line.get("samples", 0) for line in lines)
                samples += lines
                self.send_receipts(int(sends_receipts))
        return samples


@pytest.fixture
def subscribe():
    subscribers = []

    def subscribe(daemon, connection=None, **parameters):
        subscribers.append(Subscriber(connection or daemon.connect(), **parameters))
        daemon.call("GetStatus")  # by now the daemon has read the first receipt
        return subscribers[-1]

    yield subscribe
    for subscriber in subscribers:
        if subscriber.file:
            subscriber.file.close()


def samples_while_feeding(daemon, *readers, rounds=ROUNDS):
    with ThreadPoolExecutor() as threads:
        results = [threads.submit(reader) for reader in readers]
        Feeder(daemon.connect(), "a").feed(rounds).close()
        return [result.result() for result in results]


@pytest.mark.parametrize("itrace, rounds", [("b", ROUNDS), ("bi7g4l8", 10)])
def test_they_are_the_samples_of_the_socket(start_daemon, subscribe, itrace, rounds):
    daemon = start_daemon(TWO_SLOTS)
    plain = daemon.connect().subscribe(capture="a", itrace=itrace, lossless=True)
    sharing = subscribe(daemon, itrace=itrace, lossless=True)
    ours, theirs = samples_while_feeding(
        daemon, sharing.samples, lambda: list(plain), rounds=rounds
    )
    assert sharing.shared and ours == theirs
    assert len(branches_in(ours)) == rounds * BRANCHES_PER_ROUND


def test_a_small_batch_comes_through_the_socket(daemon, subscribe):
    sharing = subscribe(daemon, itrace="i100")
    (samples,) = samples_while_feeding(daemon, sharing.samples, rounds=1)
    assert [sample["type"] for sample in samples] == ["instruction"] * 3 + ["gap"]
    assert not sharing.shared


@pytest.mark.parametrize(
    "config, options",
    [
        ("", {"accepts": False}),
        ("", {"shared_memory": False}),
        ("[limits]\nbacklog = 3M", {}),
        ("[user]\nbacklog_bytes = 3M", {}),
    ],
)
def test_without_the_memory_all_come_through_the_socket(start_daemon, subscribe, config, options):
    daemon = start_daemon(NO_TIMEOUTS + config)
    subscriber = subscribe(daemon, lossless=True, **options)
    (samples,) = samples_while_feeding(daemon, subscriber.samples, rounds=5)
    assert len(branches_in(samples)) == 5 * BRANCHES_PER_ROUND and not subscriber.shared


def test_a_limit_on_the_size_of_files_only_means_no_memory(start_daemon, subscribe):
    daemon = start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)))
    assert subscribe(daemon).file is None


def test_a_connection_gets_memory_once(daemon, subscribe):
    first = subscribe(daemon)
    samples_while_feeding(daemon, first.samples, rounds=1)
    assert first.file and subscribe(daemon, first.connection).file is None


def test_the_subscriber_cannot_change_the_memory(daemon, subscribe):
    file = subscribe(daemon).file
    size = os.fstat(file.fileno()).st_size
    for change in (
        lambda: file.truncate(0),
        lambda: file.truncate(2 * size),
        lambda: file.write(b"x"),
        lambda: mmap.mmap(file.fileno(), size),
        lambda: fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE),
    ):
        with pytest.raises(PermissionError):
            change()


def test_one_that_sends_no_receipts_is_told_what_it_lost(start_daemon, subscribe):
    daemon = start_daemon(TWO_SLOTS)
    slow = subscribe(daemon)
    Feeder(daemon.connect(), "a").feed(3 * ROUNDS).close()
    samples, accounts = slow.samples(sends_receipts=False), daemon.status("a")["samples"]
    notices = [s for s in samples if s.get("reason") == "slow_subscriber"]
    assert sorted(shared["offset"] for shared in slow.shared) == [0, MIB]
    assert sum(notice["samples"] for notice in notices) == accounts["dropped"] > 0
    assert len(samples) - len(notices) == accounts["delivered"]


def test_receipts_for_nothing_are_ignored(start_daemon, subscribe):
    daemon = start_daemon(TWO_SLOTS)
    eager = subscribe(daemon, lossless=True)
    eager.send_receipts(1000)
    daemon.call("GetStatus")
    (samples,) = samples_while_feeding(daemon, eager.samples)
    assert eager.shared and len(branches_in(samples)) == ROUNDS * BRANCHES_PER_ROUND


def test_a_lossless_one_holds_up_only_its_capture_until_it_leaves(start_daemon, subscribe):
    daemon = start_daemon(NO_TIMEOUTS, ["--workers", 1])
    lossless = subscribe(daemon, lossless=True)
    Feeder(daemon.connect(), "a").feed(10 * ROUNDS).capture.connection.close()
    wait_until(lambda: daemon.status("a")["samples"]["delivered"], "it has begun")
    assert Feeder(daemon.connect(), "free").feed(ROUNDS).close()["state"] == "closed"
    assert daemon.status("a")["bytes"]["queued"] > 0
    lossless.connection.close()
    wait_until(lambda: daemon.status("a")["state"] == "closed", "it goes on")


def test_a_stalled_lossless_one_is_dropped(start_daemon, subscribe):
    daemon = start_daemon("[times]\nstall = 200ms")
    stalled = subscribe(daemon, lossless=True)
    status = Feeder(daemon.connect(), "a").feed(10 * ROUNDS).close()
    assert status["instructions"] == 10 * ROUNDS * INSTRUCTIONS_PER_ROUND
    with pytest.raises(VarlinkError, match=r"LimitExceeded.*\[times\] stall"):
        stalled.samples()
    assert stalled.shared


def test_slots_count_in_the_users_budget_until_the_subscription_ends(start_daemon, subscribe):
    daemon = start_daemon(NO_TIMEOUTS + "[user]\nbacklog_bytes = 4M")
    for _ in range(2):
        subscriber = subscribe(daemon, lossless=True)
        samples_while_feeding(daemon, subscriber.samples)
        assert {shared["offset"] for shared in subscriber.shared} == {0}
        wait_until(lambda: "memfd:samples" not in maps_of(daemon), "the memory is freed")


def maps_of(daemon):
    with open(f"/proc/{daemon.process.pid}/maps") as maps:
        return maps.read()
