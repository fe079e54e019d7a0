"""The limits on what a capture holds, each reached: the cost is counted, and the rest goes on."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.feed import TreeFeed
from testbed.agent import open_for, raw_trace
from testbed.daemon import NO_SILENCE_TIMEOUT, NO_TIMEOUTS, wait_until
from testbed.load import BRANCHES_PER_ROUND, INSTRUCTIONS_PER_ROUND, Feeder, branches_in, rounds
from testbed.process import resident_bytes
from testbed.varlink import VarlinkError
from tracegen.scenario import Scenario

QUEUES = [
    "[limits]\nqueue_limit = 32K",
    "[user]\nqueued_bytes = 32K",
    "[overall]\nqueued_bytes = 32K",
]
queues = pytest.mark.parametrize("limit", QUEUES, ids=["capture", "user", "overall"])
scopes = pytest.mark.parametrize("scope", ["user", "overall"])
ROUNDS, BUFFERS, CALLS_PER_ROUND = 40, 12, 100


def feed_and_close(feeder):
    for _ in range(BUFFERS):
        feeder.feed(ROUNDS)
    return feeder.close()


@queues
def test_a_live_agent_waits_at_a_full_queue(start_daemon, limit):
    daemon = start_daemon(NO_TIMEOUTS + limit)
    blocker = daemon.connect().subscribe(capture="a", lossless=True, itrace="c")
    with ThreadPoolExecutor() as threads:
        closed = threads.submit(feed_and_close, Feeder(daemon.connect(), "a", live=True))
        wait_until(lambda: daemon.status("a")["bytes"]["queued"] >= 32 << 10, "the queue is full")
        for _ in range(20):
            assert daemon.status("a")["bytes"]["queued"] < (32 << 10) + len(rounds(ROUNDS))
        assert len(branches_in(blocker)) == BUFFERS * ROUNDS * CALLS_PER_ROUND
        assert closed.result()["bytes"]["skipped"] == 0


@queues
def test_an_agent_may_have_overload_shed_instead(start_daemon, limit):
    daemon = start_daemon(NO_TIMEOUTS + limit)
    blocker = daemon.connect().subscribe(capture="a", lossless=True)
    feeder = Feeder(daemon.connect(), "a", live=True, shed=True)
    for _ in range(BUFFERS):
        feeder.feed(ROUNDS)
    feeder.capture.connection.close()
    samples, status = list(blocker), daemon.status("a")
    shed = sum(s.get("bytes", 0) for s in samples if s.get("reason") == "overload")
    assert shed == status["bytes"]["skipped"] > 0
    assert (
        len(branches_in(samples))
        == (BUFFERS * ROUNDS - shed // len(rounds(1))) * BRANCHES_PER_ROUND
    )
    assert status["limits"]["queue_limit"] > 0


def run(daemon, program, events):
    walker = Scenario(f"options no-timestamps\nprogram app\n{program}\nevents\n {events}").run(
        "ete"
    )
    capture = open_for(daemon.connect(), "a", walker)
    capture.send("AddAux", raw_trace(walker, 0), format="raw", cpu=0)
    return capture.close()


RECURSION = "main:\n b.eq 1f\n bl main\n 1: b.eq main", "start main; repeat 2000: not-taken"


def test_stack_depth(start_daemon):
    daemon = start_daemon("[limits]\nstack_depth = 64")
    status = run(daemon, *RECURSION)
    (stack,) = daemon.call("GetStacks")["stacks"]
    assert 8 <= len(stack["callchain"]) <= 65 and not stack["rooted"]
    assert status["limits"]["stack_depth"] > 0 and status["instructions"] == 3999
    assert list(status["limits"]) == ["stack_depth"]


@scopes
def test_profile_bytes(start_daemon, scope):
    daemon = start_daemon(f"[{scope}]\nprofile_bytes = 32K")
    status = run(daemon, *RECURSION)
    (tree,) = daemon.call("GetProfile")["profiles"][0]["threads"]
    assert len(tree["parents"]) < 1000 and status["limits"]["profile_bytes"] > 0
    assert sum(tree["instructions"]) == status["instructions"] == 3999


def test_frames_count_as_profile_bytes(start_daemon):
    daemon = start_daemon("[user]\nprofile_bytes = 32K")
    status = run(daemon, *RECURSION)
    (stack,) = daemon.call("GetStacks")["stacks"]
    assert 32 <= len(stack["callchain"]) < 512 and not stack["rooted"]
    assert status["limits"]["stack_depth"] > 0


LONG_NAME = "f" * 16_000
LONG_RECURSION = [text.replace("main", LONG_NAME) for text in RECURSION]


MANY_CALLS = (
    f"{LONG_NAME}:\n .rept 2000\n bl leaf\n .endr\n b.eq .\nleaf:\n ret",
    f"start {LONG_NAME}; not-taken",
)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "method, program", [("GetStacks", LONG_RECURSION), ("GetProfile", MANY_CALLS)]
)
def test_a_reply_is_not_written_out_past_the_room_for_it(start_daemon, method, program):
    daemon = start_daemon("[user]\nmessage_bytes = 1M")
    run(daemon, *program)
    before = resident_bytes(daemon.process.pid, peak=True)
    with pytest.raises(VarlinkError, match=r"no room for a reply.*\[user\] message_bytes"):
        daemon.call(method)
    assert resident_bytes(daemon.process.pid, peak=True) - before < 16 << 20


def test_a_sample_too_large_for_the_backlog_ends_its_subscription(start_daemon):
    daemon = start_daemon("[user]\nbacklog_bytes = 1M")
    large = daemon.connect().subscribe(capture="a", itrace="i3000g4096")
    small = daemon.connect().subscribe(capture="a", itrace="i3000g4")
    assert run(daemon, *LONG_RECURSION)["samples"]["dropped"] > 0
    with pytest.raises(VarlinkError, match=r"LimitExceeded.*\[user\] backlog_bytes"):
        list(large)
    assert [len(s["callchain"]) for s in small if "callchain" in s] == [4]


@scopes
def test_block_bytes(start_daemon, scope):
    daemon = start_daemon(f"[{scope}]\nblock_bytes = 32K")
    program = "main:\n .rept 3000\n b.ne .+4\n .endr"
    status = run(daemon, program, "start main; repeat 2999: not-taken")
    assert 0 < status["instructions"] < 2999
    assert status["limits"]["block_bytes"] > 0 and status["gaps"]["overload"] > 0


def test_exited_threads(start_daemon):
    daemon = start_daemon("[limits]\nexited_threads = 4")
    feeder = Feeder(daemon.connect(), "a")
    for pid in range(1000, 1050):
        feeder.feed_child(pid)
        wait_until(lambda: daemon.status("a")["bytes"]["queued"] == 0, "it has caught up")
    status = feeder.close()
    assert len(status["threads"]) < 10 and status["limits"]["exited_threads"] > 0
    assert (
        sum(thread["instructions"] for thread in status["threads"]) == 50 * INSTRUCTIONS_PER_ROUND
    )


def test_the_oldest_exited_thread_is_merged_even_if_it_takes_longer_to_pack(start_daemon):
    daemon = start_daemon(
        NO_SILENCE_TIMEOUT + "[limits]\nexited_threads = 1", flags=["--workers", 4]
    )
    feed = TreeFeed(daemon, "a")

    def threads_kept_apart():
        return {thread.get("tid") for thread in daemon.status("a")["threads"]} - {None, 100}

    for older in range(200, 220, 2):
        newer = older + 1
        for tid in older, newer:
            feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        feed.run_tree(older)
        feed.run(tid=newer)
        feed.end_thread(older)
        feed.end_thread(newer)
        wait_until(lambda: len(threads_kept_apart()) == 1, "one is left", meanwhile=feed.run)
        assert threads_kept_apart() == {newer}


def test_a_subscriber_that_does_not_read_keeps_no_exited_thread(start_daemon):
    daemon = start_daemon("[limits]\nexited_threads = 4\nbacklog = 64K")
    samples = daemon.connect().subscribe(capture="a")
    feeder = Feeder(daemon.connect(), "a", live=True)
    for pid in range(1000, 1200):
        feeder.feed_child(pid)
        wait_until(lambda: daemon.status("a")["bytes"]["queued"] == 0, "it has caught up")
    assert len(daemon.status("a")["threads"]) < 10
    dropped = feeder.close()["samples"]["dropped"]
    assert 0 < dropped == sum(sample.get("samples", 0) for sample in samples)


@pytest.mark.unsanitized
def test_processes_come_and_go_in_flat_memory(heap, start_daemon):
    config = "[limits]\nexited_threads = 16\n[user]\nthreads = 1K\nmappings = 2K"
    daemon = start_daemon(config, **heap.options)
    feeder, sizes = Feeder(daemon.connect(), "a", live=True), []
    for pid in range(1000, 7000):
        feeder.feed_child(pid)
        if pid % 100 == 0:
            wait_until(lambda: daemon.status("a")["bytes"]["queued"] == 0, "it has caught up")
            sizes.append(heap.bytes_in_use())
    assert feeder.close()["instructions"] == 6000 * INSTRUCTIONS_PER_ROUND
    # The least of several readings leaves out work in progress. No block is under 32 bytes.
    assert (min(sizes[40:60]) - min(sizes[10:30])) / 3000 < 16
